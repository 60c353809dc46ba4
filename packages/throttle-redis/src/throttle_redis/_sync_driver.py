"""Carries out steps for sync code, and has one thread finish what callers could not wait for."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from redis import exceptions

from throttle_core import Batch, ConfigError
from throttle_core.serving import OwedReleases, PerProcess

from ._dialer import Dialers
from ._pool import Pool, SyncConnection
from ._steps import (
    AFTER_A_TIMEOUT,
    LONGEST_CLEANUP,
    Call,
    LateHandler,
    Node,
    Result,
    SendRelease,
    Steps,
    mark_unsent,
    note_step,
    out_of_time,
    report_not_sent,
    store_error,
)

_MAX_CONNECTIONS = 256
_PAUSE = 0.01


class SyncDriver:
    def __init__(self, dialers: Dialers, timeout: float, send_release: SendRelease) -> None:
        self._dialers = dialers
        self._timeout = timeout
        self._send_release = send_release
        self._pools = PerProcess(dict[Node, Pool])
        self._cleanup = PerProcess(_CleanupThread)

    def run(self, steps: Steps[Result], *, in_one_timeout: bool = True) -> Result:
        # Not a fixed deadline, or a pause to collect garbage would fail a call before it was sent.
        time_left = self._timeout
        step: Call | float = 0.0
        reply: Any
        try:
            step = next(steps)
            while True:
                if isinstance(step, float):
                    time.sleep(step)
                    time_left -= step
                    step = next(steps)
                    continue
                deadline = time.monotonic() + time_left
                try:
                    pool = self._pools.get().get(step[0]) or self._new_pool(step[0])
                    connection, time_left = pool.take(time_left)
                except Exception as error:
                    reply = error
                    if isinstance(error, exceptions.TimeoutError):
                        report_not_sent(step)
                    else:
                        mark_unsent(error)
                else:
                    deadline = time.monotonic() + time_left
                    reply = self._exchange(pool, connection, step, time_left)
                if isinstance(reply, Exception):
                    time_left = max(deadline - time.monotonic(), self._timeout * AFTER_A_TIMEOUT)
                    step = steps.throw(note_step(reply, step))
                else:
                    time_left = deadline - time.monotonic() if in_one_timeout else self._timeout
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
            reply = None  # An error's traceback holds this frame, and through it the request.

    def owe(self, batch: Batch, until: float) -> None:
        cleanup = self._cleanup.get()
        cleanup.owed.add(batch, until)
        if cleanup.owed:
            cleanup.start(self._release)

    def close(self) -> None:
        self._cleanup.get().stop(self._timeout)
        with suppress(KeyError):
            while True:
                self._pools.get().popitem()[1].close()

    def _release(self, batch: Batch, until: float) -> None:
        self.run(self._send_release(self.owe, batch, until))

    def _exchange(
        self, pool: Pool, connection: SyncConnection, call: Call, time_left: float
    ) -> Any:
        """Return the reply, or the exception that the operation should get."""
        _, packed, commands, on_late = call
        spent, is_sent = self._timeout - time_left, False
        try:
            connection.send(packed, commands)
            is_sent = True
            reply = connection.receive(connection.due - spent)
        except BaseException as error:
            was_delayed = spent > self._timeout / 5  # Then a timeout says nothing of the server.
            may_answer = is_sent and not isinstance(error, exceptions.ConnectionError)
            if may_answer and isinstance(error, exceptions.TimeoutError) and was_delayed:
                self._await_late_reply(pool, connection, on_late)
                return out_of_time(self._timeout)
            if may_answer and on_late:
                self._await_late_reply(pool, connection, on_late)
            else:
                connection.close()
            pool.close_idle()  # What stopped this connection has most likely stopped them too.
            if isinstance(error, Exception):
                return error
            raise
        if isinstance(reply, exceptions.ReadOnlyError):
            connection.close()  # The name may lead to a new primary by now.
            pool.close_idle()
        else:
            pool.give_back(connection)
        return reply

    def _await_late_reply(
        self, pool: Pool, connection: SyncConnection, on_late: LateHandler | None
    ) -> None:
        def finish(reply: Any) -> None:
            if on_late:
                on_late(reply)
            pool.give_back(connection)

        cleanup, until = self._cleanup.get(), connection.due + (LONGEST_CLEANUP if on_late else 0)
        cleanup.late.append(_LateCall(connection, until, finish))
        cleanup.start(self._release)

    def _new_pool(self, node: Node) -> Pool:
        dialer, timeout = self._dialers.of(node), self._timeout
        pool = Pool(lambda: SyncConnection(dialer.connection(node, timeout), timeout), timeout)
        return self._pools.get().setdefault(node, pool)


class _LateCall(NamedTuple):
    """A connection whose reply goes to `on_reply`, or which is closed if none comes in time."""

    connection: SyncConnection
    until: float
    on_reply: Callable[[Any], None]


class _CleanupThread:
    """Waits for late replies and makes owed releases. The thread exists only while it has work."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_stopping = False
        self.late: deque[_LateCall] = deque()
        self.owed = OwedReleases()

    def stop(self, timeout: float) -> None:
        """Give the thread some seconds to finish, and then have it drop what is left."""
        if thread := self._thread:
            thread.join(timeout)
        with self._lock:
            self._is_stopping = self._thread is not None

    def start(self, release: Callable[[Batch, float], None]) -> None:
        """Call this after adding work. Only the thread keeps `release`, and so its driver."""
        with self._lock:
            if self._thread is None:
                thread = threading.Thread(
                    target=self._work, args=[release], name="throttle-redis-cleanup", daemon=True
                )
                try:
                    thread.start()
                except RuntimeError:  # The process has too many threads, or is exiting.
                    self._drop_work()
                else:
                    self._thread = thread

    def _work(self, release: Callable[[Batch, float], None]) -> None:
        while self._goes_on():
            for _ in range(len(self.late)):
                self._check(self.late.popleft())
            if not self.owed:
                time.sleep(_PAUSE)
                continue
            with suppress(Exception):  # The slots then wait out their lease.
                release(*self.owed.take())

    def _goes_on(self) -> bool:
        with self._lock:
            if self._is_stopping:
                self._drop_work()
            if not self.late and not self.owed:
                self._thread, self._is_stopping = None, False
            return self._thread is not None

    def _check(self, late: _LateCall) -> None:
        try:
            late.on_reply(late.connection.receive(deadline=0))
        except exceptions.TimeoutError:
            if time.monotonic() < late.until and len(self.late) < _MAX_CONNECTIONS:
                self.late.append(late)
            else:
                late.connection.close()
        except Exception:
            late.connection.close()

    def _drop_work(self) -> None:
        self.owed.clear()
        while self.late:
            self.late.popleft().connection.close()
