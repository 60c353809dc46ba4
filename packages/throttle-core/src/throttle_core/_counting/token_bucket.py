"""The token bucket. It starts full, and `used` is the whole tokens that it lacks.

Each millisecond adds `limit` to the progress towards the next token, and a token takes `period` of
that. Nothing is rounded, so the rate never drifts.

With a `max_delay`, an amount that would fit within that time is charged now. The bucket is then
overdrawn, and the debt is the queue that later requests wait behind. Nothing is refunded while
there is a queue, since the next request would then get a turn that a waiting one has already.

The state is the tag, the expiry (when it is full again), the time of the last refill, `used` and
the progress.
"""

from struct import Struct

from .batch import Change
from .counter import Counter, Stored, bounded, emptied

_TAG = 0xF7
_LAYOUT = Struct(">Bqqqq")
_LONGEST_DEBT = 10**14  # Some 3,000 years. It keeps times within what Lua's doubles hold exactly.


class TokenBucket(Counter):
    __slots__ = ("_expiry", "_progress", "_refilled_at", "delay")

    def __init__(self, change: Change, state: bytes | None, now: int) -> None:
        self.change, self.now = change, now
        self._expiry, self._refilled_at, self.used, self._progress = now, now, 0, 0
        self.delay = 0
        if state is None or len(state) != _LAYOUT.size:
            return
        tag, expiry, refilled_at, used, progress = _LAYOUT.unpack(state)
        if tag != _TAG or now >= expiry:
            return
        self._refilled_at = max(now, refilled_at)
        elapsed = self._refilled_at - refilled_at
        gained, progress = divmod(elapsed * change.limit + progress, change.period)
        if gained < used:
            self._expiry, self.used, self._progress = expiry, used - gained, progress
            if change.max_delay and change.amount <= change.capacity < self.used + change.amount:
                self.delay = super().admits_at() - now

    def refuses(self) -> bool:
        may_queue = self.change.max_delay and self.change.amount <= self.change.capacity
        return super().refuses() and not (may_queue and self.admits_at() <= self.now)

    @property
    def stamp(self) -> int:
        return self._refilled_at

    def move_back(self, milliseconds: int) -> None:
        self._refilled_at -= milliseconds
        self._expiry -= milliseconds

    def spend(self, units: int) -> None:
        self.used = bounded(self.used + units)
        self._expiry = self._refilled_at + min(self._time_to_gain(self.used), _LONGEST_DEBT)

    def settle(self, units: int, stamp: int) -> bool:
        """One token is like another, so it does not matter when the charge was made."""
        has_queue = self.change.max_delay and self.used > self.change.capacity
        if (units < 0 and has_queue) or bounded(self.used + units) == self.used:
            return False
        self.spend(units)
        return True

    def stored(self) -> Stored:
        if not self.used:
            return emptied(self.now)
        state = _LAYOUT.pack(_TAG, self._expiry, self._refilled_at, self.used, self._progress)
        return state, self._expiry - max(self.now, self._refilled_at - self.change.period)

    def fits_at(self, room: int) -> int:
        # The expiry comes first where the rate has been lowered since the state was written.
        return min(self._refilled_at + self._time_to_gain(self.used - room), self._expiry)

    def admits_at(self) -> int:
        return super().admits_at() - self.change.max_delay

    def resets_at(self) -> int:
        return self.fits_at(0) if self.used else self.now

    def _time_to_gain(self, tokens: int) -> int:
        return -((self._progress - tokens * self.change.period) // self.change.limit)
