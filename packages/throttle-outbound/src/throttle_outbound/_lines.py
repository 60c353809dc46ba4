"""The waiting logic, for threads and tasks alike. It neither sleeps nor calls the store.

A process keeps one line for each key. Only the first waiter makes attempts, so waiters are served
in order, and a thousand of them ask no more of the store than one does.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from throttle_core import Decision, Reason

from ._errors import build_timeout
from ._rules import Key
from ._waiters import Waiter

_POLL = 0.1
"""The seconds between attempts when nobody knows the wait: for a slot, or for a store."""
_RECHECK = 1.0
"""A known wait is checked this often, since another process may settle or reset meanwhile."""
_STALLED_AFTER = 3.0
"""A first waiter that has been silent for this long is on a loop that is not running."""
_UNTIL_WOKEN = 3600.0
_FAKE_POLL = 0.001
"""How long a poll really takes on a fake clock. Whoever holds the slot works in real time."""


@dataclass(slots=True)
class _Line:
    waiters: OrderedDict[Waiter, None] = field(default_factory=OrderedDict)
    refusal: Decision | None = None
    """The latest refusal that a waiter in this line has had to wait out."""
    opens_at: float = 0.0
    """The first waiter cannot go before this time on the limiter's clock, so nobody can."""
    heard_at: float = field(default_factory=time.monotonic)
    is_mixed: bool = False
    """Its waiters are not all threads, nor all tasks of one loop."""
    nested: set[Waiter] = field(default_factory=set)
    """The waiters that hold slots already, and will keep those for as long as they wait."""

    @property
    def first(self) -> Waiter:
        return next(iter(self.waiters))


class Lines:
    """The waiters of one pacer in one process."""

    def __init__(self, name: str, clock: Callable[[], float]) -> None:
        self._name, self._clock = name, clock
        # It is reentrant because the garbage collector may end an abandoned task at any point.
        self._lock = threading.RLock()
        self._lines: dict[tuple[str, ...], _Line] = {}

    @contextmanager
    def join(self, key: Key, waiter: Waiter) -> Iterator[None]:
        """Keep a waiter in line until it has been served, has failed, or is cancelled."""
        try:
            with self._lock:
                self._enter(key, waiter)
            yield
        finally:
            with self._lock:
                self._leave(key, waiter)

    def may_attempt(self, key: Key, waiter: Waiter) -> bool:
        """Whether this waiter is first, or has run out of time in a line that nothing has refused.

        Such a line waits only for the store's answers, so there may well be room for the call.
        """
        with self._lock:
            line = self._enter(key, waiter)  # It was dropped if its loop stood still for a while.
            stalled = line.first.loop
            is_silent = time.monotonic() - line.heard_at > _STALLED_AFTER
            if is_silent and stalled is not None and stalled is not waiter.loop:
                for each in [each for each in line.waiters if each.loop is stalled]:
                    self._leave(key, each)
                    each.wake()
            return line.first is waiter or (line.refusal is None and waiter.find_time_left() <= 0)

    def plan_sleep(self, key: Key, waiter: Waiter, refusal: Decision | None) -> float:
        """The seconds to sleep, after a refused attempt or, with None, behind another waiter.

        Raises:
            WaitTimeout: The waiter cannot be served in time, or ever.
            ValueError: The cost can never fit.
        """
        with self._lock:
            line = self._enter(key, waiter)
            latest = line.refusal if refusal is None else refusal
            if latest is not None and _is_deadlocked(line, latest):
                if waiter in line.nested:
                    return self._plan_deadlock(key, waiter, latest)
                next(iter(line.nested)).wake()
            if refusal is None:
                return self._plan_behind(line, waiter)
            return self._plan_retry(line, waiter, refusal)

    def wake_first(self, key: Key) -> None:
        """Have the first waiter try again now, because something has changed in this process."""
        with self._lock:
            if line := self._lines.get(identify(key)):
                line.first.wake()

    def _plan_behind(self, line: _Line, waiter: Waiter) -> float:
        if line.refusal is not None:
            self._check_time(waiter, line.refusal, line.opens_at - self._clock())
        return min(max(waiter.find_time_left(), 0.0), _RECHECK if line.is_mixed else _UNTIL_WOKEN)

    def _plan_retry(self, line: _Line, waiter: Waiter, refusal: Decision) -> float:
        if refusal.reason is Reason.BLOCKED:
            raise build_timeout(f"pacer {self._name!r}: a control blocks this key", refusal)
        if refusal.retry_at is None:
            raise ValueError(
                f"pacer {self._name!r}: the cost is more than rule {refusal.rule!r} ever allows"
            )
        now, is_known = self._clock(), _knows_its_wait(refusal)
        known_wait = max(refusal.retry_at - now, 0.0) if is_known else 0.0
        self._check_time(waiter, refusal, known_wait)
        line.refusal, line.opens_at, line.heard_at = refusal, now + known_wait, time.monotonic()
        # Waiters that cannot last that long are told now. Short waits are too frequent for a walk
        # through a long line, and those waiters will soon wake by themselves.
        if known_wait > _POLL or waiter.has_fake_clock:
            for each in list(line.waiters):
                if each.find_time_left() <= known_wait:
                    each.wake()
        wait = min(known_wait if is_known else _POLL, waiter.find_time_left())
        if waiter.has_fake_clock:
            waiter.advance_to = now + wait
            return 0.0 if is_known else _FAKE_POLL
        return min(wait, _RECHECK)

    def _plan_deadlock(self, key: Key, waiter: Waiter, refusal: Decision) -> float:
        if waiter.loop and not waiter.has_had_grace and waiter.find_time_left() > _POLL:
            # The block may be in an async generator that was dropped, which the loop will close.
            waiter.has_had_grace = True
            return _POLL
        self._leave(key, waiter)  # Now, or a second waiter might give up as well.
        raise build_timeout(
            f"pacer {self._name!r}: this call would wait for its own slot, because it is inside "
            "an acquire() of the same pacer; acquire once, in the block or in the client",
            refusal,
        )

    def _check_time(self, waiter: Waiter, refusal: Decision, known_wait: float) -> None:
        if waiter.find_time_left() <= max(known_wait, 0.0):
            cause = f"rule {refusal.rule!r} holds the call up"
            if refusal.reason is Reason.STORE_ERROR:
                cause = "the store is down"
            elif known_wait > 0:
                cause += f" for {known_wait:.3f} s more"
            message = f"pacer {self._name!r}: no turn within {waiter.timeout:g} s; {cause}"
            raise build_timeout(message, refusal)

    def _enter(self, key: Key, waiter: Waiter) -> _Line:
        if (line := self._lines.get(identity := identify(key))) is None:
            line = self._lines[identity] = _Line()
        line.waiters[waiter] = None
        if waiter.holds:
            line.nested.add(waiter)
        line.is_mixed |= waiter.loop is not line.first.loop
        return line

    def _leave(self, key: Key, waiter: Waiter) -> None:
        line = self._lines.get(identity := identify(key))
        if line is None or waiter not in line.waiters:
            return
        was_first = line.first is waiter
        del line.waiters[waiter]
        line.nested.discard(waiter)
        if not line.waiters:
            del self._lines[identity]
        elif was_first:
            line.opens_at, line.heard_at = 0.0, time.monotonic()
            line.first.wake()


def _knows_its_wait(refusal: Decision) -> bool:
    """For want of a slot or of a store, the limiter says "one second", which is only a guess."""
    is_guess = _list_full_limits(refusal) or refusal.reason is Reason.STORE_ERROR
    return not is_guess or (refusal.retry_after or 0) > 1


def _is_deadlocked(line: _Line, refusal: Decision) -> bool:
    """Whether the waiters themselves hold every slot, so that one of them has to give up."""
    held = sum(hold.caller is not None for waiter in line.nested for hold in waiter.holds)
    return held > 0 and any(held >= limit for limit in _list_full_limits(refusal))


def _list_full_limits(refusal: Decision) -> list[int]:
    """The concurrency limits that had no slot for the call."""
    enforced = (quota for quota in refusal.quotas if not quota.dry_run)
    return [quota.limit for quota in enforced if not quota.period and not quota.remaining]


def identify(key: Key) -> tuple[str, ...]:
    """The limiter counts 42, "42" and ("42",) as one key, so they share a line too."""
    return tuple(map(str, key if isinstance(key, tuple) else (key,)))
