"""The fixed window, and the calendar.

A fixed window opens at a client's first request after the last has ended. The calendar's ends with
a time zone's minute, hour, day, week, month or year.

The state is the tag, the expiry (the window's end) and the count. Since it holds the end, a period
that is under way ends when it would have, even if the anchor has changed since.
"""

from bisect import bisect_left
from calendar import monthrange
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from struct import Struct

from .batch import Change
from .counter import Counter, Stored, bounded, emptied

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
        self.used = bounded(self.used + units)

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


_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LONGEST_CLOCK_CHANGE = 2 * 86_400_000
_LENGTHS = {unit: timedelta(**{f"{unit}s": 1}) for unit in ("minute", "hour", "day", "week")}

UNANCHORED = datetime(2001, 1, 1)
"""A midnight that begins a week, a month and a year."""


class CalendarWindow(FixedWindow):
    __slots__ = ()

    tag = 0xF9
    # Or a server whose clock is behind would find the key gone, and grant the same period again.
    grace = 60_000

    @property
    def lead(self) -> int:
        # A day may have 25 hours, and a month 31 days where its period says 30.
        period = self.change.period
        return super().lead - (period // 20 if period > 3_600_000 else 0)

    def end_of_new_window(self) -> int:
        if self.change.ends is None:
            raise ValueError(f"a change of kind {self.change.kind!r} needs `ends`")
        return self.change.ends(self.now)


@dataclass(frozen=True, slots=True)
class Cycle:
    """Whose clocks a calendar goes by, and what they show at the start of one of its periods."""

    zone: tzinfo = field(hash=False)  # Those of dateutil cannot be hashed.
    anchor: datetime = UNANCHORED


class PeriodEnds:
    """Called with a time, it gives the end of that time's period. Both are in milliseconds.

    A period starts at the first instant at which the clocks show its starting time, or a later one.
    The zone is only ever asked what its clocks show at an instant, which has one answer even on the
    days when they change.
    """

    def __init__(self, unit: str, cycle: Cycle) -> None:
        self._unit, self._zone, self._anchor = unit, cycle.zone, cycle.anchor
        self._known = range(0)

    def __call__(self, now: int) -> int:
        if now not in (known := self._known):
            self._known = known = range(now, self._find_end(now))
        return known.stop

    def find_period(self, end: int, length: int) -> tuple[datetime, datetime]:
        """The start and the end, in its zone, of a period of about this length that ends then."""
        ends = self
        if self._find_end(end - 1) != end:  # The anchor has changed since the period began.
            ends = PeriodEnds(self._unit, Cycle(self._zone, self._read_clocks(end)))
        start = end - 2 * length
        while (following := ends._find_end(start)) < end:
            start = following
        return self._to_datetime(start), self._to_datetime(end)

    def _find_end(self, now: int) -> int:
        shown = self._read_clocks(now)
        start = self._find_next_start(shown)
        if self._unit in ("minute", "hour"):
            # An hour that the clocks repeat is an hour of its own, not half of a long one.
            then = self._read_clocks(end := now + (start - shown) // _MILLISECOND)
            if self._find_next_start(then - _MILLISECOND) == then:
                return end
        # If the clocks have gone back over that start, it has passed already.
        while (end := self._find_first_instant(start)) <= now:
            start = self._find_next_start(start)
        return end

    def _find_next_start(self, shown: datetime) -> datetime:
        """What the clocks show at the first start of a period after they show this."""
        anchor = self._anchor
        if length := _LENGTHS.get(self._unit):
            return shown + (length - (shown - anchor) % length)
        month, step = (shown.month, 1) if self._unit == "month" else (anchor.month, 12)
        year = shown.year
        while True:
            day = min(anchor.day, monthrange(year, month)[1])
            if (start := anchor.replace(year, month, day)) > shown:
                return start
            year, month = year + (month - 1 + step) // 12, (month - 1 + step) % 12 + 1

    def _find_first_instant(self, shown: datetime) -> int:
        """The first instant at which the clocks show this time or, if they skip it, a later one."""
        as_utc = (shown.replace(tzinfo=UTC) - _EPOCH) // _MILLISECOND
        earliest, latest = sorted(
            nearby + (shown - self._read_clocks(nearby)) // _MILLISECOND
            for nearby in (as_utc - _LONGEST_CLOCK_CHANGE, as_utc + _LONGEST_CLOCK_CHANGE)
        )
        if self._read_clocks(earliest) == shown:
            return earliest
        times = range(earliest, latest + 1)
        return earliest + bisect_left(times, shown, key=self._read_clocks)

    def _read_clocks(self, time: int) -> datetime:
        return self._to_datetime(time).replace(tzinfo=None)

    def _to_datetime(self, time: int) -> datetime:
        return (_EPOCH + time * _MILLISECOND).astimezone(self._zone)


_find_period = lru_cache(4096)(PeriodEnds.find_period)


def read_period(counter: object) -> tuple[datetime, datetime] | tuple[None, None]:
    """The start and the end of a calendar's period. Other counters have none."""
    if type(counter) is CalendarWindow and isinstance(ends := counter.change.ends, PeriodEnds):
        return _find_period(ends, counter.stamp, counter.change.period)
    return None, None
