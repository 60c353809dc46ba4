"""The geometry of the overview's chart. Lengths are percentages, so that it fits any screen."""

from collections.abc import Mapping
from math import floor, log10
from typing import NamedTuple

from throttle_monitor import Totals

_MOST_LABELS = 5
_LABEL_STEPS = (300, 900, 1800, 3600, 21600)
_LEAST_HEIGHT = 0.8  # So that one refusal among thousands of requests can be seen.


class Bar(NamedTuple):
    time: int
    totals: Totals
    x: float
    allowed: float
    would_refuse: float
    refused: float


class Chart(NamedTuple):
    bars: list[Bar]
    width: float
    """Of the room that each bar has."""
    top: int
    """The number of requests at the top edge. It is even, so that the middle has a whole one."""
    labels: list[Bar]


def draw_chart(series: Mapping[int, Totals]) -> Chart:
    top = _round_up(max(each.allowed + each.refused for each in series.values()))
    width = 100 / len(series)

    def scale(count: int) -> float:
        return max(100 * count / top, _LEAST_HEIGHT) if count else 0

    bars = [
        Bar(time, t, n * width, *map(scale, (t.allowed, min(t.would_refuse, t.allowed), t.refused)))
        for n, (time, t) in enumerate(series.items())
    ]
    span = bars[-1].time - bars[0].time
    step = next((each for each in _LABEL_STEPS if span / each < _MOST_LABELS), _LABEL_STEPS[-1])
    labels = [bar for bar in bars if bar.time % step == 0 and 3 < bar.x + width / 2 < 97]
    return Chart(bars, width, top, labels)


def _round_up(most: int) -> int:
    unit: int = 10 ** max(floor(log10(max(most, 1))) - 1, 0)
    return next(n * unit for n in (10, 12, 16, 20, 30, 40, 50, 60, 80, 100) if n * unit >= most)
