"""All that a dashboard shows of a limiter's traffic, in one call."""

from dataclasses import dataclass
from datetime import timedelta

from throttle_core import Limiter

from . import _format as stored
from ._figures import DEGRADED, KINDS
from ._query import Row, build_rows, check_rule, choose_series, parse_since, read_pages, read_resets
from ._summary import Summary

_MOST_BY_THE_MINUTE = 2 * 3600
_LONG_STEP = 900


@dataclass(frozen=True, slots=True)
class Totals:
    """What became of the requests of some period, under one rule or under all.

    Requests that no rule checked, such as safelisted ones, are left out.

    Attributes:
        allowed: The requests that passed. For one rule, those that it checked and did not refuse.
        refused: The requests that were refused or blocked. For one rule, those that it refused.
        would_refuse: How many of all these a dry run would have refused.
        degraded: How many of all these were decided while the store was down.
    """

    allowed: int = 0
    refused: int = 0
    would_refuse: int = 0
    degraded: int = 0


@dataclass(frozen=True, slots=True)
class Activity:
    """A limiter's traffic across all workers, as `activity` returns it.

    Times are in seconds on the limiter's clock.

    Attributes:
        step: The seconds that each point of the series covers: 60, or beyond two hours 900.
        series: The totals of each point by its start, the oldest first. No point is left out, and
            the last is still filling.
        outages: The starts of the points in which the store was down for any rule.
        total: The totals of the whole series.
        rules: The totals of each rule that had requests. Those under None were blocked.
        clients: The heaviest and the most refused clients, as `top` returns them.
        clients_since: When the counts of `clients` begin: at a whole minute, or a whole hour.
        banned: The clients of the last 24 hours that are banned now, the longest ban first.
    """

    step: int
    series: dict[int, Totals]
    outages: list[int]
    total: Totals
    rules: dict[str | None, Totals]
    clients: list[Row]
    clients_since: int
    banned: list[Row]


def activity(
    limiter: Limiter, *, since: str | float | timedelta = "1h", rule: str | None = None
) -> Activity:
    """Return the allowed and refused requests over time, with the top clients and the banned ones.

    The workers' limiters need `monitor="top"`. They publish every 2 s, and an outage shows once it
    has ended. This call blocks while it reads the store; in async code, run it in a thread.

    Args:
        limiter: A limiter with the workers' store and namespace.
        since: How far to look back, up to 24 hours: seconds, a `timedelta`, or text like "15m".
        rule: The name of the only rule to show.

    Raises:
        ConfigError: `since` or `rule` cannot be used.
        StoreError: The store did not answer.

    Examples:
        ```python
        for start, totals in activity(limiter, since="24h").series.items():
            print(start, totals.allowed, totals.refused)
        ```
    """
    name, seconds, now = check_rule(rule), parse_since(since), limiter.clock()
    step = 60 if seconds <= _MOST_BY_THE_MINUTE else _LONG_STEP
    starts = range(int((now - seconds) // step) * step, int(now) + 1, step)
    points, outages, rules = _add_up(limiter, starts, name)

    day_ago, resets = now - stored.HOURS.kept_for, read_resets(limiter)
    day = list(read_pages(limiter, stored.HOURS, day_ago, now))
    series = choose_series(seconds)
    recent = day if series is stored.HOURS else read_pages(limiter, series, now - seconds, now)
    banned = build_rows(_keep_ever_banned(day, now), day_ago, now, name, resets)
    return Activity(
        step,
        {start: _build_totals(figures) for start, figures in points.items()},
        outages,
        _build_totals([sum(kind) for kind in zip(*points.values(), strict=True)]),
        {each or None: _build_totals(rules[each]) for each in sorted(rules) if any(rules[each])},
        build_rows(recent, now - seconds, now, name, resets),
        int((now - seconds) // series.seconds) * series.seconds,
        sorted((row for row in banned if row.banned_until), key=lambda r: -(r.banned_until or 0)),
    )


def _add_up(
    limiter: Limiter, starts: range, only_rule: str | None
) -> tuple[dict[int, list[int]], list[int], dict[str, list[int]]]:
    """The figures of each point, the points with an outage, and the figures of each rule."""
    points = {start: [0] * len(KINDS) for start in starts}
    outages: set[int] = set()
    rules: dict[str, list[int]] = {}
    for hour, page in read_pages(limiter, stored.TOTALS, starts[0], starts[-1]):
        first = max(starts[0], hour * 3600)
        last = min(starts[-1] + starts.step, (hour + 1) * 3600)
        for rule, figures in page.rules.items():
            if rule is not None and only_rule in (None, rule):
                _add_span(rules.setdefault(rule, [0] * len(KINDS)), figures, first, last)
        for start in range(first, last, starts.step):
            end, of_all = start + starts.step, [0] * len(KINDS)
            _add_span(points[start], page.rules.get(only_rule, []), start, end)
            _add_span(of_all, page.rules.get(None, []), start, end)
            if of_all[DEGRADED]:
                outages.add(start)
    return points, sorted(outages), rules


def _add_span(sums: list[int], figures: list[int], start: int, end: int) -> None:
    """Add an hour's figures between two times in that hour."""
    at, length = start % 3600 // 60 * len(KINDS), (end - start) // 60 * len(KINDS)
    for kind in KINDS:
        sums[kind] += sum(figures[at + kind : at + length : len(KINDS)])


def _build_totals(figures: list[int]) -> Totals:
    requests, refused, would_refuse, degraded = figures
    # A request that passed the site's rules may be refused by a view in the next minute.
    return Totals(max(requests - refused, 0), refused, would_refuse, degraded)


def _keep_ever_banned(day: list[tuple[int, Summary]], now: float) -> list[tuple[int, Summary]]:
    """Only the rows that some page shows as banned. Another page may know better."""
    keys = {key for _, page in day for key, row in page.rows.items() if row.banned_until > now}
    return [
        (hour, Summary({key: page.rows[key] for key in keys & page.rows.keys()}))
        for hour, page in day
    ]
