"""Carries out steps for asyncio code. A connection belongs to the loop that opened it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from functools import partial
from typing import Any

from throttle_core import Batch, ConfigError
from throttle_core.serving import OwedReleases, PerProcess, require_loop

from ._async_connection import TICKS_PER_TIMEOUT, AsyncConnection, Tasks, start_task
from ._dialer import Dialers
from ._steps import AFTER_A_TIMEOUT, Call, Node, Result, SendRelease, Steps, note_step, store_error

# Two to spare, so that a stalled connection is given up on before its caller is.
_TICKS_PER_CALL = TICKS_PER_TIMEOUT + 2
_TICKS_AFTER_A_TIMEOUT = round(TICKS_PER_TIMEOUT * AFTER_A_TIMEOUT)
_MAX_RETIRED = 16
_PAUSE = 0.005

_DriverAndCloser = tuple["_LoopDriver", AsyncIterator[None]]


class AsyncDriver:
    """Hands each call to the driver of the running loop."""

    def __init__(self, dialers: Dialers, timeout: float, send_release: SendRelease) -> None:
        self._make_driver = partial(_LoopDriver, dialers, timeout, send_release)
        self._loops = PerProcess(dict[asyncio.AbstractEventLoop, _DriverAndCloser])

    async def run(self, steps: Steps[Result], *, in_one_timeout: bool = True) -> Result:
        driver, _ = self._loops.get().get(require_loop("Redis")) or await self._add_loop()
        return await driver.run(steps, in_one_timeout=in_one_timeout)

    def owe(self, batch: Batch, until: float) -> None:
        with suppress(RuntimeError, KeyError):  # The loop that the call ran on has gone.
            self._loops.get()[asyncio.get_running_loop()][0].owe(batch, until)

    async def close(self) -> None:
        """Close this loop's connections. Another loop's are closed when it shuts down."""
        if found := self._loops.get().get(require_loop("Redis")):
            await found[0].close()

    async def _add_loop(self) -> _DriverAndCloser:
        loops, driver = self._loops.get(), self._make_driver()
        for earlier in list(loops):
            if earlier.is_closed():
                loops.pop(earlier, None)
        closer = driver.close_at_shutdown()
        loops[asyncio.get_running_loop()] = driver, closer
        await anext(closer)
        return driver, closer


class _LoopDriver:
    """One event loop's connections, and the one task that makes its owed releases."""

    def __init__(self, dialers: Dialers, timeout: float, send_release: SendRelease) -> None:
        self._dialers = dialers
        self._timeout = timeout
        self._send_release = send_release
        self._current: dict[Node, AsyncConnection] = {}
        self._retired: list[AsyncConnection] = []
        self._tasks: Tasks = set()
        self._owed = OwedReleases()
        self._worker: asyncio.Task[None] | None = None

    async def run(self, steps: Steps[Result], *, in_one_timeout: bool = True) -> Result:
        ticks_left = _TICKS_PER_CALL
        step: Call | float = 0.0
        future: Any
        try:
            step = next(steps)
            while True:
                if isinstance(step, float):
                    await asyncio.sleep(step)
                    step = next(steps)
                    continue
                try:
                    connection = self._connection_to(step[0])
                except Exception as error:
                    step = steps.throw(note_step(error, step))
                    continue
                deadline = connection.ticks + ticks_left
                future = connection.send(step, deadline)
                try:
                    reply = await future
                except asyncio.CancelledError:
                    if future.done() and not future.cancelled() and (on_late := step[3]):
                        on_late(future.result())  # It came just before the cancellation.
                    raise
                if isinstance(reply, Exception):
                    ticks_left = max(deadline - connection.ticks, _TICKS_AFTER_A_TIMEOUT)
                    step = steps.throw(note_step(reply, step))
                else:
                    ticks_left = deadline - connection.ticks if in_one_timeout else _TICKS_PER_CALL
                    step = steps.send(reply)
        except StopIteration as done:
            result: Result = done.value
            return result
        except ConfigError:
            raise
        except Exception as error:
            raise store_error(error, step, self._timeout) from error
        finally:
            steps.close()
            # An error's traceback holds this frame, and through it the request.
            reply = future = None

    def owe(self, batch: Batch, until: float) -> None:
        self._owed.add(batch, until)
        self._start_worker()

    async def close(self) -> None:
        """Give the cleanup one timeout, let the calls under way end, and close every connection."""
        with suppress(TimeoutError):
            async with asyncio.timeout(self._timeout):
                while self._is_cleaning_up():
                    self._start_worker()  # A loop that shuts down has cancelled it.
                    await asyncio.sleep(_PAUSE)
        self._owed.clear()
        if self._worker:
            self._worker.cancel()
        for connection in (connections := self._all()):
            connection.retire()
        if connections:
            await asyncio.wait([connection.closed for connection in connections])
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=self._timeout)

    async def close_at_shutdown(self) -> AsyncIterator[None]:
        # A loop closes its unfinished async generators as it shuts down, and offers no other hook.
        try:
            yield
        finally:
            await self.close()

    def _connection_to(self, node: Node) -> AsyncConnection:
        if connection := self._current.get(node):
            if connection.takes_calls():
                return connection
            self._retired.append(self._current.pop(node))
        self._retired = [each for each in self._retired if not each.closed.done()]
        if len(self._retired) > _MAX_RETIRED:
            self._retired.pop(0).close()
        # A frozen server's kernel still accepts. Without the PING, every probe would leave one more
        # connection waiting for a late reply.
        self._current[node] = connection = AsyncConnection(
            self._dialers.of(node).connection(node, self._timeout),
            self._timeout,
            self._tasks,
            ping_first=bool(self._retired),
        )
        return connection

    def _all(self) -> list[AsyncConnection]:
        return [*self._current.values(), *self._retired]

    def _is_cleaning_up(self) -> bool:
        return bool(self._owed or self._worker) or any(
            connection.has_abandoned_calls() for connection in self._all()
        )

    def _start_worker(self) -> None:
        if self._owed and self._worker is None:
            self._worker = start_task(self._work(), self._tasks)
            self._worker.add_done_callback(self._forget_worker)

    def _forget_worker(self, worker: "asyncio.Task[None]") -> None:
        self._worker = None
        if not worker.cancelled():
            self._start_worker()  # A release may have come since the worker last looked.

    async def _work(self) -> None:
        await asyncio.sleep(0)  # An eager task factory would run this inside a connection's method.
        while self._owed:
            with suppress(Exception):  # The slots then wait out their lease.
                await self.run(self._send_release(self.owe, *self._owed.take()))
