"""The fixed window. One opens at a client's first request after the last has ended.

The state is the tag, the expiry (the window's end) and the count.
"""

from struct import Struct

from .._counting.batch import Change
from .counter import Counter
from .states import Stored, bounded, emptied

_LAYOUT = Struct(">Bqq")


class FixedWindow(Counter):
    __slots__ = ("_end",)

    _end: int
    tag = 0xF8
    grace = 0
    """How long a store keeps the state after the window's end."""

    def __init__(self, change: Change, state: bytes | None, now: int) -> None:
        self.change, self.now = change, now
        if state and len(state) == _LAYOUT.size and state[0] == self.tag:
            _, self._end, self.used = _LAYOUT.unpack(state)
            if now < self._end:
                return
        self._end, self.used = self.end_of_new_window(), 0

    def end_of_new_window(self) -> int:
        return self.now + self.change.period

    @property
    def stamp(self) -> int:
        return self._end

    @property
    def lead(self) -> int:
        return self._end - self.now - self.change.period

    def move_back(self, milliseconds: int) -> None:
        self._end -= milliseconds

    def spend(self, units: int) -> None:
        self.used += units

    def settle(self, units: int, stamp: int) -> bool:
        before = self.used
        if stamp == self._end or units > 0:
            self.used = bounded(before + units)
        return self.used != before

    def stored(self) -> Stored:
        if not self.used:
            return emptied(self.now)
        ttl = min(self._end - self.now, 2 * self.change.period) + self.grace
        return _LAYOUT.pack(self.tag, self._end, self.used), ttl

    def fits_at(self, room: int) -> int:
        return self._end

    def resets_at(self) -> int:
        return self._end
