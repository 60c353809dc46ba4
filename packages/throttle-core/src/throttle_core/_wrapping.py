"""Putting a limiter in front of an app."""

from typing import Any, Unpack

from ._config.checks import several
from ._config.options import LimiterOptions
from ._errors import ConfigError, bad_option
from ._limiter import Limiter
from ._plugins import ask_plugins


def make_limiter(limiter: Limiter | None, options: LimiterOptions) -> Limiter:
    """For an adapter's constructor, which takes a limiter or the options for one, never both."""
    if limiter is None:
        limiter = Limiter(**options)
        if not limiter.rules and not several(limiter.options["blocklist"]):
            raise ConfigError('a limiter needs limit= (like "100/minute"), rules= or a blocklist')
        return limiter
    if not isinstance(limiter, Limiter):
        raise bad_option("limiter", limiter, 'pass a Limiter, or keywords like limit="100/minute"')
    if options:
        raise ConfigError(
            f"pass a limiter or the options for one, not both: move {', '.join(options)} "
            "into Limiter(...)"
        )
    return limiter


def wrap(app: object, limiter: Limiter | None = None, **options: Unpack[LimiterOptions]) -> Any:
    """The app behind whichever installed adapter takes it."""
    kind = f"an app of type {type(app).__name__}"
    return ask_plugins(
        "throttle_wrap_app",
        {"app": app, "limiter": make_limiter(limiter, options)},
        wanted=kind,
        fix="install throttle-wsgi for a WSGI app, or throttle-asgi for an ASGI one",
    )
