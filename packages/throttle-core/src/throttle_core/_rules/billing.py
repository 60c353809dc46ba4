"""The options of a rule that is billed: `overage` and `notify_at`."""

import re
from collections.abc import Iterable, Sequence
from fractions import Fraction

from .._base.checks import not_awaitable, several
from .._base.errors import ConfigError, bad_option
from .._base.rates import MAX_LIMIT, Rate, bare_number
from .keys import FromKey

Overage = int | str | FromKey
Thresholds = str | Iterable[str]

_PERCENTAGE = re.compile(r"\s*([0-9]{1,6}(?:\.[0-9]{1,6})?)\s*%\s*")
_HIGHEST_THRESHOLD = 10_000
_MOST_THRESHOLDS = 20


def count_overage(source: str, overage: object, included: int) -> int:
    """The units that may be used beyond `included`."""
    if (units := 0 if overage is None else bare_number(overage)) is None:
        share = _read_percentage(overage)
        units = -1 if share is None else included * share // 100
    if not 0 <= units <= MAX_LIMIT:
        not_awaitable(source, overage)
        fix = 'use 0 to 10^12 units, a percentage like "20%", or a from_key() that returns either'
        raise bad_option(source, overage, fix)
    return min(units, MAX_LIMIT - included)


def check_overage_option(overage: Overage | None) -> Overage | None:
    if not isinstance(overage, FromKey):
        count_overage("overage", overage, 0)
    return overage


def parse_thresholds(notify_at: object) -> tuple[int, ...]:
    """The percentages, in rising order."""
    given = notify_at.split(",") if isinstance(notify_at, str) else several(notify_at)
    shares = {_read_percentage(each) or 0 for each in given if str(each).strip()}
    if any(share % 1 or not 1 <= share <= _HIGHEST_THRESHOLD for share in shares):
        fix = f'use whole percentages from 1% to {_HIGHEST_THRESHOLD:,}%, like ["80%", "100%"]'
        raise bad_option("notify_at", notify_at, fix)
    if len(shares) > _MOST_THRESHOLDS:
        raise bad_option("notify_at", notify_at, f"use at most {_MOST_THRESHOLDS} percentages")
    return tuple(sorted(map(int, shares)))


def check_billable(rule: str, algorithm: str | None, rates: Sequence[Rate]) -> None:
    """A bill is for one plan over one period of the calendar."""
    needs = f"rule {rule!r}: overage= and notify_at= need"
    if algorithm != "calendar":
        raise ConfigError(f'{needs} a calendar rule: give it algorithm="calendar" or an anchor=')
    if len(rates) > 1 or not all(rate.unit or (rate.period and not rate.limit) for rate in rates):
        raise ConfigError(
            f'{needs} a single rate like "1000/month": put any other in a rule of its own'
        )


def _read_percentage(text: object) -> Fraction | None:
    match = _PERCENTAGE.fullmatch(text) if isinstance(text, str) else None
    return Fraction(match[1]) if match else None
