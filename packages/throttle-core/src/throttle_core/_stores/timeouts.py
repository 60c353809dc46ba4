"""A store's timeout, which an argument or the store's URL may give."""

from collections.abc import MutableMapping
from contextlib import suppress
from typing import Any

from .._errors import bad_option

_LONGEST = 3600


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
            if 0 < float(chosen) <= _LONGEST:
                return float(chosen)
    raise bad_option("timeout", chosen, f"use seconds above 0 and up to {_LONGEST:,}, like 0.25")
