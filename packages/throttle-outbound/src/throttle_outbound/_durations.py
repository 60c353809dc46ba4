"""Durations as callers write them."""

import math
from contextlib import suppress
from datetime import timedelta

from throttle_core import ConfigError, Rule

Duration = float | timedelta | str


def read_seconds(option: str, value: Duration) -> float:
    """Unlike a rule's duration, this one may have run out: zero and less are read as 0."""
    seconds = math.nan
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif not isinstance(value, bool):
        try:
            seconds = float(value)
        except (TypeError, ValueError):
            with suppress(ConfigError):
                seconds = Rule(1, period=value).period or math.nan
    if math.isnan(seconds):
        raise ConfigError(f'{option}={value!r}: use seconds, a timedelta, or text like "90s"')
    return max(seconds, 0.0)


def read_timeout(timeout: Duration | None) -> float:
    return math.inf if timeout is None else read_seconds("timeout", timeout)
