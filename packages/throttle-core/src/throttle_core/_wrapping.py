"""Putting a limiter in front of an app."""

from typing import TYPE_CHECKING, Any, Unpack

from ._base.checks import several
from ._base.errors import ConfigError, bad_option
from ._environment import build_limiter
from ._limiter import Limiter
from ._options import LimiterOptions
from ._plugins import ask_plugins


def make_limiter(limiter: Limiter | None, options: LimiterOptions, app: object = None) -> Limiter:
    """Return `limiter`, or else make one from `options`. This is for an adapter's constructor.

    Variables such as `THROTTLE_STORE` supply what `options` leave out.
    Pass the `app` too. It helps the default store to tell the limiter from others in the server.

    Raises:
        ConfigError: Both were given, an option cannot be used, or the options would limit nothing.
    """
    if limiter is None:
        limiter = build_limiter(options, app)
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
    """Put a limiter in front of a WSGI or ASGI app, by whichever installed adapter takes it.

    Args:
        app: The app.
        limiter: A limiter to use, instead of options.
        **options: Those of `Limiter`, such as `limit="100/minute"`.

    Returns:
        The middleware, to serve instead of the app. Its `limiter` attribute is the limiter.

    Raises:
        ConfigError: An option cannot be used, or no installed adapter takes this app.
    """
    kind = f"an app of type {type(app).__name__}"
    return ask_plugins(
        "throttle_wrap_app",
        {"app": app, "limiter": make_limiter(limiter, options, app)},
        wanted=kind,
        fix="install throttle from its clone or git URL, which brings the WSGI and ASGI adapters",
    )


class LimiterHolder:
    """The base of a middleware or a `Throttle`, which keeps its limiter as `limiter`.

    Setting `enabled` on it switches the limiter. Setting any other option is an `AttributeError`,
    since nothing would read it.
    """

    limiter: Limiter

    @property
    def enabled(self) -> bool:
        """Whether the limiter is on. While False, everything passes and nothing is counted."""
        return self.limiter.enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        self.limiter.enabled = value

    if not TYPE_CHECKING:  # Or a type checker would allow any attribute to be set.

        def __setattr__(self, name: str, value: object) -> None:
            if name != "enabled" and name in (*LimiterOptions.__annotations__, "per_view"):
                fix = "set .limiter.clock" if name == "clock" else f"pass {name}= when you make it"
                raise AttributeError(f"{type(self).__name__}.{name} would have no effect: {fix}")
            super().__setattr__(name, value)
