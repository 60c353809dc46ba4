"""Blocking connections to one server: as many as there are threads calling at once."""

import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic, process_time

from redis import exceptions

from ._steps import copy_error, partial_if
from ._sync_connection import SyncConnection

_MAX_CONNECTING = 3
_MAX_EXTRA_TIMEOUTS = 3
_CHECKS_PER_TIMEOUT = 5
_SHORTEST_WAIT = 0.005
_PROMPT = 0.02
"""A server that answers within this share of the timeout is not why callers queue."""


class Pool:
    """A pool with no size limit, since one that ran dry would switch the limiter off in a burst.

    Connections are made on threads of their own, so that one which outlasts a caller's deadline
    serves the next. Only a few are made at a time: 200 TLS handshakes at once would all be late.
    Callers get whichever is free first, in the order that they came.
    """

    def __init__(self, connect: Callable[[], SyncConnection], timeout: float) -> None:
        self._connect = connect
        self._timeout = timeout
        self._lock = threading.Lock()
        self._idle: list[SyncConnection] = []
        self._waiting: deque[Future[SyncConnection]] = deque()
        self._connecting: list[Future[SyncConnection]] = []
        """For each attempt to connect, the waiter that started it, oldest first."""
        self._given_back = 0
        self._prompt_replies = 0
        self._is_closed = False

    def take(self, time_left: float) -> tuple[SyncConnection, float]:
        """Return a connection, and the seconds that are left for its reply."""
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return self._wait(time_left)
            if not connection.has_input(0):
                return connection, time_left
            connection.close()  # The server has closed it, and a command cannot be sent twice.

    def give_back(self, connection: SyncConnection) -> None:
        with self._lock:
            self._given_back += 1
            while self._waiting:
                self._prompt_replies += connection.due - monotonic() > (1 - _PROMPT) * self._timeout
                if (waiter := self._waiting.popleft()).set_running_or_notify_cancel():
                    return waiter.set_result(connection)
            if self._is_closed:
                return connection.close()
            self._idle.append(connection)

    def close(self) -> None:
        """Close the idle connections now, and the others when they are given back."""
        with self._lock:
            self._is_closed = True
        self.close_idle()

    def close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _wait(self, time_left: float) -> tuple[SyncConnection, float]:
        waiter = Future[SyncConnection]()
        with self._lock:
            with suppress(IndexError):
                return self._idle.pop(), time_left  # It has only just been given back.
            self._waiting.append(waiter)
            given_back = self._given_back
            if connects := len(self._connecting) < _MAX_CONNECTING:
                self._connecting.append(waiter)
        if connects:
            self._start_connecting(waiter)
        at_the_latest = monotonic() + time_left + _MAX_EXTRA_TIMEOUTS * self._timeout
        while not waiter.done() and time_left > 0 and monotonic() < at_the_latest:
            time_left -= self._wait_briefly(waiter, time_left)
        if waiter.cancel():
            late = exceptions.TimeoutError("no connection became free or could be opened in time")
            raise partial_if(self._given_back > given_back, late)
        return waiter.result(), time_left

    def _wait_briefly(self, waiter: Future[SyncConnection], time_left: float) -> float:
        """Wait, and return the seconds that count towards the timeout.

        Load here must not pass for an outage, so this process's own work does not count, nor does
        the time by which the thread woke late.
        """
        asked = min(self._timeout / _CHECKS_PER_TIMEOUT, max(time_left, _SHORTEST_WAIT))
        began, cpu_before, prompt_before = monotonic(), process_time(), self._prompt_replies
        with suppress(TimeoutError):
            waiter.exception(asked)
        if self._prompt_replies > prompt_before:
            return 0
        return max(min(monotonic() - began, asked) - (process_time() - cpu_before), 0)

    def _start_connecting(self, attempt: Future[SyncConnection]) -> None:
        thread = threading.Thread(
            None, self._add_connection, "throttle-redis", [attempt], daemon=True
        )
        try:
            thread.start()
        except RuntimeError:
            self._connecting.remove(attempt)
            raise

    def _add_connection(self, attempt: Future[SyncConnection]) -> None:
        try:
            connection = self._connect()
        except Exception as error:
            with self._lock:
                # An old attempt may fail just as the server comes back. The newest decides.
                is_newest = self._connecting[-1] is attempt
                self._connecting.remove(attempt)
                if not is_newest:
                    return
                failed, self._waiting = self._waiting, deque()
            for waiter in filter(Future.set_running_or_notify_cancel, failed):
                waiter.set_exception(copy_error(error))
        else:
            with self._lock:
                self._connecting.remove(attempt)
            self.give_back(connection)
