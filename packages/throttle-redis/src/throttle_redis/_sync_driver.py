"""Carries out steps for sync code."""

import time
from contextlib import suppress
from functools import partial
from typing import Any

from redis import exceptions

from throttle_core import ConfigError
from throttle_core.serving import PerProcess

from ._cleanup_thread import CleanupThread
from ._dialer import Dialers
from ._pool import Pool
from ._steps import (
    AFTER_A_TIMEOUT,
    LONGEST_CLEANUP,
    Call,
    LateHandler,
    Node,
    Result,
    Steps,
    mark_unsent,
    note_step,
    out_of_time,
    report_not_sent,
    store_error,
)
from ._sync_connection import SyncConnection


class SyncDriver:
    def __init__(self, dialers: Dialers, timeout: float) -> None:
        self._dialers = dialers
        self._timeout = timeout
        self._pools = PerProcess(dict[Node, Pool])
        self._cleanup = PerProcess(CleanupThread)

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

    def defer(self, steps: Steps[None]) -> None:
        self._cleanup.get().defer(partial(self.run, steps))

    def close(self) -> None:
        self._cleanup.get().stop(self._timeout)
        with suppress(KeyError):
            while True:
                self._pools.get().popitem()[1].close()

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

        self._cleanup.get().watch(
            connection, connection.due + (LONGEST_CLEANUP if on_late else 0), finish
        )

    def _new_pool(self, node: Node) -> Pool:
        dialer, timeout = self._dialers.of(node), self._timeout
        pool = Pool(lambda: SyncConnection(dialer.connection(node, timeout), timeout), timeout)
        return self._pools.get().setdefault(node, pool)
