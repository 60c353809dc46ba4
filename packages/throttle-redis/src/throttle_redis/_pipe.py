"""One asyncio connection, shared: the calls of one turn of the loop go out together.

Only the pipe's own task touches the connection, and it reads a reply for every command that it
sent. So a caller that is cancelled cannot leave its reply to the next.
"""

import asyncio
from contextlib import suppress
from contextvars import Context
from typing import Any

from redis import exceptions

from ._steps import FAILURES

_MOST_AT_ONCE = 500
_TICKS = 25

_Waiting = tuple[bytes, int, "asyncio.Future[Any]"]


class Pipe:
    def __init__(self, connection: Any, timeout: float) -> None:
        self._connection = connection
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._queue: list[_Waiting] = []
        self._task: asyncio.Task[None] | None = None
        # redis-py 8 renamed it.
        self._has_data = getattr(connection, "can_read", None) or connection.can_read_destructive

    def call(self, packed: bytes, commands: int) -> "asyncio.Future[Any]":
        reply = self._loop.create_future()
        self._queue.append((packed, commands, reply))
        if self._task is None or self._task.done():
            # An empty context, lest everybody's calls be traced as part of this request.
            self._task = self._loop.create_task(self._drain(), context=Context())
        return reply

    async def close(self) -> None:
        while self._task is not None and not self._task.done():
            await asyncio.wait([self._task])
        with suppress(*FAILURES):
            async with asyncio.timeout(self._timeout):
                await self._connection.disconnect()

    async def _drain(self) -> None:
        sent: list[_Waiting] = []
        try:
            await asyncio.sleep(0)  # An eager task factory would start this before the others call.
            while self._queue:
                sent = [call for call in self._queue[:_MOST_AT_ONCE] if not call[2].done()]
                del self._queue[:_MOST_AT_ONCE]
                async with asyncio.timeout(None) as limit:
                    with _Watchdog(limit, self._timeout):
                        await self._exchange(sent)
        except BaseException as error:
            await self._disconnect()
            # Those still queued would only wait as long again.
            failed, self._queue = sent + self._queue, []
            for _, _, reply in failed:
                if not reply.done():
                    reply.set_exception(_for_a_caller(error, self._timeout))
            if not isinstance(error, Exception):
                raise

    async def _exchange(self, calls: list[_Waiting]) -> None:
        connection = self._connection
        if connection.is_connected and await self._closed_while_idle():
            await self._disconnect()
        await connection.send_packed_command(b"".join([call[0] for call in calls]), False)
        demoted = False
        for _, commands, future in calls:
            for _ in range(commands):
                try:
                    reply = await connection.read_response()
                except exceptions.ResponseError as error:
                    reply = error.with_traceback(None)
                    demoted = demoted or isinstance(error, exceptions.ReadOnlyError)
            if future.done():
                continue
            if isinstance(reply, exceptions.ResponseError):
                future.set_exception(reply)
            else:
                future.set_result(reply)
        if demoted:
            await self._disconnect()  # The name may lead to a new primary by now.

    async def _closed_while_idle(self) -> bool:
        try:
            return bool(await self._has_data())
        except FAILURES:
            return True

    async def _disconnect(self) -> None:
        with suppress(*FAILURES):
            await self._connection.disconnect(nowait=True)


class _Watchdog:
    """Sets off a timeout that a busy event loop does not use up.

    A plain one would fire whenever the app hogs the loop, with Redis's reply lying unread, and
    so load would switch the limiter off. This one also wants the loop to have had many turns.
    """

    def __init__(self, limit: asyncio.Timeout, seconds: float) -> None:
        self._limit = limit
        self._loop = asyncio.get_running_loop()
        self._deadline = self._loop.time() + seconds
        self._interval = seconds / _TICKS
        self._turns_owed = _TICKS * 4 // 5

    def __enter__(self) -> None:
        self._timer = self._loop.call_later(self._interval, self._tick)

    def __exit__(self, *exception: object) -> None:
        self._timer.cancel()

    def _tick(self) -> None:
        self._turns_owed -= 1
        if self._turns_owed <= 0 and self._loop.time() >= self._deadline:
            self._limit.reschedule(self._deadline)
        else:
            self._timer = self._loop.call_later(self._interval, self._tick)


def _for_a_caller(error: BaseException, timeout: float) -> Exception:
    if isinstance(error, TimeoutError):
        return exceptions.TimeoutError(f"no reply within {timeout} s")
    if isinstance(error, Exception):
        return error.with_traceback(None)
    return exceptions.ConnectionError("the connection's task was cancelled")
