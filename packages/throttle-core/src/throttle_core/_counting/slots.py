"""A concurrency limit: `used` is the slots that are held.

A slot is leased for the change's period, so that a killed worker's slots come free. Slots with
one expiry are interchangeable, so a lease needs no id: its stamp is its expiry.

The state is the tag, the last expiry, and the entries of (expiry, slots) in order of time.
"""

from struct import Struct

from .._base.rates import MAX_SLOTS
from .batch import Change
from .counter import HEAD, Counter, Stored, emptied

_TAG = 0xFA
_ENTRY = Struct(">qH")
_LARGEST_STATE = HEAD.size + MAX_SLOTS * _ENTRY.size
_RETRY_AFTER = 1000  # Nobody knows when a slot will come free, so a client is told one second.


class Slots(Counter):
    __slots__ = ("_held",)

    def __init__(self, change: Change, state: bytes | None, now: int) -> None:
        self.change, self.now = change, now
        self._held = {expiry: slots for expiry, slots in _entries_in(state) if expiry > now}
        self.used = sum(self._held.values())

    @property
    def stamp(self) -> int:
        """A renewal by a clock that is behind must not shorten a lease."""
        return max(self.now + self.change.period, self.change.window)

    lead = 0  # A slot is released by its expiry, which therefore must not move.

    def move_back(self, milliseconds: int) -> None:
        pass

    def spend(self, units: int) -> None:
        self._held[self.stamp] = self._held.get(self.stamp, 0) + units
        self.used += units

    def settle(self, units: int, stamp: int) -> bool:
        """Negative units release slots, and positive ones renew them. An expired slot is lost."""
        slots = min(abs(units), self._held.get(stamp, 0))
        if slots:
            self._held[stamp] -= slots
            self.used -= slots
            if units > 0:
                self.spend(slots)
        return slots > 0

    def stored(self) -> Stored:
        if not self.used:
            return emptied(self.now)
        entries = sorted(entry for entry in self._held.items() if entry[1])
        expiry, _ = entries[-1]
        state = HEAD.pack(_TAG, expiry) + b"".join(_ENTRY.pack(*entry) for entry in entries)
        return state, min(expiry - self.now, 2 * self.change.period)

    def fits_at(self, room: int) -> int:
        return self.now + _RETRY_AFTER

    def resets_at(self) -> int:
        return self.now


def _entries_in(state: bytes | None) -> list[tuple[int, int]]:
    if not state or state[0] != _TAG or len(state) % _ENTRY.size != HEAD.size:
        return []
    return list(_ENTRY.iter_unpack(state[HEAD.size :])) if len(state) <= _LARGEST_STATE else []
