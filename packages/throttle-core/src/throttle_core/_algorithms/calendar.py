"""The calendar: a fixed window that ends with a time zone's minute, hour, day, week, month or year.

Its state is the fixed window's, under a tag of its own.
"""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta, tzinfo

from .fixed_window import FixedWindow

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_LONGEST_CLOCK_CHANGE = 2 * 86_400_000


class CalendarWindow(FixedWindow):
    __slots__ = ()

    tag = 0xF9
    # Or a server whose clock is behind would find the key gone, and grant the same period again.
    grace = 60_000

    def end_of_new_window(self) -> int:
        if self.change.ends is None:
            raise ValueError(f"a change of kind {self.change.kind!r} needs `ends`")
        return self.change.ends(self.now)


class PeriodEnds:
    """Called with a time, it gives the end of that time's period. Both are in milliseconds.

    It only ever asks the zone what its clocks show at an instant, which has one answer even on the
    days when they change.
    """

    def __init__(self, unit: str, zone: tzinfo) -> None:
        self._unit = unit
        self._zone = zone
        self._known = range(0)

    def __call__(self, now: int) -> int:
        if now not in (known := self._known):
            self._known = known = range(now, self._end_after(now))
        return known.stop

    def _end_after(self, now: int) -> int:
        shown = self._clocks_at(now)
        following = _following(shown, self._unit)
        end = now + (following - shown) // _MILLISECOND
        if self._unit in ("minute", "hour"):
            # An hour that the clocks repeat is an hour of its own, not half of a long one.
            then = self._clocks_at(end)
            if _following(then - _MILLISECOND, self._unit) == then:
                return end
        times = range(now, end + _LONGEST_CLOCK_CHANGE)
        return times[bisect_left(times, following, key=self._clocks_at)]

    def _clocks_at(self, time: int) -> datetime:
        return (_EPOCH + time * _MILLISECOND).astimezone(self._zone).replace(tzinfo=None)


def _following(shown: datetime, unit: str) -> datetime:
    """What the clocks show when the next period starts."""
    midnight = datetime(shown.year, shown.month, shown.day)
    match unit:
        case "minute":
            return midnight + timedelta(hours=shown.hour, minutes=shown.minute + 1)
        case "hour":
            return midnight + timedelta(hours=shown.hour + 1)
        case "day":
            return midnight + timedelta(days=1)
        case "week":
            return midnight + timedelta(days=7 - shown.weekday())
        case "month":
            return datetime(shown.year + shown.month // 12, shown.month % 12 + 1, 1)
    return datetime(shown.year + 1, 1, 1)
