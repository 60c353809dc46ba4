"""Blocking connections to one server: as many as there are threads calling at once."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from threading import Lock, Thread
from time import monotonic, process_time

from redis import exceptions

from ._link import Link
from ._steps import for_another_caller, partial_if

_MOST_CONNECTING = 3
_MOST_EXTRA_TIMEOUTS = 3
_LOOKS_IN_A_TIMEOUT = 5
_SHORTEST_WAIT = 0.005
_PROMPT = 0.02
"""A server that answers within this share of the timeout is not why callers queue."""


class Pool:
    """It has no ceiling, since a pool that ran dry would switch the limiter off in a burst.

    Connections are made on threads of their own, so that one which outlasts a caller's deadline
    serves the next. Only a few are made at a time: 200 TLS handshakes at once would all be late.
    Callers get whichever is free first, in the order that they came.
    """

    def __init__(self, connect: Callable[[], Link], timeout: float) -> None:
        self._connect = connect
        self._timeout = timeout
        self._lock = Lock()
        self._idle: list[Link] = []
        self._waiting: deque[Future[Link]] = deque()
        self._connecting: list[Future[Link]] = []
        """The turn that began each attempt that is under way, oldest first."""
        self._given_back = 0
        self._prompt_replies = 0
        self._is_closed = False

    def take(self, time_left: float) -> tuple[Link, float]:
        """A link, and the seconds that are left for its reply."""
        while True:
            try:
                link = self._idle.pop()
            except IndexError:
                return self._wait(time_left)
            if link.is_quiet():
                return link, time_left
            link.close()

    def give_back(self, link: Link) -> None:
        with self._lock:
            self._given_back += 1
            while self._waiting:
                self._prompt_replies += link.due - monotonic() > (1 - _PROMPT) * self._timeout
                if (turn := self._waiting.popleft()).set_running_or_notify_cancel():
                    return turn.set_result(link)
            if self._is_closed:
                return link.close()
            self._idle.append(link)

    def give_back_once_answered(self, link: Link) -> None:
        """Its caller has run out of time, and the reply has not."""

        def finish() -> None:
            try:
                link.receive(link.due)
            except Exception:
                link.close()
            else:
                self.give_back(link)

        _start(finish, if_it_cannot=link.close)

    def close(self) -> None:
        """Those in use, or still being made, are closed when they are given back."""
        with self._lock:
            self._is_closed = True
        self.close_idle()

    def close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()

    def _wait(self, time_left: float) -> tuple[Link, float]:
        turn = Future[Link]()
        with self._lock:
            with suppress(IndexError):
                return self._idle.pop(), time_left  # It has only just been given back.
            self._waiting.append(turn)
            given_back = self._given_back
            if connects := len(self._connecting) < _MOST_CONNECTING:
                self._connecting.append(turn)
        if connects:
            _start(lambda: self._make_one(turn), lambda: self._connecting.remove(turn))
        at_the_latest = monotonic() + time_left + _MOST_EXTRA_TIMEOUTS * self._timeout
        while not turn.done() and time_left > 0 and monotonic() < at_the_latest:
            time_left -= self._wait_a_little(turn, time_left)
        if turn.cancel():
            late = exceptions.TimeoutError("no connection was free or made in time")
            raise partial_if(self._given_back > given_back, late)
        return turn.result(), time_left

    def _wait_a_little(self, turn: Future[Link], time_left: float) -> float:
        """The seconds that the server is to blame for: load here must not pass for an outage.

        They leave out this process's own work, and the time by which the thread woke late.
        """
        asked = min(self._timeout / _LOOKS_IN_A_TIMEOUT, max(time_left, _SHORTEST_WAIT))
        began, cpu_before, prompt_before = monotonic(), process_time(), self._prompt_replies
        with suppress(TimeoutError):
            turn.exception(asked)
        if self._prompt_replies > prompt_before:
            return 0
        return max(min(monotonic() - began, asked) - (process_time() - cpu_before), 0)

    def _make_one(self, attempt: Future[Link]) -> None:
        try:
            link = self._connect()
        except Exception as error:
            with self._lock:
                # An old attempt may fail just as the server comes back. The newest has the say.
                is_newest = self._connecting[-1] is attempt
                self._connecting.remove(attempt)
                if not is_newest:
                    return
                failed, self._waiting = self._waiting, deque()
            for turn in filter(Future.set_running_or_notify_cancel, failed):
                turn.set_exception(for_another_caller(error))
        else:
            with self._lock:
                self._connecting.remove(attempt)
            self.give_back(link)


def _start(work: Callable[[], None], if_it_cannot: Callable[[], None]) -> None:
    try:
        Thread(target=work, name="throttle-redis", daemon=True).start()
    except RuntimeError:
        if_it_cannot()
        raise
