"""Blocking connections to one server: as many as there are threads calling at once."""

import ssl
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from time import monotonic, process_time
from typing import Any

from redis import exceptions

from ._dialer import poller
from ._resp import PING, READ_SIZE, IncompleteReply, read_replies
from ._steps import copy_error, partial_if

_WOULD_BLOCK = BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError
_MAX_CONNECTING = 3
_MAX_EXTRA_TIMEOUTS = 3
_CHECKS_PER_TIMEOUT = 5
_SHORTEST_WAIT = 0.005
_PROMPT = 0.02
"""A server that answers within this share of the timeout is not why callers queue."""


class SyncConnection:
    """A socket that redis-py has connected, whose replies the store reads against a deadline.

    A socket's own timeout is for each read, so a reply that trickles in would never meet it.
    """

    def __init__(self, connection: Any, timeout: float) -> None:
        """Connect, which may take longer than the timeout."""
        self._connection, self._timeout = connection, timeout
        self._received = b""
        self._commands = 0
        self.due = 0.0
        """When the reply to what was last sent is overdue."""
        try:
            connection.connect()
            self._socket = connection._sock
            self._socket.setblocking(False)
            self.has_input = poller(self._socket.fileno())
            # A frozen server's kernel still accepts, so only an answer shows that it is made.
            self.send(PING, 1)
            self.receive(self.due)
        except BaseException:
            self.close()
            raise

    def send(self, packed: bytes, commands: int) -> None:
        try:
            try:
                sent = self._socket.send(packed)
            except _WOULD_BLOCK:
                sent = 0
            if sent < len(packed):
                self._socket.settimeout(self._timeout)
                self._socket.sendall(packed[sent:])
                self._socket.setblocking(False)
        except TimeoutError:
            raise exceptions.TimeoutError(f"not sent within {self._timeout} s") from None
        except OSError as error:
            raise exceptions.ConnectionError(f"the connection broke: {error}") from None
        self._commands, self.due = commands, monotonic() + self._timeout

    def receive(self, deadline: float) -> Any:
        """Return the last command's reply, which may be an error. After a timeout it can go on."""
        # It looks even after the deadline: a reply that came while this thread was paused is good.
        while self.has_input(max(deadline - monotonic(), 0) * 1000):
            try:
                data = self._socket.recv(READ_SIZE)
            except _WOULD_BLOCK:
                continue  # Only part of a TLS record has arrived.
            except OSError as error:
                raise exceptions.ConnectionError(f"the connection broke: {error}") from None
            if not data:
                raise exceptions.ConnectionError("the server closed the connection")
            self._received += data
            try:
                replies, _ = read_replies(self._received, 0, self._commands)
            except IncompleteReply:
                continue
            self._received = b""
            return replies[-1]
        raise exceptions.TimeoutError(f"no reply within {self._timeout} s")

    def close(self) -> None:
        with suppress(Exception):
            self._connection.disconnect()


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
