"""One asyncio connection, which all of a loop's calls to a server share.

redis-py makes the connection, and this protocol then takes over its transport. Replies come in the
order of the commands, and a call keeps its position even if its caller is cancelled or out of time,
so no reply can reach the wrong caller.

Time is counted in ticks of a timer, which a busy loop does not use up. A plain timeout would fire
whenever the app blocks the loop, with Redis's reply lying unread, and so load would switch the
limiter off.
"""

import asyncio
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from contextvars import Context
from time import thread_time
from typing import Any

from redis import exceptions

from ._dialer import fetch_credentials, poller
from ._resp import PING, READ_SIZE, IncompleteReply, read_replies
from ._steps import (
    LONGEST_CLEANUP,
    Call,
    LateHandler,
    copy_error,
    mark_unsent,
    out_of_time,
    report_not_sent,
)

TICKS_PER_TIMEOUT = 25
_MIN_CONNECT_TIMEOUT = 10

Tasks = set["asyncio.Task[Any]"]

_Pending = tuple[Call, "asyncio.Future[Any]", int]
"""A call, the future for its reply, and the tick at which its caller gives up."""


class AsyncConnection(asyncio.BufferedProtocol):
    """It starts to connect when it is made. Once it has retired, the driver makes another."""

    def __init__(self, connection: Any, timeout: float, tasks: Tasks, *, ping_first: bool) -> None:
        self._connection, self._timeout, self._tasks = connection, timeout, tasks
        self._loop = asyncio.get_running_loop()
        self._transport: Any = None
        self._can_write = False
        self._queue: list[_Pending] = []
        self._sent: deque[_Pending] = deque()
        self._buffer = memoryview(bytearray(READ_SIZE))
        self._received = b""
        self._is_retired = False
        self.closed = self._loop.create_future()
        self.ticks = 0
        self._silent_ticks = 0
        self._timer: asyncio.TimerHandle | None = None
        self._cpu = 0.0
        self._connecting = start_task(self._connect(ping_first), tasks)
        self._connecting.add_done_callback(lambda _: None if self._transport else self.close())

    def takes_calls(self) -> bool:
        """Say whether a new call may go here."""
        # The loop may not have run since the server closed it, and a command cannot be sent twice.
        if self._transport and not (self._is_retired or self._sent) and self._has_input(0):
            self.close()
        return not self._is_retired

    def has_abandoned_calls(self) -> bool:
        """Say whether a call has lost its caller, and somebody still wants its reply."""
        return any(call[3] and reply.done() for call, reply, _ in (*self._sent, *self._queue))

    def send(self, call: Call, deadline: int) -> "asyncio.Future[Any]":
        """Send at once on an idle connection, or else with the other calls of this loop turn.

        The future's result is the reply, or the exception that the caller should raise.
        """
        reply = self._loop.create_future()
        self._queue.append((call, reply, deadline))
        if not self._sent:
            self._flush()
        elif len(self._queue) == 1:
            self._loop.call_soon(self._flush)
        if self._timer is None:
            self._schedule_tick()
        return reply

    def retire(self) -> None:
        """Take no more calls, and close when no caller is waiting."""
        self._is_retired = True
        if all(reply.done() for _, reply, _ in (*self._sent, *self._queue)):
            self.close()

    def close(self, error: Exception | None = None) -> None:
        """Close now, and fail the calls that are waiting."""
        if self.closed.done():
            return
        self.closed.set_result(None)
        self._is_retired, self._can_write = True, False
        error = error or exceptions.ConnectionError("it was closed")
        _fail(self._sent, error)
        _fail(self._queue, mark_unsent(copy_error(error)))
        self._sent.clear()
        self._queue.clear()
        self._connecting.cancel()
        if self._timer:
            self._timer.cancel()
        if self._transport:
            self._transport.abort()
        start_task(self._disconnect(), self._tasks)

    # asyncio calls the next five methods. With a buffer of ours it allocates none for each read.

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        data, position = self._received + self._buffer[:nbytes], 0
        try:
            while position < len(data):
                if not self._sent:
                    raise exceptions.ConnectionError("it sent a reply to no command")
                (_, _, commands, on_late), future, _ = self._sent[0]
                replies, position = read_replies(data, position, commands)
                self._sent.popleft()
                self._silent_ticks = 0
                self._deliver(replies[-1], future, on_late)
        except IncompleteReply:
            pass
        except Exception as error:
            self.close(error)
        self._received = data[position:]
        if self._is_retired and not self._sent and not self._queue:
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        cause = f"the connection broke: {exc}" if exc else "the server closed the connection"
        self.close(exceptions.ConnectionError(cause))

    def pause_writing(self) -> None:
        self._can_write = False

    def resume_writing(self) -> None:
        self._can_write = True
        self._loop.call_soon(self._flush)

    async def _connect(self, ping_first: bool) -> None:
        """Connect, even if the callers give up meanwhile, so that later callers find it made."""
        await asyncio.sleep(0)  # An eager task factory would run this before the first call is in.
        try:
            async with asyncio.timeout(max(_MIN_CONNECT_TIMEOUT, 4 * self._timeout)):
                await fetch_credentials(self._connection)
                await self._connection.connect()
                if ping_first:
                    await self._connection.send_packed_command(PING, False)
                    with suppress(exceptions.ResponseError):
                        await self._connection.read_response()
            transport = self._connection._writer.transport
            if transport.is_closing():
                raise exceptions.ConnectionError("the server closed the connection")
            self._has_input = poller(transport.get_extra_info("socket").fileno())
            transport.pause_reading()  # uvloop looks at the kind of protocol as it starts to read.
            transport.set_protocol(self)
            transport.resume_reading()
        except TimeoutError:
            self._give_up(self._timeout_error())
        except exceptions.TimeoutError as error:
            self._give_up(error)
        except Exception as error:
            self.close(error)
        else:
            self._transport, self._can_write = transport, True
            self._flush()

    async def _disconnect(self) -> None:
        with suppress(Exception):
            await self._connection.disconnect(nowait=True)

    def _flush(self) -> None:
        if not self._can_write or self._transport.is_closing():
            return
        packed = []
        for pending in self._queue:
            call, reply, _ = pending
            if reply.done():
                report_not_sent(call)
            else:
                self._sent.append(pending)
                packed.append(call[1])
        self._queue.clear()
        self._transport.write(b"".join(packed))

    def _deliver(
        self, reply: Any, future: "asyncio.Future[Any]", on_late: LateHandler | None
    ) -> None:
        if isinstance(reply, exceptions.ReadOnlyError):
            self._is_retired = True  # The name may lead to a new primary by now.
        if not future.done():
            future.set_result(reply)
        elif on_late:
            on_late(reply)

    def _schedule_tick(self) -> None:
        interval = self._timeout / TICKS_PER_TIMEOUT
        self._timer = self._loop.call_later(interval, self._tick, context=Context())

    def _tick(self) -> None:
        cpu_before, self._cpu = self._cpu, thread_time()
        is_busy = self._cpu - cpu_before > self._timeout / TICKS_PER_TIMEOUT / 2
        self._silent_ticks += bool(self._sent)
        if self._silent_ticks >= TICKS_PER_TIMEOUT:
            self._give_up(self._timeout_error())
            return
        # A loop that is busy taking replies as fast as they come is no reason to fail its calls.
        if not (is_busy and self._silent_ticks == 1):
            self.ticks += 1
            overdue = [each for each in (*self._sent, *self._queue) if each[2] <= self.ticks]
            _fail(overdue, self._timeout_error())
            self._drop_abandoned_from_queue()
        self._timer = None
        if self._sent or self._queue:
            self._schedule_tick()
        elif self._is_retired:
            self.close()

    def _give_up(self, error: Exception) -> None:
        """Fail every caller, and stay open only for the late replies that somebody wants."""
        self._is_retired = True
        _fail([*self._sent, *self._queue], error)
        self._drop_abandoned_from_queue()
        if self.has_abandoned_calls():
            self._timer = self._loop.call_later(LONGEST_CLEANUP, self.close, context=Context())
        else:
            self.close()

    def _drop_abandoned_from_queue(self) -> None:
        for call, reply, _ in self._queue:
            if reply.done():
                report_not_sent(call)
        self._queue = [each for each in self._queue if not each[1].done()]

    def _timeout_error(self) -> Exception:
        if not self._transport:
            return exceptions.TimeoutError(f"not connected within {self._timeout} s")
        if self._silent_ticks >= TICKS_PER_TIMEOUT * 4 // 5:
            return exceptions.TimeoutError(f"no reply within {self._timeout} s")
        return out_of_time(self._timeout)


def start_task(work: Any, tasks: Tasks) -> "asyncio.Task[Any]":
    """Start a task that belongs to no request's trace, and keep it in `tasks` until it is done."""
    task = asyncio.get_running_loop().create_task(work, context=Context())
    tasks.add(task)
    task.add_done_callback(tasks.discard)
    return task


def _fail(calls: Iterable[_Pending], error: Exception) -> None:
    for _, reply, _ in calls:
        if not reply.done():
            reply.set_result(copy_error(error))
