"""An ASGI request's messages, read ahead while it is queued, to notice a client that hangs up."""

from collections.abc import Awaitable, Callable, Coroutine, Mapping
from typing import Any

from ..serving._loops import wait_for_any

# A disconnect arrives behind the body, so the body has to be buffered. These bound the buffer.
_MOST_BYTES = 256 * 1024
_MOST_MESSAGES = 256


class Inbox:
    """Stands between an ASGI server's `receive` and the app, which gets every message in order.

    Give the app `inbox.receive`, queue the request with `wait`, and call `close` at its end. No
    read is cancelled before then, because that could lose a part of the body.
    """

    __slots__ = ("_reads", "_receive", "_scope")

    def __init__(self, scope: Mapping[str, Any], receive: Callable[[], Awaitable[Any]]) -> None:
        """Take a request's scope and the server's `receive`. Nothing is read yet."""
        self._scope, self._receive = scope, receive
        # The tasks of the reads that the app has not asked for. Only the last may still be waiting.
        self._reads: list[Any] = []

    def receive(self) -> Awaitable[Any]:
        """Return the next message, as the server's `receive` does."""
        return self._take_oldest() if self._reads else self._receive()

    async def wait(self, sleep: Coroutine[Any, Any, object], loop: Any) -> bool:
        """Await a queued request's sleep, unless its client hangs up first.

        Args:
            sleep: The wait, such as `asyncio.sleep(decision.delay)`.
            loop: The running asyncio loop. With None, as under Trio, nothing is watched.

        Returns:
            False as soon as the client is known to have gone, and otherwise True after the sleep.
            Only an HTTP request is watched, and only through the first 256 KB of its body.
        """
        if loop is None or self._scope["type"] != "http":
            await sleep
            return True
        timer = loop.create_task(sleep)
        try:
            while not self._has_disconnect():
                if timer.done() or not self._keep_reading(loop):
                    await timer
                    return True
                await wait_for_any([timer, self._reads[-1]])
            return False
        finally:
            timer.cancel()

    def close(self) -> None:
        """Stop reading, at the end of the request."""
        while self._reads:
            if not (read := self._reads.pop()).cancel() and not read.cancelled():
                read.exception()  # Otherwise asyncio logs an error that nobody has asked for.

    async def _read(self) -> Any:
        return await self._receive()

    async def _take_oldest(self) -> Any:
        # A reader that is cancelled, as by Starlette's `is_disconnected`, leaves its message here.
        if not (oldest := self._reads[0]).done():
            await wait_for_any([oldest])
        if oldest not in self._reads:  # Another reader has taken it.
            return await self.receive()
        return self._reads.pop(0).result()

    def _has_disconnect(self) -> bool:
        if not self._reads or not (last := self._reads[-1]).done() or last.exception():
            return False
        return bool(last.result()["type"] == "http.disconnect")

    def _keep_reading(self, loop: Any) -> bool:
        """Start another read if the last one has ended, and return whether one is under way."""
        if self._reads and not self._reads[-1].done():
            return True
        if self._reads and self._reads[-1].exception():
            # A limit on the body's size rejects a Content-Length without reading anything. The
            # route may allow more than the app does, so the route's own read must decide.
            if any(name.lower() == b"content-length" for name, _ in self._scope["headers"]):
                self._reads.pop()
            return False
        size = sum(len(read.result().get("body", b"")) for read in self._reads)
        if size >= _MOST_BYTES or len(self._reads) >= _MOST_MESSAGES:
            return False
        self._reads.append(loop.create_task(self._read()))
        return True
