"""Transports that pace every request of an httpx2 client. They need the extra `httpx2`."""

import httpx2

from ._transports import AsyncBody, AsyncPaced, SyncBody, SyncPaced

__all__ = ["AsyncTransport", "Transport"]


class Transport(SyncPaced[httpx2.BaseTransport], httpx2.BaseTransport):
    """Acquires for every request, redirects included, and holds a slot until its response closes.

    A response that asks for a wait pauses the pacer, for at most an hour, and is returned as it is.

    Examples:
        >>> vendor = Pacer("50/second", name="vendor", store="redis://cache/0")
        >>> client = httpx2.Client(transport=Transport(vendor))
    """

    _request_class = httpx2.Request
    _default_class = httpx2.HTTPTransport
    _body_class = type("Body", (SyncBody, httpx2.SyncByteStream), {})


class AsyncTransport(AsyncPaced[httpx2.AsyncBaseTransport], httpx2.AsyncBaseTransport):
    """The async version of `Transport`, for an `httpx2.AsyncClient` on asyncio."""

    _request_class = httpx2.Request
    _default_class = httpx2.AsyncHTTPTransport
    _body_class = type("Body", (AsyncBody, httpx2.AsyncByteStream), {})
