"""The sliding-window counter.

With period P, and e the time since the current window began:

    used = floor(current + previous * (P - e) / P)

- At e = 0 the share is that of e = 1, so a burst at 5/minute waits 60 seconds, not 61.
- A window opens at the client's first request and the next ones follow back to back, until
  `used` is 0. Then the counts are forgotten.
- A time before the window's start counts as its start.

The state is the tag, the expiry (the window's start and two periods), `current` and `previous`.
Two counts below 256 take one byte each, which saves most clients 16 bytes of Redis's memory.
"""

from struct import Struct

from .batch import Change
from .counter import Admitted, Counter, Stored, bounded, emptied

_TAG = 0xC1
_SMALL = Struct(">BqBB")
_LARGE = Struct(">Bqqq")
_LAYOUTS_BY_SIZE = {layout.size: layout for layout in (_SMALL, _LARGE)}


def read_window(state: bytes | None, period: int, now: int) -> tuple[int, int, int, int]:
    """The start of the window that holds `now`, `current`, `previous`, and what is used."""
    if not state or (layout := _LAYOUTS_BY_SIZE.get(len(state))) is None:
        return now, 0, 0, 0
    tag, expiry, current, previous = layout.unpack(state)
    if tag != _TAG or now >= expiry:
        return now, 0, 0, 0
    start = expiry - 2 * period
    if now >= start + period:
        start, current, previous = start + period, 0, current
    used = current + _share(previous, period, now - start) if previous else current
    return start, current, previous, used


def _share(previous: int, period: int, elapsed: int) -> int:
    return previous * (period - max(elapsed, 1)) // period


def _written(start: int, period: int, current: int, previous: int) -> bytes:
    layout = _SMALL if current < 256 and previous < 256 else _LARGE
    return layout.pack(_TAG, start + 2 * period, current, previous)


class SlidingWindow(Counter):
    __slots__ = ("_current", "_previous", "_start")

    def __init__(self, change: Change, state: bytes | None, now: int) -> None:
        self.change, self.now = change, now
        start, self._current, self._previous, self.used = read_window(state, change.period, now)
        self._start = start
        # A charge whose share has faded to nothing can still be settled upwards.
        if not self.used and not (
            change.kind == "settle" and change.window == start - change.period
        ):
            self._start, self._previous = max(now, start), 0

    @classmethod
    def admit(cls, change: Change, state: bytes | None, now: int) -> Admitted | None:
        """The commonest charge of all needs no counter: a client with units to spare."""
        period, amount = change.period, change.amount
        start, current, previous, used = read_window(state, period, now)
        if not used:
            start, previous = max(now, start), 0
        if (remaining := change.capacity - used - amount) > 0 and start <= now:
            state = _written(start, period, current + amount, previous)
            return state, start + 2 * period - now, (remaining, start + period)
        return super().admit(change, state, now)

    @property
    def stamp(self) -> int:
        return self._start

    def move_back(self, milliseconds: int) -> None:
        self._start -= milliseconds

    def spend(self, units: int) -> None:
        self._current += units
        self.used += units

    def settle(self, units: int, stamp: int) -> bool:
        before = self._current, self._previous
        if stamp == self._start - self.change.period:
            self._previous = bounded(self._previous + units)
        elif stamp == self._start or units > 0:
            self._current = bounded(self._current + units)
        self.used = self._current + _share(
            self._previous, self.change.period, self.now - self._start
        )
        return before != (self._current, self._previous)

    def stored(self) -> Stored:
        current, previous = self._current, self._previous
        if not current and not previous:
            return emptied(self.now)
        start, period = self._start, self.change.period
        return _written(start, period, current, previous), start + 2 * period - max(self.now, start)

    def fits_at(self, room: int) -> int:
        period = self.change.period
        start, current, previous = self._start, self._current, self._previous
        if current > room:
            start, current, previous = start + period, 0, current
        # The least e for which previous * (P - e) < (room - current + 1) * P.
        elapsed = period - ((room - current + 1) * period - 1) // previous
        return start + elapsed if elapsed > 1 else start

    def resets_at(self) -> int:
        return self._start + self.change.period
