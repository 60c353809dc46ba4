"""Each client's busiest period, measured with the limiter's own window."""

import sys
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate

from throttle_core import Limiter, MemoryStore, Rule

_NEVER_REACHED = 10**9
_MOST_PUT_OFF = 30
_ROUNDING = 0.001  # The limiter's times are whole milliseconds.


@dataclass(slots=True)
class _Visit:
    """A client's requests since it was last away for two periods, and so forgotten."""

    last: float
    times: list[float]
    """Those that have not been put through the window."""
    is_long: bool = False


class Peaks:
    """A client's peak is the lowest limit for this period that would never have refused it.

    Most visits are too short to need the window, so a visit is put through it only at its end.
    """

    def __init__(self, period: float) -> None:
        self.period = period
        self._rule = Rule(_NEVER_REACHED, period, name="peak", algorithm="sliding-window")
        self._limiter = Limiter(store=MemoryStore(max_keys=sys.maxsize))
        self._visits: dict[str, _Visit] = {}
        self._peaks: dict[str, int] = {}

    def count(self, client: str, now: float) -> None:
        visit = self._visits.get(client)
        if visit is None or now - visit.last > 2 * self.period + _ROUNDING:
            if visit is not None:
                self._measure(client, visit)
            self._visits[client] = _Visit(now, [now])
            return
        visit.last = now
        visit.times.append(now)
        if visit.is_long or len(visit.times) > _MOST_PUT_OFF:
            visit.is_long = True
            self._measure(client, visit)

    def summary(self) -> dict[str, float]:
        for client, visit in self._visits.items():
            self._measure(client, visit)
        return percentiles(Counter(self._peaks.values()))

    def _measure(self, client: str, visit: _Visit) -> None:
        times, visit.times, peak = visit.times, [], self._peaks.get(client, 0)
        if not visit.is_long and (
            len(times) <= peak or visit.last - times[0] < self.period - _ROUNDING
        ):
            self._peaks[client] = max(peak, len(times))
            return
        for time in times:
            remaining = self._limiter.hit(self._rule, client, now=time).remaining or 0
            self._peaks[client] = peak = max(peak, _NEVER_REACHED - remaining)


def percentiles(counts: Counter[float]) -> dict[str, float]:
    values = sorted(counts)
    up_to = list(accumulate(counts[value] for value in values))
    thousandths = {"median": 500, "p99": 990, "p999": 999, "most": 1000}
    return {
        name: values[bisect_left(up_to, share * up_to[-1] / 1000)]
        for name, share in thousandths.items()
    }
