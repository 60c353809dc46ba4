"""An app's limiter: made from options and environment variables, and put in front of the app."""

import re
from collections.abc import Callable, Mapping
from os import environ
from typing import TYPE_CHECKING, Any, Unpack

from ._base.checks import several
from ._base.errors import ConfigError, SecretUrl, bad_option, log
from ._limiter import Limiter, name_store
from ._options import LimiterOptions
from ._plugins import ask_plugins

OPTION_VARIABLES = {
    option: f"THROTTLE_{option.upper()}"
    for option in ("store", "enabled", "namespace", "trusted_proxies", "forwarded_header")
}
"""The options that the environment can supply, each with the name of its variable."""
_YES, _NO = ("true", "1", "on", "yes", "t", "y"), ("false", "0", "off", "no", "f", "n")

ON_BUILD: list[Callable[[Limiter], None]] = []
"""The open blocks of `isolated` and `disabled`, the outermost first. Each takes a new limiter."""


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


def build_limiter(
    given: Mapping[str, Any], app: object, resolve_store: Callable[[Any], object] = lambda url: url
) -> Limiter:
    """Make an app's limiter from these options, and from the environment where they are silent."""

    def build(options: Mapping[str, Any]) -> Limiter:
        resolved: dict[str, Any] = {**options, "store": resolve_store(options.get("store"))}
        return Limiter(**resolved)

    found = read_environment(given)
    try:
        limiter = build({**given, **found})
    except ConfigError:
        for name, value in found.items():  # The one that fails alone is the one to name.
            try:
                build({"store": "memory://", name: value})
            except ConfigError as error:
                raise ConfigError(f"the variable {OPTION_VARIABLES[name]}: {error}") from None
        raise
    limiter.sources.update(dict.fromkeys(found, "the environment"))
    if found.get("enabled") is False:
        log.warning("The variable THROTTLE_ENABLED switches the limiter off: nothing is limited.")
    name_store(limiter, app)
    for include in ON_BUILD:
        include(limiter)
    return limiter


def read_environment(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that the environment supplies, of those that are missing or None."""
    found = {name: _read_variable(name) for name in OPTION_VARIABLES if given.get(name) is None}
    return {name: value for name, value in found.items() if value is not None}


def _read_variable(option: str) -> object:
    # Docker's --env-file keeps the quotes. "$ONE,$OTHER" leaves only a comma if both are unset.
    text = SecretUrl(_unquote(environ.get(OPTION_VARIABLES[option], "").strip()).strip())
    if not text.strip(", "):
        return None
    if option == "enabled":
        if text.lower() not in _YES + _NO:
            raise bad_option("the variable THROTTLE_ENABLED", str(text), "use true or false")
        return text.lower() in _YES
    if option == "trusted_proxies" and re.fullmatch("[0-9]{1,9}", text):
        return int(text)
    return text if option == "store" else str(text)


def _unquote(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] in "'\"" else text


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
