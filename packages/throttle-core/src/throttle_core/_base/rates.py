"""Limits, rates, durations and timeouts, as people write them."""

import math
import re
from collections.abc import MutableMapping
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

from .checks import is_int, several
from .errors import bad_option, brief

Duration = int | float | timedelta | str


class Rate(NamedTuple):
    """So many units in so many milliseconds; with a period of 0, so many at once."""

    limit: int
    period: int
    unit: str | None = None
    """The period's name, if it is one unit of the calendar and was written as such."""


MAX_SLOTS = 1000
MAX_LIMIT = 10**12
_DAY = 86_400_000
MAX_PERIOD = 366 * _DAY
_MAX_TEXT = 1000

_UNITS = {
    spelling: milliseconds
    for spellings, milliseconds in [
        ("ms msec msecs millisecond milliseconds", 1),
        ("s sec secs second seconds", 1000),
        ("m min mins minute minutes", 60_000),
        ("h hr hrs hour hours", 3_600_000),
        ("d day days", _DAY),
        ("w week weeks", 7 * _DAY),
        ("mo month months", 30 * _DAY),
        ("y year years", 365 * _DAY),
    ]
    for spelling in spellings.split()
}
_CALENDAR_UNITS = {
    _UNITS[name]: name for name in ("minute", "hour", "day", "week", "month", "year")
}
_DURATION = re.compile(r"([0-9]*\.?[0-9]+)?\s*([a-z]*)")
_RATE = re.compile(r"([0-9]+)\s*(?:/|per)\s*(.*[a-z])")
_AT_ONCE = re.compile(r"([0-9]+)\s*at[\s_-]*once")
_THOUSANDS_SEPARATOR = re.compile(r"(?<=[0-9])[,_](?=[0-9]{3}(?![0-9]))")
_RATE_SEPARATOR = re.compile(r"[;,|\n]")

_PERIOD_RANGE = "from 1 ms to 366 days"
_RATE_FORMS = 'write rates like "5/minute", "10 per 15 minutes", "2/second; 9/hour" or "3 at once"'


def parse_duration(option: str, value: object) -> int:
    """Seconds, a timedelta or text such as "15m", in milliseconds."""
    milliseconds: float | None = None
    if isinstance(value, timedelta):
        milliseconds = value / timedelta(milliseconds=1)
    elif isinstance(value, str) and len(value) <= _MAX_TEXT:
        milliseconds = _read_duration(value.strip().lower())
    elif is_int(value) or (isinstance(value, float) and not math.isnan(value)):
        milliseconds = value * 1000
    if milliseconds is None:
        raise bad_option(option, value, 'use seconds, a timedelta, or text like "90s" or "15m"')
    if not 1 <= milliseconds <= MAX_PERIOD:
        raise bad_option(option, value, f"use a duration {_PERIOD_RANGE}")
    return round(milliseconds)


def parse_rates(
    limit: object, period: int | None, least: int = 1, unit: str | None = None
) -> tuple[Rate, ...]:
    """Its rates, shortest period first and slots last. A bare number has `period` and `unit`."""
    if (units := bare_number(limit)) is not None:
        if units == least == 0:
            return (Rate(0, period or 1000, unit),)  # Nothing fits, so any period will do.
        if period is None:
            raise bad_option("limit", limit, f'add period=60, or write "{brief(units)}/minute"')
        return (Rate(_in_range(units, least, limit), period, unit),)
    texts = several(limit)
    if not all(isinstance(text, str) for text in texts):
        raise bad_option("limit", limit, f"use a whole number with a period, or {_RATE_FORMS}")
    text = ";".join(texts)
    if len(text) > _MAX_TEXT:
        raise bad_option("limit", limit, f"keep it to {_MAX_TEXT} characters")
    # A period names its counter, so of two rates with one period only the stricter can count.
    strictest: dict[int, Rate] = {}
    for part in _RATE_SEPARATOR.split(_THOUSANDS_SEPARATOR.sub("", text.lower())):
        if part := part.strip():
            rate = _read_rate(part, least, limit)
            if rate.period not in strictest or rate.limit < strictest[rate.period].limit:
                strictest[rate.period] = rate
    if not strictest:
        raise bad_option("limit", limit, _RATE_FORMS)
    return tuple(strictest[length] for length in sorted(strictest, key=lambda n: n or math.inf))


def bare_number(limit: object) -> int | None:
    """The number in a limit that names no period: 100, or "100" from an environment variable."""
    if isinstance(limit, str) and len(limit) <= _MAX_TEXT:
        digits = _THOUSANDS_SEPARATOR.sub("", limit.strip())
        return int(digits) if digits.isdecimal() else None
    return limit if is_int(limit) else None


def find_unit(period: object) -> str | None:
    """The unit of the calendar that a period names. "30 days" is no month."""
    word = period.strip().lower().removeprefix("1").strip() if isinstance(period, str) else ""
    return _CALENDAR_UNITS.get(_UNITS.get(word, 0))


def _read_duration(text: str) -> float | None:
    match = _DURATION.fullmatch(text)
    if not text or not match or (unit := _UNITS.get(match[2] or "s")) is None:
        return None
    return float(match[1] or 1) * unit


def _read_rate(text: str, least: int, limit: object) -> Rate:
    if match := _AT_ONCE.fullmatch(text):
        if not least <= (slots := int(match[1])) <= MAX_SLOTS:
            raise bad_option("limit", limit, f"use {least} to {MAX_SLOTS:,} at once")
        return Rate(slots, 0)
    match = _RATE.fullmatch(text)
    if not match or (period := _read_duration(match[2])) is None:
        raise bad_option("limit", limit, f"cannot read {brief(text)}; {_RATE_FORMS}")
    if not 1 <= period <= MAX_PERIOD:
        raise bad_option("limit", limit, f"use a period {_PERIOD_RANGE}")
    return Rate(_in_range(int(match[1]), least, limit), round(period), find_unit(match[2]))


def _in_range(units: int, least: int, limit: object) -> int:
    if not least <= units <= MAX_LIMIT:
        raise bad_option(
            "limit", limit, f"use {least} to 10^12 units (the blocklist refuses everything)"
        )
    return units


_LONGEST_TIMEOUT = 3600


def choose_timeout(argument: object, options: MutableMapping[str, Any], default: float) -> float:
    """Return a store's timeout in seconds, by the precedence that every store follows.

    The `timeout=` argument wins. Then come the URL's `?throttle_timeout=`, its `?timeout=`, and the
    default. The longer spelling is for a URL whose `?timeout=` is meant for another program.

    Args:
        argument: The store's `timeout=` argument, or None.
        options: The options in the URL's query. This takes both spellings out of them.
        default: The store's own default.

    Raises:
        ConfigError: The chosen value is not a number of seconds above 0 and up to 3,600.
    """
    given = argument, options.pop("throttle_timeout", None), options.pop("timeout", None), default
    chosen = next(each for each in given if each is not None)
    if isinstance(chosen, int | float | str) and not isinstance(chosen, bool):
        with suppress(ValueError, OverflowError):
            if 0 < float(chosen) <= _LONGEST_TIMEOUT:
                return float(chosen)
    raise bad_option(
        "timeout", chosen, f"use seconds above 0 and up to {_LONGEST_TIMEOUT:,}, like 0.25"
    )
