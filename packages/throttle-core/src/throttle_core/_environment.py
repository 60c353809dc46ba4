"""The options that an adapter or a framework package takes from environment variables."""

import re
from collections.abc import Callable, Mapping
from os import environ
from typing import Any

from ._base.errors import ConfigError, SecretUrl, bad_option, log
from ._limiter import Limiter, name_store

_OPTIONS = "store", "enabled", "namespace", "trusted_proxies", "forwarded_header"
_YES, _NO = ("true", "1", "on", "yes", "t", "y"), ("false", "0", "off", "no", "f", "n")

ON_BUILD: list[Callable[[Limiter], None]] = []
"""The open blocks of `isolated` and `disabled`, the outermost first. Each takes a new limiter."""


def read_environment(given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that the environment supplies, of those that are missing or None."""
    found = {name: _read_variable(name) for name in _OPTIONS if given.get(name) is None}
    return {name: value for name, value in found.items() if value is not None}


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
                raise ConfigError(f"the variable {_name_variable(name)}: {error}") from None
        raise
    limiter.sources.update(dict.fromkeys(found, "the environment"))
    if found.get("enabled") is False:
        log.warning("The variable THROTTLE_ENABLED switches the limiter off: nothing is limited.")
    name_store(limiter, app)
    for include in ON_BUILD:
        include(limiter)
    return limiter


def _name_variable(option: str) -> str:
    return f"THROTTLE_{option.upper()}"


def _read_variable(option: str) -> object:
    # Docker's --env-file keeps the quotes. "$ONE,$OTHER" leaves only a comma if both are unset.
    text = SecretUrl(_unquote(environ.get(_name_variable(option), "").strip()).strip())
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
