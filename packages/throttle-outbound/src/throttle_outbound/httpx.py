"""Transports that pace every request of an httpx client. They need the extra `httpx`."""

import httpx

from ._transports import AsyncBody, AsyncPaced, SyncBody, SyncPaced

__all__ = ["AsyncTransport", "Transport"]


class Transport(SyncPaced[httpx.BaseTransport], httpx.BaseTransport):
    """Acquires for every request, redirects included, and holds a slot until its response closes.

    A response that asks for a wait pauses the pacer, for at most an hour, and is returned as it is.

    Examples:
        >>> vendor = Pacer("50/second", name="vendor", store="redis://cache/0")
        >>> client = httpx.Client(transport=Transport(vendor))
    """

    _request_class = httpx.Request
    _default_class = httpx.HTTPTransport
    _body_class = type("Body", (SyncBody, httpx.SyncByteStream), {})


class AsyncTransport(AsyncPaced[httpx.AsyncBaseTransport], httpx.AsyncBaseTransport):
    """The async version of `Transport`, for an `httpx.AsyncClient` on asyncio."""

    _request_class = httpx.Request
    _default_class = httpx.AsyncHTTPTransport
    _body_class = type("Body", (AsyncBody, httpx.AsyncByteStream), {})
