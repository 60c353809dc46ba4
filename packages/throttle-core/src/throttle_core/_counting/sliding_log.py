"""The sliding log: `used` is the units admitted in (now - period, now].

The log holds at most 64 entries of (time, units), so it is exact for limits up to 64. Past that,
two neighbours are merged into the later time. Units then leave late, never early, so it never
admits too much. The neighbours come from one cell of a fixed grid of period / 62, so however often
a unit is merged, it leaves at most that much late.

The state is the tag, the expiry (a period after the last entry), and the entries in order of time.
"""

from bisect import bisect_left, bisect_right
from struct import Struct, pack, unpack_from

from .batch import Change
from .counter import HEAD, MAX_COUNT, Admitted, Counter, Stored, emptied
from .sliding_window import read_window

_TAG = 0xF6
_ENTRY = Struct(">qq")
_HEAD_SIZE, _ENTRY_SIZE = HEAD.size, _ENTRY.size
_MAX_ENTRIES = 64
_LARGEST_STATE = _HEAD_SIZE + _MAX_ENTRIES * _ENTRY_SIZE
_SEED_STEPS = 16


class SlidingLog(Counter):
    __slots__ = ("_times", "_units")

    def __init__(self, change: Change, state: bytes | None, now: int) -> None:
        self.change, self.now = change, now
        numbers = _numbers_in(state)
        first = 2 * bisect_right(numbers[::2], now - change.period)
        self._times, self._units = list(numbers[first::2]), list(numbers[first + 1 :: 2])
        self.used = sum(self._units)

    @classmethod
    def admit(cls, change: Change, state: bytes | None, now: int) -> Admitted | None:
        """A client with units to spare needs no counter: its state is cut and extended as it is."""
        numbers, period, amount = _numbers_in(state), change.period, change.amount
        first = 2 * bisect_right(numbers[::2], now - period)
        live = numbers[first:]
        remaining = change.capacity - sum(live[1::2]) - amount
        kept = state[_HEAD_SIZE + first * 8 :] if state and live else b""
        if live and live[-2] == now:
            kept, amount = kept[:-_ENTRY_SIZE], amount + live[-1]
        if remaining <= 0 or (live and live[-2] > now) or len(kept) >= _MAX_ENTRIES * _ENTRY_SIZE:
            return super().admit(change, state, now)
        state = HEAD.pack(_TAG, now + period) + kept + _ENTRY.pack(now, amount)
        return state, period, (remaining, (live[0] if live else now) + period)

    @property
    def stamp(self) -> int:
        return max(self.now, self._times[-1]) if self._times else self.now

    def list_entries(self) -> list[tuple[int, int]]:
        return list(zip(self._times, self._units, strict=True))

    def move_back(self, milliseconds: int) -> None:
        self._times = [time - milliseconds for time in self._times]

    def spend(self, units: int) -> None:
        self._add(self.stamp, units)

    def settle(self, units: int, stamp: int) -> bool:
        before = self.used
        has_left = stamp <= self.now - self.change.period
        if units > 0 and before < MAX_COUNT:
            self._add(self.stamp if has_left else stamp, min(units, MAX_COUNT - before))
        elif units < 0 and not has_left:
            self._take(stamp, -units)
        return self.used != before

    def stored(self) -> Stored:
        if not self._times:
            return emptied(self.now)
        period = self.change.period
        expiry = self._times[-1] + period
        numbers = self._times + self._units
        numbers[::2], numbers[1::2] = self._times, self._units
        state = pack(f">Bq{len(numbers)}q", _TAG, expiry, *numbers)
        return state, min(expiry - self.now, 2 * period)

    def fits_at(self, room: int) -> int:
        used, leaving = self.used, 0
        while (used := used - self._units[leaving]) > room:
            leaving += 1
        return self._times[leaving] + self.change.period

    def resets_at(self) -> int:
        return self._times[0] + self.change.period if self._times else self.now

    def _add(self, time: int, units: int) -> None:
        index = bisect_left(self._times, time)
        if self._times[index : index + 1] == [time]:
            self._units[index] += units
        else:
            self._times.insert(index, time)
            self._units.insert(index, units)
        self.used += units
        if len(self._times) > _MAX_ENTRIES:
            self._merge()

    def _take(self, time: int, units: int) -> None:
        """From the first entry at or after that time, which is where a merge would have put it."""
        index = bisect_left(self._times, time)
        if index < len(self._times):
            units = min(units, self._units[index])
            self._units[index] -= units
            self.used -= units
            if not self._units[index]:
                del self._times[index], self._units[index]

    def _merge(self) -> None:
        times, units = self._times, self._units
        # A period touches at most 63 cells, so some neighbours share one. Only a clock that has
        # gone back can spread the entries wider, and then any neighbours may merge.
        width = -(-self.change.period // (_MAX_ENTRIES - 2))
        pairs = range(len(times) - 1)
        candidates = [n for n in pairs if times[n] // width == times[n + 1] // width] or pairs
        # In floats, so that a near tie falls as it does in Lua.
        losses = [float(units[n]) * (times[n + 1] - times[n]) for n in candidates]
        earlier = candidates[losses.index(min(losses))]
        units[earlier + 1] += units[earlier]
        del times[earlier], units[earlier]


class Seed:
    """The sliding window's state for the same client and rate. A log with none starts from it.

    So counts outlive a change from the window to the log. The window's state is never written.
    A read that stands before anything but a log has no effect.
    """

    __slots__ = ("_state", "change")
    has_changed = False

    def __init__(self, change: Change, state: bytes | None) -> None:
        self.change, self._state = change, state

    def find_time_to_live(self, now: int) -> int:
        """The log is kept as long as the window, or it would start from that a second time."""
        period = self.change.period
        start, *_, used = read_window(self._state, period, now)
        return min(start + 2 * period - now, 2 * period) if used else 0

    def choose_state(self, state: bytes | None, now: int) -> bytes | None:
        """The log's own state if it has one, and otherwise the window's units as a log."""
        if not self._state or _numbers_in(state):
            return state
        period = self.change.period
        start, current, _, used = read_window(self._state, period, now)
        # The window knows no times, so its units are spread over those that they may have had.
        entries: dict[int, int] = {}
        for units, first, last in (used - current, now - period, start), (current, start, now):
            for step in range(1, _SEED_STEPS + 1):
                time = min(first + -(-max(last - first, 0) * step // _SEED_STEPS), now)
                if share := units * step // _SEED_STEPS - units * (step - 1) // _SEED_STEPS:
                    entries[time] = entries.get(time, 0) + share
        if not entries:
            return state
        packed = b"".join(_ENTRY.pack(*entry) for entry in entries.items())
        return HEAD.pack(_TAG, max(entries) + period) + packed


def _numbers_in(state: bytes | None) -> tuple[int, ...]:
    """Times and units, alternating."""
    if not state or state[0] != _TAG or not _HEAD_SIZE < len(state) <= _LARGEST_STATE:
        return ()
    entries, rest = divmod(len(state) - _HEAD_SIZE, _ENTRY_SIZE)
    return () if rest else unpack_from(f">{2 * entries}q", state, _HEAD_SIZE)
