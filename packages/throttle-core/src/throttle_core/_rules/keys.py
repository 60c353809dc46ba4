"""Ready-made functions for `key=`, the check on that option, and options that follow the key."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from .._base.checks import callback, optional_callback
from .._base.errors import ConfigError, bad_option, suggest
from .._http.identity import EVERYONE, KeyPart
from .._http.request import Request, header_name

KeyFunction = Callable[[Request], KeyPart | tuple[KeyPart | None, ...] | None]

_BEARER = re.compile(r"\s*bearer\s+([^\s,]+)", re.IGNORECASE)


def header(name: str) -> KeyFunction:
    """Return a key function that counts by a request header, as in `key=header("X-API-Key")`.

    It takes only the first comma-separated value, so that a client cannot get a new counter by
    adding a second line of junk.
    """
    lower = header_name("header", name)

    def first_value(request: Request) -> str:
        return request.headers.get(lower, "").partition(",")[0].strip()

    first_value.__name__ = first_value.__qualname__ = f"header({name.strip()!r})"
    return first_value


def bearer() -> KeyFunction:
    """Return a key function that counts by the token in `Authorization: Bearer ...`."""

    def token(request: Request) -> str | None:
        found = _BEARER.match(request.headers.get("authorization", ""))
        return found[1] if found else None

    token.__name__ = token.__qualname__ = "bearer()"
    return token


def param(name: str) -> KeyFunction:
    """Return a key function that counts by a placeholder in the rule's path or the view's route.

    Examples:
        `Rule("10/minute", path="/items/{id}", key=param("id"))`
    """
    if not isinstance(name, str) or not name.strip().isidentifier():
        raise bad_option("param", name, 'use the name of a placeholder, like "id" for /items/{id}')
    return Param(name.strip())


def everyone(request: Request) -> str:
    """Put all clients on one counter, as in `key=everyone`."""
    return EVERYONE


@dataclass(frozen=True)
class FromKey:
    """What `from_key` returns. A rule's `limit`, `anchor` or `overage` may be one.

    Attributes:
        function: The function of the key.
    """

    function: Callable[[Any], Any]

    def __repr__(self) -> str:
        return f"from_key({getattr(self.function, '__name__', 'a function')})"


def from_key(function: Callable[[Any], Any]) -> FromKey:
    """Compute a rule's `limit`, `anchor` or `overage` from its key instead of from the request.

    `hit`, `peek`, `reset` and the command then work with a bare key.

    Args:
        function: It is given the key as text, or as a tuple of text, at every check of the rule.

    Examples:
        `Rule(from_key(lambda org: plans[org].rates), key=find_org, name="plan")`
    """
    return FromKey(callback("from_key", function, "key"))


def is_computed(option: object) -> bool:
    return callable(option) or isinstance(option, FromKey)


class Param:
    def __init__(self, name: str, is_optional: bool = False) -> None:
        self.name = name
        self._is_optional = is_optional
        self.__name__ = f"param({name!r})"

    def __call__(self, request: Request) -> str | None:
        if self.name not in request.params and not self._is_optional:
            raise self.missing_from(list(request.params))
        value = request.params.get(self.name)
        return None if value is None else str(value)

    def missing_from(self, placeholders: list[str]) -> ConfigError:
        """Skipping the rule would leave a misspelt name unlimited for good."""
        fix = suggest(self.name, placeholders) if placeholders else f"add {{{self.name}}} to it"
        return ConfigError(f"key={self.__name__}: the path has no such placeholder; {fix}")


class KeyWithFallback:
    """A view's key. Where it yields nothing, the limiter's own stands in."""

    def __init__(self, key: KeyFunction) -> None:
        self.key = key
        self.__name__ = getattr(key, "__name__", "a function")

    def __call__(self, request: Request) -> Any:
        return self.key(request)


class BareKey:
    """The key of a rule that only code charges. `tidy` makes one key of all its spellings."""

    def __init__(self, name: str, tidy: Callable[..., object]) -> None:
        self.__name__, self.tidy = name, tidy

    def __call__(self, request: Request) -> None:
        return None


def is_ready_made(key: object) -> bool:
    key = key.key if isinstance(key, KeyWithFallback) else key
    return callable(key) and getattr(key, "__module__", None) == __name__


def key_option(key: KeyFunction | None) -> KeyFunction | None:
    if isinstance(key, str) or key in cast(list[object], [header, bearer, param]):
        raise bad_option(
            "key", key, 'use a function that takes (request), like header("X-API-Key") or bearer()'
        )
    return optional_callback("key", key, "request")
