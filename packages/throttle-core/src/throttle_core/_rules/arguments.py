"""The types of a rule's arguments, and the check of each."""

import difflib
import re
from collections.abc import Callable, Iterable, Sequence
from datetime import UTC, date, datetime, tzinfo
from fractions import Fraction
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from .._base.checks import callback, choice, is_int, not_awaitable, several
from .._base.errors import bad_option
from .._base.rates import MAX_LIMIT, Duration, Rate, bare_number, parse_duration, parse_rates
from .._counting.advance import ALGORITHMS
from .._counting.fixed_window import Cycle
from .._http.request import Request
from .keys import FromKey
from .paths import NO_METHOD, PathPattern, parse_path

Limit = int | str | Sequence[str] | Callable[[Request], int | str | Sequence[str] | None] | FromKey
Path = str | re.Pattern[str]
Anchor = date | Callable[[Request], date | None] | FromKey
Bans = Duration | Sequence[Duration]
Overage = int | str | FromKey
Thresholds = str | Iterable[str]
Message = str | Callable[[Any], str]
"""Text, or a function of the `Decision`."""

_MOST_BANS = 20
_METHOD = re.compile(r"[A-Z][A-Z-]*")


def parse_fixed_rates(
    limit: Limit, given_period: object, period: int | None, unit: str | None
) -> tuple[Rate, ...] | None:
    if isinstance(limit, FromKey):
        return None
    if callable(limit):
        callback("limit", limit, "request")
        return None
    rates = parse_rates(limit, period, unit=unit)
    if period is not None and bare_number(limit) is None:
        raise bad_option("period", given_period, f"leave it out: {limit!r} names its own period")
    return rates


def parse_patterns(path: object) -> list[PathPattern]:
    patterns = [parse_path("path", each) for each in several(path)]
    if path is not None and not patterns:
        raise bad_option("path", path, "name a path, or leave it out to match all")
    by_text = {pattern.text: pattern for pattern in patterns}
    return [by_text[text] for text in sorted(by_text)]


def parse_methods(methods: object) -> tuple[str, ...]:
    names = " ".join(map(str, several(methods))).upper().replace(",", " ").split()
    sound = names and all(map(_METHOD.fullmatch, names)) and NO_METHOD.isdisjoint(names)
    if methods is not None and not sound:
        raise bad_option(
            "methods", methods, 'use "POST" or ["GET", "POST"], or leave it out for all'
        )
    return tuple(sorted(set(names)))


def choose_name(name: object, methods: Sequence[str], paths: Sequence[str]) -> str:
    if name is None:
        # A verbose regex has line breaks, which a header or a log line must not.
        return " ".join(f"{','.join(methods)} {','.join(paths)}".split()) or "all"
    if not isinstance(name, str) or not name.strip() or not name.strip().isprintable():
        raise bad_option("name", name, 'use one line of text, like "login"')
    return name.strip()


def check_cost_option(
    cost: int | Callable[[Request], int], rates: Sequence[Rate] | None, burst: int | None
) -> int | Callable[[Request], int]:
    if callable(cost):
        return callback("cost", cost, "request")
    if not is_int(cost) or cost < 0:
        raise bad_option("cost", cost, "use a whole number, 0 or more, or a function")
    if burst and cost > burst:
        raise bad_option("cost", cost, f"no request could pass; use at most the burst, {burst}")
    limits = [rate.limit for rate in rates or () if not (burst and rate.period)]
    if limits and cost > (least := min(limits)):
        raise bad_option("cost", cost, f"no request could pass; use at most the limit, {least}")
    return cost


def parse_bans(ban: object) -> tuple[int, ...]:
    if not isinstance(ban, list | tuple):
        return () if ban is None else (parse_duration("ban", ban),)
    if not 1 <= len(ban) <= _MOST_BANS:
        raise bad_option("ban", ban, f'use 1 to {_MOST_BANS} durations, like ["1m", "10m", "1d"]')
    return tuple(parse_duration("ban", each) for each in ban)


def check_message(message: Message | None) -> Message | None:
    if callable(message):
        return callback("message", message, "decision")
    if message is not None and not (isinstance(message, str) and message.strip()):
        fix = "use text, or a function of the decision that returns text, such as a translation"
        raise bad_option("message", message, fix)
    return message and message.strip()


_OTHER_NAMES = {"sliding-window-counter": "sliding-window", "moving-window": "sliding-log"}
_LONGEST_ZONE_NAME = 100


def algorithm_option(given: object) -> str:
    spelt = "-".join(given.replace("_", " ").split()) if isinstance(given, str) else given
    name = choice("algorithm", spelt, [*ALGORITHMS, *_OTHER_NAMES])
    return _OTHER_NAMES.get(name, name)


def choose_algorithm(
    given: object, burst: object, max_delay: object, timezone: object, anchor: object
) -> str | None:
    """The one that a rule names or implies. None leaves it to the limiter."""
    name = None if given is None else algorithm_option(given)
    for option, value, owner in (
        ("burst", burst, "token-bucket"),
        ("max_delay", max_delay, "token-bucket"),
        ("timezone", timezone, "calendar"),
        ("anchor", anchor, "calendar"),
    ):
        if value is not None:
            if name not in (None, owner):
                fix = f'it belongs to algorithm="{owner}", and this rule has "{name}": drop one'
                raise bad_option(option, value, fix)
            name = owner
    return name


def check_burst(burst: object) -> int | None:
    if burst is None or (is_int(burst) and 1 <= burst <= MAX_LIMIT):
        return burst
    raise bad_option("burst", burst, "use a whole number from 1 to 10^12")


def timezone_option(given: object) -> tzinfo:
    if isinstance(given, tzinfo):
        return given
    if not isinstance(given, str) or len(name := given.strip()) > _LONGEST_ZONE_NAME:
        raise bad_option("timezone", given, 'use a name like "Europe/Paris", or a tzinfo')
    if name.upper() == "UTC":
        return UTC  # Which needs no database of zones.
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError):
        known = {each.lower(): each for each in available_timezones()}
    if (spelt := name.lower().replace(" ", "_")) in known:
        return ZoneInfo(known[spelt])
    if not known:
        raise bad_option("timezone", given, "this system has no time zones: install tzdata")
    in_a_region = [each for each in sorted(known) if each.endswith(f"/{spelt}")]
    close = in_a_region or difflib.get_close_matches(spelt, known, n=1)
    fix = f"did you mean {known[close[0]]!r}?" if close else 'use a name like "Europe/Paris"'
    raise bad_option("timezone", given, f"there is no such zone; {fix}")


def check_anchor_option(anchor: Anchor | None) -> Anchor | None:
    if callable(anchor):
        return callback("anchor", anchor, "request")
    return anchor if isinstance(anchor, FromKey | None) else check_anchor("anchor", anchor)


def check_anchor(source: str, anchor: object) -> date:
    if not isinstance(anchor, date) or not date.min.year < anchor.year < date.max.year:
        not_awaitable(source, anchor)
        fix = 'use a date or a datetime, like date(2026, 1, 31) or date.fromisoformat("2026-01-31")'
        raise bad_option(source, anchor, fix)
    return anchor


def find_cycle(anchor: date | None, rules_zone: tzinfo | None, limiters_zone: tzinfo) -> Cycle:
    """The rule's time zone wins. Otherwise an aware datetime brings its own."""
    if anchor is None:
        return Cycle(rules_zone or limiters_zone)
    if not isinstance(anchor, datetime):
        anchor = datetime(anchor.year, anchor.month, anchor.day)
    zone = rules_zone or anchor.tzinfo or limiters_zone
    if anchor.tzinfo is not None and rules_zone is not None:
        anchor = anchor.astimezone(rules_zone)
    whole_milliseconds = anchor.microsecond // 1000 * 1000
    return Cycle(zone, anchor.replace(microsecond=whole_milliseconds, tzinfo=None, fold=0))


def check_options_fit(rates: Sequence[Rate], lease: object, **of_a_rate: object) -> None:
    """An option with no rate of its kind would do nothing."""
    if lease is not None and all(rate.period for rate in rates):
        raise bad_option(
            "lease",
            lease,
            'it is for a rate like "3 at once" (a concurrency limit): add one, or drop it',
        )
    for option, value in of_a_rate.items():
        if value is not None and not any(rate.period for rate in rates):
            raise bad_option(option, value, 'it is for a rate like "5/second": add one, or drop it')


_PERCENTAGE = re.compile(r"\s*([0-9]{1,6}(?:\.[0-9]{1,6})?)\s*%\s*")
_HIGHEST_THRESHOLD = 10_000
_MOST_THRESHOLDS = 20


def parse_overage(source: str, overage: object) -> int | Fraction:
    """A number of units as an int, or a percentage as a `Fraction`."""
    if (percent := _read_percentage(overage)) is not None:
        return percent
    units = 0 if overage is None else bare_number(overage)
    if units is None or not 0 <= units <= MAX_LIMIT:
        not_awaitable(source, overage)
        fix = 'use 0 to 10^12 units, a percentage like "20%", or a from_key() that returns either'
        raise bad_option(source, overage, fix)
    return units


def count_overage(overage: int | Fraction, included: int) -> int:
    """The units that may be used beyond `included`."""
    units = overage if isinstance(overage, int) else included * overage // 100
    return min(units, MAX_LIMIT - included)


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


def _read_percentage(text: object) -> Fraction | None:
    match = _PERCENTAGE.fullmatch(text) if isinstance(text, str) else None
    return Fraction(match[1]) if match else None
