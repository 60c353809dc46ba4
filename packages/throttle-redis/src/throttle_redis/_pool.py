"""Blocking connections to one server: as many as there are threads calling at once."""

import select
from collections.abc import Callable
from copy import copy
from threading import Condition
from typing import Any

_MOST_CONNECTING = 2


class Pool:
    """It has no ceiling, since a pool that ran dry would switch the limiter off in a burst.

    But it connects only a few at a time: 200 TLS handshakes at once would all time out. The other
    threads wait for whichever connection is free first, and fail as soon as one ahead of them does.
    """

    def __init__(self, make_connection: Callable[[], Any]) -> None:
        self._make_connection = make_connection
        self._idle: list[Any] = []
        self._changed = Condition()
        self._connecting = 0
        self._waiting = 0
        self._failure: Exception | None = None

    def take(self) -> Any:
        return self._take_idle() or self._wait_for_a_turn() or self._connect()

    def give_back(self, connection: Any) -> None:
        self._idle.append(connection)
        if self._waiting:
            with self._changed:
                self._changed.notify()

    def close_idle(self) -> None:
        while connection := self._take_idle():
            connection.disconnect()

    def _take_idle(self) -> Any:
        """One that the server has not closed. Once sent, a command cannot be sent again."""
        while True:
            try:
                connection = self._idle.pop()
            except IndexError:
                return None
            if _is_quiet(connection):
                return connection
            connection.disconnect()

    def _wait_for_a_turn(self) -> Any:
        """A connection that came free, or None once it is this thread's turn to make one."""
        with self._changed:
            earlier = self._failure
            self._waiting += 1
            try:
                while not (freed := self._take_idle()) and self._connecting >= _MOST_CONNECTING:
                    self._changed.wait()
                    if self._failure is not None and self._failure is not earlier:
                        raise copy(self._failure)
            finally:
                self._waiting -= 1
            self._connecting += not freed
            return freed

    def _connect(self) -> Any:
        try:
            connection = self._make_connection()
            connection.connect()
        except Exception as error:
            self._failure = copy(error)  # Without its traceback, which holds a whole request.
            raise
        finally:
            with self._changed:
                self._connecting -= 1
                self._changed.notify_all()
        return connection


def _is_quiet(connection: Any) -> bool:
    # redis-py's can_read() asks the same, with three system calls and an exception.
    if not hasattr(select, "poll"):  # Windows, whose select() has no ceiling on descriptors.
        return not select.select([connection._sock], [], [], 0)[0]
    poller = select.poll()
    poller.register(connection._sock, select.POLLIN)
    return not poller.poll(0)
