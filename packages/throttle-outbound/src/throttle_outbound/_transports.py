"""The transports of httpx and httpx2, which have the same interface but no class in common."""

import time
import weakref
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, Generic, TypeVar

from throttle_core import ConfigError

from ._headers import read_pause
from ._holds import Hold
from ._pacer import Pacer
from ._rules import Duration

_Inner = TypeVar("_Inner")


class _Paced(Generic[_Inner]):
    # Each library's subclasses name its classes.
    _request_class: type
    _default_class: Callable[[], _Inner]
    _body_class: type["_Body"]

    def __init__(
        self, pacer: Pacer, transport: _Inner | None = None, *, timeout: Duration | None = None
    ) -> None:
        """Put a pacer in front of a transport.

        Args:
            pacer: The pacer. Requests use its default key and cost.
            transport: What sends the requests, by default a new `HTTPTransport` or
                `AsyncHTTPTransport`. Give a proxy, TLS options and pool limits to this transport,
                not to the client.
            timeout: The longest wait for a turn. The client's own timeouts start after the wait.
        """
        self._pacer = pacer
        self._acquisition = pacer.acquire(timeout=timeout)
        self._transport: Any = self._default_class() if transport is None else transport

    def _check_request(self, request: object) -> None:
        if not isinstance(request, self._request_class):
            library = type(request).__module__.partition(".")[0]
            raise ConfigError(
                f"an {library} client needs the transport of throttle_outbound.{library}"
            )

    def _read_pause(self, response: Any) -> float:
        return read_pause(response.status_code, response.headers, self._pacer.limiter.clock())


class SyncPaced(_Paced[_Inner]):
    def handle_request(self, request: Any) -> Any:
        """Wait for a turn, send the request, and return its response. The client calls this.

        Raises:
            WaitTimeout: There was no turn within the timeout, and nothing was sent.
        """
        self._check_request(request)
        hold = self._acquisition._take()
        try:
            response = self._transport.handle_request(request)
            self._pacer.pause(self._read_pause(response))
        except BaseException:
            hold.release()
            raise
        if response.is_closed:  # A mock or a cache has read the body already.
            hold.release()
        else:
            response.stream = self._body_class(response.stream, hold)
        return response

    def close(self) -> None:
        """Close the inner transport. The pacer stays usable."""
        self._transport.close()


class AsyncPaced(_Paced[_Inner]):
    async def handle_async_request(self, request: Any) -> Any:
        """The async version of `Transport.handle_request`."""
        self._check_request(request)
        hold, response = await self._acquisition._atake(), None
        try:
            response = await self._transport.handle_async_request(request)
            await self._pacer.apause(self._read_pause(response))
        except BaseException:
            try:
                if response is not None:  # The task was cancelled during the pause's store call.
                    await response.aclose()
            finally:
                await hold.arelease()
            raise
        if response.is_closed:
            await hold.arelease()
        else:
            response.stream = self._body_class(response.stream, hold)
        return response

    async def aclose(self) -> None:
        """The async version of `Transport.close`."""
        await self._transport.aclose()


class _Body:
    """A response's stream. Its slot is released when it ends, fails, is closed or is dropped."""

    def __init__(self, stream: Any, hold: Hold) -> None:
        self._stream, self._hold = stream, hold
        hold.idle_since = time.monotonic()
        weakref.finalize(self, hold.abandon)


class SyncBody(_Body):
    def __iter__(self) -> Iterator[bytes]:
        try:
            self._hold.idle_since = None
            for chunk in self._stream:
                self._hold.idle_since = time.monotonic()
                yield chunk
                self._hold.idle_since = None
        finally:
            self._hold.release()

    def close(self) -> None:
        try:
            self._stream.close()
        finally:
            self._hold.release()


class AsyncBody(_Body):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            self._hold.idle_since = None
            async for chunk in self._stream:
                self._hold.idle_since = time.monotonic()
                yield chunk
                self._hold.idle_since = None
        finally:
            await self._hold.arelease()

    async def aclose(self) -> None:
        try:
            await self._stream.aclose()
        finally:
            await self._hold.arelease()
