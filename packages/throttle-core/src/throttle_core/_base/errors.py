"""The two exceptions, the shape of a message about a bad option, and the log."""

import difflib
import logging
import re
import reprlib
from collections.abc import Callable, Iterable
from urllib.parse import unquote

log = logging.getLogger("throttle")

_PASSWORD = re.compile(r"://[^:/\s]*:(\S+)@|password=([^&\s]+)", re.IGNORECASE)
# In text that is one whole URL, a password may hold spaces. Redis has no use for a user alone.
_PASSWORD_OF_URL = re.compile(
    r"(?:://[^:/]*:|^\s*(?:redis|valkey)[\w+]*://(?=[^:]*@))(.+)@|password=([^&]+)", re.IGNORECASE
)


def make_warn_once() -> Callable[[str], None]:
    """A function that logs each warning only the first time that it is given."""
    logged: set[str] = set()

    def warn_once(message: str) -> None:
        if message not in logged:
            logged.add(message)  # First, since a log handler may use the limiter.
            log.warning("%s", message)

    return warn_once


def without_passwords(message: str, url: str) -> str:
    """Hide the password of the store's URL, and of any URL that the message quotes."""
    for match in (*_PASSWORD_OF_URL.finditer(url), *_PASSWORD.finditer(f"{url} {message}")):
        password = match[1] or match[2]
        message = message.replace(password, "***").replace(unquote(password), "***")
    return message


class SecretUrl(str):
    """A store's URL, whose `repr` hides the password."""

    __slots__ = ()

    def __repr__(self) -> str:
        return repr(without_passwords(self[:], self[:]))


class ConfigError(ValueError):
    """An option, or what a callback returned for one, cannot be used."""


class CircularLogin(ConfigError):
    """A callback of an attempt to sign in has read the very user who is signing in."""


class StoreError(Exception):
    """A store could not do what it was asked. The limiter then follows `on_store_error`.

    Attributes:
        waited: After a timeout, its length in seconds. The limiter spaces its retries by this.
        partial: Whether other keys still work, so that the limiter should go on using the store.
        unsent: Whether the call is certain to have changed nothing, as when no connection could be
            made. The limiter then sends a release of slots again later.
        full: Whether the store is up, but out of memory or connections. A client can cause that, so
            by default every rule then counts locally instead of failing open.
    """

    waited = 0.0
    partial = False
    unsent = False
    full = False

    def __init__(
        self,
        *message: object,
        waited: float = 0.0,
        partial: bool = False,
        unsent: bool = False,
        full: bool = False,
    ) -> None:
        super().__init__(*message)
        self.waited = waited
        self.partial = partial
        self.unsent = unsent
        self.full = full


def brief(value: object) -> str:
    """A repr short enough for a message, however large the value."""
    shortener = reprlib.Repr()
    shortener.maxstring = shortener.maxother = 80
    return shortener.repr(
        without_passwords(value, "") if isinstance(value, str) and len(value) < 10_000 else value
    )


def bad_option(option: str, value: object, fix: str) -> ConfigError:
    return ConfigError(f"{option}={brief(value)}: {fix}")


def suggest(word: str, known: Iterable[str]) -> str:
    """The nearest known word as a question, or else all of them."""
    words = sorted(known)
    if close := difflib.get_close_matches(word.lower(), words, n=1):
        return f"did you mean {close[0]!r}?"
    return "use one of " + ", ".join(map(repr, words))
