"""The lines in which a process's requests and paced calls wait, threads and tasks alike.

Only the first waiter of a line asks the store, so waiters are served in order, and a thousand of
them cost the store no more than one does. The caller hands over the event or loop to sleep on.
"""

import math
import threading
from bisect import insort
from collections.abc import Callable, Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from time import monotonic
from typing import Any

_RECHECK = 1.0
_STALLED_AFTER = 3.0
"""A first waiter that has been silent for this long is on a loop that is not running."""
_UNTIL_WOKEN = 3600.0
_next_serial = count().__next__


class Waiter:
    """A thread or task that waits. A wake-up that comes while it is awake ends its next sleep.

    Attributes:
        POLL: The seconds between attempts, for a slot that another process may release.
        timeout: The longest wait, in seconds from when the waiter was made.
        loop: The asyncio loop of a task, or None for a thread.
        line: The line that it is in, if any.
    """

    POLL = 0.1
    line: "Line | None" = None
    _is_woken = False
    _end_sleep: Callable[[], object] | None = None

    def __init__(
        self, timeout: float, loop: Any = None, clock: Callable[[], float] | None = None
    ) -> None:
        """Start the wait. It is timed by a steady clock, unless `clock` is given."""
        self.timeout, self.loop, self._serial = timeout, loop, _next_serial()
        self._clock = clock or (loop.time if loop else monotonic)
        self._began = self._clock()

    def find_time_left(self) -> float:
        """Return the seconds until the timeout. They are negative once it has passed."""
        # A timer may fire a fraction early. Sleeping again for that fraction would spin.
        return round(self._began + self.timeout - self._clock(), 3)

    def plan_sleep(self) -> float:
        """Return how long to sleep, unless woken. Only the first in a line has to poll."""
        longest = self.POLL
        if (line := self.line) is not None and line.waiters[:1] != [self]:
            longest = _RECHECK if line.is_mixed else _UNTIL_WOKEN
        return min(max(self.find_time_left(), 0.0), longest)

    def sleep(self, seconds: float, event: threading.Event) -> None:
        """Block on a new event until the waiter is woken, or for at most this long."""
        self._end_sleep = event.set
        if not self._is_woken:
            event.wait(seconds)
        self._is_woken = False

    async def asleep(self, seconds: float, loop: Any) -> None:
        """The async version of `sleep`, on the running asyncio loop."""
        ended = loop.create_future()

        def end() -> None:
            if not ended.done():
                ended.set_result(None)

        self._end_sleep = lambda: loop.call_soon_threadsafe(end)
        timer = loop.call_later(0 if self._is_woken else seconds, end)
        try:
            await ended
        finally:
            timer.cancel()
        self._is_woken = False

    def wake(self) -> None:
        """End the waiter's sleep, from any thread."""
        self._is_woken = True
        if self._end_sleep is not None:
            with suppress(RuntimeError):  # The loop was closed with this task still waiting.
                self._end_sleep()


@dataclass(slots=True, eq=False)
class Line:
    """The waiters for one key.

    Attributes:
        waiters: In order of arrival.
        refusal: For the line's owner, to tell those behind what holds the first waiter up.
        is_mixed: Its waiters are not all threads, nor all tasks of one loop.
    """

    key: Hashable
    heard_at: float
    waiters: list[Waiter] = field(default_factory=list)
    refusal: Any = None
    is_mixed: bool = False


class Lines:
    """One line for each key that has waiters. Keep it in a `PerProcess`."""

    def __init__(self) -> None:
        # It is reentrant because the garbage collector may end an abandoned task at any point.
        self._lock = threading.RLock()
        self._lines: dict[Hashable, Line] = {}

    def join(self, key: Hashable, waiter: Waiter, most: float = math.inf) -> Line | None:
        """Put a waiter in this key's line and in no other. Return None if `most` wait already."""
        with self._lock:
            if waiter.line is None or waiter.line.key != key:
                self.leave(waiter)
                line = self._lines.get(key) or Line(key, monotonic())
                if len(line.waiters) < most:
                    line.is_mixed |= any(each.loop is not waiter.loop for each in line.waiters[:1])
                    insort(line.waiters, waiter, key=lambda each: each._serial)
                    waiter.line = self._lines[key] = line
            return waiter.line

    def leave(self, waiter: Waiter) -> None:
        """Take a waiter out of its line, once it has been served, has failed or is cancelled."""
        with self._lock:
            if (line := waiter.line) is None:
                return
            waiter.line, was_first = None, line.waiters[0] is waiter
            line.waiters.remove(waiter)
            if not line.waiters:
                del self._lines[line.key]
            elif was_first:
                line.heard_at = monotonic()
                line.waiters[0].wake()

    def is_behind(self, key: Hashable, waiter: Waiter) -> bool:
        """Return whether somebody who came earlier waits in this key's line."""
        with self._lock:
            if (line := self._lines.get(key)) is None:
                return False
            if (first := line.waiters[0]) is waiter:
                line.heard_at = monotonic()
            is_silent = monotonic() - line.heard_at > _STALLED_AFTER
            if is_silent and first.loop not in (None, waiter.loop):
                # They join again if their loop ever goes on.
                for each in [each for each in line.waiters if each.loop is first.loop]:
                    self.leave(each)
                    each.wake()
            return bool(line.waiters) and line.waiters[0]._serial < waiter._serial

    def wake_first(self, key: Hashable) -> None:
        """Have the first waiter try again now, because something has changed in this process."""
        with self._lock:
            if line := self._lines.get(key):
                line.waiters[0].wake()
