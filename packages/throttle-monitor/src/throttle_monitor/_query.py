"""Reading what all the processes of a limiter have published."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from math import inf

from throttle_core import ConfigError, Limiter, Rule

from . import _format as stored
from ._format import Counts, Series
from ._summary import RowKey, Summary, Tally


@dataclass(frozen=True, slots=True)
class Row:
    """One client under one rule, as `top` returns it.

    Attributes:
        rule: The rule's name. None for requests that the blocklist or a block refused.
        client: The address; the key, if the rule has `show_key=True`; or else "#" and a short
            digest of the key. A shown key is the client's own text, so escape it for display.
        address: The last address that the client used. None if its calls had no request.
        requests: How many requests the rule checked, whether or not they passed.
        refused: How many of those this rule refused. A dry run refuses none.
        banned_until: When the client's ban ends, in seconds on the limiter's clock, as of the
            client's last request. None if there was no ban, if that time has passed, or if the
            operators' history has a later reset.
    """

    rule: str | None
    client: str
    address: str | None
    requests: int
    refused: int
    banned_until: float | None


def top(
    limiter: Limiter,
    *,
    since: str | float | timedelta = "5m",
    rule: str | None = None,
    refused: bool = False,
) -> list[Row]:
    """Return the clients that sent the most requests, across all workers, the heaviest first.

    The workers' limiters need `monitor="top"`. They publish every 2 s, so the latest requests are
    missing. This call blocks while it reads the store; in async code, run it in a thread.

    Args:
        limiter: A limiter with the workers' store and namespace.
        since: How far to look back, up to 24 hours: seconds, a `timedelta`, or text like "90s".
            A row may include up to a minute more, or beyond 15 minutes up to an hour more.
        rule: The name of the only rule to show.
        refused: Whether to show only the rows that have refusals.

    Returns:
        One row for each rule and client. Light clients may be missing, and no count is overstated.

    Raises:
        ConfigError: `since` or `rule` cannot be used.
        StoreError: The store did not answer.

    Examples:
        ```python
        for row in top(limiter, since="1m", refused=True):
            print(row.client, row.refused)
        ```
    """
    name, seconds, now = check_rule(rule), parse_since(since), limiter.clock()
    summaries = read_pages(limiter, choose_series(seconds), now - seconds, now)
    rows = build_rows(summaries, now - seconds, now, name, read_resets(limiter))
    return [row for row in rows if row.refused or not refused]


def check_rule(rule: str | None) -> str | None:
    """The name as it is stored."""
    if not isinstance(rule, str | None):
        raise ConfigError(f"rule= is a {type(rule).__name__}: use the name of a rule")
    return None if rule is None else stored.shorten(rule.strip(), stored.LONGEST_RULE)


def parse_since(since: str | float | timedelta) -> float:
    try:
        rates = Rule(1, period=since).rates  # So it is written like any other duration.
    except ConfigError:
        rates = None
    if not rates or rates[0][1] > stored.HOURS.kept_for:
        raise ConfigError(
            f'since={since!r}: use a duration like "90s" or "5m"; only 24 hours are kept'
        )
    return rates[0][1]


def choose_series(seconds: float) -> Series[Summary]:
    return stored.MINUTES if seconds <= stored.MINUTES.kept_for else stored.HOURS


def read_pages(
    limiter: Limiter, series: Series[Counts], start: float, now: float
) -> Iterator[tuple[int, Counts]]:
    """Each page with its period. It reads a minute ahead, where a worker's clock may be."""
    for period in range(int(start // series.seconds), int((now + 60) // series.seconds) + 1):
        index = limiter.shared(series.name_index(period)).get()
        for number in range(stored.decode_index(period, index)):
            page = limiter.shared(series.name_page(period, number)).get()
            yield period, series.decode(period, page)


def read_resets(limiter: Limiter) -> dict[RowKey, float]:
    """When an operator last reset each row, which ended any ban that was seen before."""
    return {
        stored.shorten_key(action.rule, action.client): action.time
        for action in reversed(limiter.controls.history())
        if action.kind in ("reset", "unban")
    }


def build_rows(
    summaries: Iterable[tuple[int, Summary]],
    start: float,
    now: float,
    only_rule: str | None,
    resets: dict[RowKey, float],
) -> list[Row]:
    """Add up the rows that were seen since the start, and put the heaviest first."""
    found: dict[RowKey, Tally] = {}
    for _, summary in summaries:
        for key, tally in summary.rows.items():
            if tally.seen >= start and only_rule in (None, key[0]):
                if key not in found:
                    found[key] = Tally()
                found[key].add(tally)
    rows = []
    for (rule, client), tally in found.items():
        is_banned = tally.banned_until > now and tally.seen > resets.get((rule, client), -inf)
        until, address = tally.banned_until if is_banned else None, tally.address or None
        rows.append(Row(rule or None, client, address, tally.requests, tally.refused, until))
    rows.sort(key=lambda row: (-row.requests, -row.refused, row.rule or "", row.client))
    return rows
