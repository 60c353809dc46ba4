"""What a pacer adds to the core's lines: waits of a known length, nested calls, and a fake clock.

Nothing here sleeps or calls the store.
"""

from collections.abc import Callable
from typing import Any, cast

from throttle_core import Decision, Reason
from throttle_core.serving import Line, Lines, Waiter

from ._errors import build_timeout
from ._holds import Hold
from ._rules import Key

_RECHECK = 1.0
"""A known wait is checked this often, since another process may settle or reset meanwhile."""
_FAKE_POLL = 0.001
"""How long a poll really takes on a fake clock. Whoever holds the slot works in real time."""


class PacedCall(Waiter):
    """A call that waits for its turn.

    Attributes:
        holds: Those of the blocks that its caller is inside.
        has_had_grace: Those blocks have been given a moment to end.
        has_fake_clock: The limiter's clock has an `advance`, as a `FakeClock` does.
        advance_to: Where to move a fake clock after the next sleep, unless the call is woken.
        opens_at: It cannot go before this time on the limiter's clock, so nobody behind it can.
    """

    has_had_grace = False
    advance_to: float | None = None
    opens_at = 0.0

    def __init__(
        self, key: Key, timeout: float, holds: list[Hold], clock: Callable[[], float], loop: Any
    ) -> None:
        self.key, self.holds = identify(key), holds
        self.has_fake_clock = hasattr(clock, "advance")
        super().__init__(timeout, loop, clock if self.has_fake_clock else None)

    def wake(self) -> None:
        self.advance_to = None
        super().wake()


class PacerLines(Lines):
    """The waiters of one pacer in one process."""

    def __init__(self, name: str, clock: Callable[[], float]) -> None:
        super().__init__()
        self._name, self._clock = name, clock
        self._nested: set[PacedCall] = set()
        """The waiters that hold slots already, and will keep those for as long as they wait."""

    def leave(self, waiter: Waiter) -> None:
        with self._lock:
            self._nested.discard(cast(PacedCall, waiter))
            super().leave(waiter)

    def may_attempt(self, call: PacedCall) -> bool:
        """Whether this call is first, or has run out of time in a line that nothing has refused.

        Such a line waits only for the store's answers, so there may well be room for the call.
        """
        with self._lock:
            line = self._enter(call)
            is_hurried = line.refusal is None and call.find_time_left() <= 0
            return not self.is_behind(call.key, call) or is_hurried

    def plan_sleep(self, call: PacedCall, refusal: Decision | None) -> float:
        """The seconds to sleep, after a refused attempt or, with None, behind another waiter.

        Raises:
            WaitTimeout: The call cannot be served in time, or ever.
            ValueError: The cost can never fit.
        """
        with self._lock:
            line = self._enter(call)
            latest = line.refusal if refusal is None else refusal
            nested = [each for each in self._nested.copy() if each.line is line]
            if latest is not None and _is_deadlocked(nested, latest):
                if call in nested:
                    return self._plan_deadlock(call, latest)
                nested[0].wake()
            if refusal is not None:
                return self._plan_retry(line, call, refusal)
            if latest is not None:
                opens_at = cast(PacedCall, line.waiters[0]).opens_at
                self._check_time(call, latest, opens_at - self._clock())
            return call.plan_sleep()

    def _enter(self, call: PacedCall) -> Line:
        line = cast(Line, self.join(call.key, call))
        if call.holds:
            self._nested.add(call)
        return line

    def _plan_retry(self, line: Line, call: PacedCall, refusal: Decision) -> float:
        if refusal.reason is Reason.BLOCKED:
            raise build_timeout(f"pacer {self._name!r}: a control blocks this key", refusal)
        if refusal.retry_at is None:
            raise ValueError(
                f"pacer {self._name!r}: the cost is more than rule {refusal.rule!r} ever allows"
            )
        now, is_known = self._clock(), _knows_its_wait(refusal)
        known_wait = max(refusal.retry_at - now, 0.0) if is_known else 0.0
        self._check_time(call, refusal, known_wait)
        line.refusal, call.opens_at = refusal, now + known_wait
        # Waiters that cannot last that long are told now. Short waits are too frequent for a walk
        # through a long line, and those waiters will soon wake by themselves.
        if known_wait > call.POLL or call.has_fake_clock:
            for each in list(line.waiters):
                if each.find_time_left() <= known_wait:
                    each.wake()
        wait = min(known_wait if is_known else call.POLL, call.find_time_left())
        if call.has_fake_clock:
            call.advance_to = now + wait
            return 0.0 if is_known else _FAKE_POLL
        return min(wait, _RECHECK)

    def _plan_deadlock(self, call: PacedCall, refusal: Decision) -> float:
        if call.loop and not call.has_had_grace and call.find_time_left() > call.POLL:
            # The block may be in an async generator that was dropped, which the loop will close.
            call.has_had_grace = True
            return call.POLL
        self.leave(call)  # Now, or a second waiter might give up as well.
        raise build_timeout(
            f"pacer {self._name!r}: this call would wait for its own slot, because it is inside "
            "an acquire() of the same pacer; acquire once, in the block or in the client",
            refusal,
        )

    def _check_time(self, call: PacedCall, refusal: Decision, known_wait: float) -> None:
        if call.find_time_left() <= max(known_wait, 0.0):
            cause = f"rule {refusal.rule!r} holds the call up"
            if refusal.reason is Reason.STORE_ERROR:
                cause = "the store is down"
            elif known_wait > 0:
                cause += f" for {known_wait:.3f} s more"
            message = f"pacer {self._name!r}: no turn within {call.timeout:g} s; {cause}"
            raise build_timeout(message, refusal)


def _knows_its_wait(refusal: Decision) -> bool:
    """For want of a slot or of a store, the limiter says "one second", which is only a guess."""
    is_guess = _list_full_limits(refusal) or refusal.reason is Reason.STORE_ERROR
    return not is_guess or (refusal.retry_after or 0) > 1


def _is_deadlocked(nested: list[PacedCall], refusal: Decision) -> bool:
    """Whether the waiters themselves hold every slot, so that one of them has to give up."""
    held = sum(hold.caller is not None for call in nested for hold in call.holds)
    return held > 0 and any(held >= limit for limit in _list_full_limits(refusal))


def _list_full_limits(refusal: Decision) -> list[int]:
    """The concurrency limits that had no slot for the call."""
    enforced = (quota for quota in refusal.quotas if not quota.dry_run)
    return [quota.limit for quota in enforced if not quota.period and not quota.remaining]


def identify(key: Key) -> tuple[str, ...]:
    """The limiter counts 42, "42" and ("42",) as one key, so they share a line too."""
    return tuple(map(str, key if isinstance(key, tuple) else (key,)))
