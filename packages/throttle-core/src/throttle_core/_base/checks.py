"""Checks that many options share, at set-up and on what callbacks return."""

import inspect
import sys
from collections.abc import Callable, Collection, Iterable, Mapping
from ipaddress import IPv4Network, IPv6Network
from typing import Any, Literal, TypeGuard, TypeVar, get_args

from .errors import ConfigError, bad_option, brief, suggest

StoreErrorPolicy = Literal["allow", "local", "deny"]
POLICIES_BY_STRICTNESS: tuple[StoreErrorPolicy, ...] = get_args(StoreErrorPolicy)

_SINGLE_THOUGH_ITERABLE = (str, bytes, Mapping, IPv4Network, IPv6Network)

_Word = TypeVar("_Word", bound=str)
_Callback = TypeVar("_Callback", bound=Callable[..., object])


def is_int(value: object) -> TypeGuard[int]:
    return isinstance(value, int) and not isinstance(value, bool)


def several(value: object) -> list[Any]:
    """An option that takes none, one or several, as a list."""
    if value is None:
        return []
    if isinstance(value, Iterable) and not isinstance(value, _SINGLE_THOUGH_ITERABLE):
        return list(value)
    return [value]


def flag(option: str, value: object) -> bool:
    # Truthiness would turn "false" from an environment variable into True.
    if not isinstance(value, bool):
        raise bad_option(option, value, "use True or False")
    return value


def choice(option: str, value: object, allowed: Collection[_Word]) -> _Word:
    for word in allowed:
        if isinstance(value, str) and value.strip().lower() == word:
            return word
    raise bad_option(option, value, suggest(str(value), allowed))


def check_store_error_policy(value: object) -> StoreErrorPolicy | None:
    return None if value is None else choice("on_store_error", value, POLICIES_BY_STRICTNESS)


def no_unknown_options(given: Mapping[str, object], known: Collection[str]) -> None:
    for option in given:
        if option not in known:
            # The value stays out of the message: it may be a URL with a password.
            raise ConfigError(f"there is no option {option!r}; {suggest(option, known)}")


def callback(option: str, value: _Callback, *parameters: str) -> _Callback:
    """A plain function that can be called with these parameters."""
    shape = f"({', '.join(parameters)})"
    if not callable(value):
        raise bad_option(option, value, f"use a function that takes {shape}")
    if inspect.iscoroutinefunction(value) or inspect.iscoroutinefunction(type(value).__call__):
        raise bad_option(option, value, "use a plain def, not async def: nothing awaits it")
    try:
        read_signature(value).bind(*parameters)
    except TypeError:
        raise bad_option(option, value, f"the function must take {shape}") from None
    except ValueError:
        pass  # Built-in functions such as time.time publish no signature.
    return value


def optional_callback(option: str, value: _Callback | None, *parameters: str) -> _Callback | None:
    return None if value is None else callback(option, value, *parameters)


def not_awaitable(source: str, result: object) -> None:
    """Refuse what `lambda r: some_async_function(r)` returns: it is truthy, and never ran."""
    # A proxy such as Flask's current_user has every special method, and claims another class.
    if inspect.isawaitable(result) and result.__class__ is type(result):
        if inspect.iscoroutine(result):
            result.close()
        raise ConfigError(
            f"{source} returned {brief(result)}: nothing awaits a coroutine, so return a value"
        )


def truth(result: object, option: str, rule: str | None = None) -> bool:
    if result is True or result is False:
        return result
    not_awaitable(f"rule {rule!r}: {option}" if rule else option, result)
    return bool(result)


_FORWARDREF = 3  # The value of `annotationlib.Format.FORWARDREF`, which older Pythons lack.
_OPTIONS: dict[str, Any] = {"annotation_format": _FORWARDREF} if sys.version_info >= (3, 14) else {}


def read_signature(
    function: Callable[..., Any], *, follow_wrapped: bool = True
) -> inspect.Signature:
    """Return `inspect.signature(function)`, whatever names its annotations use.

    From Python 3.14, `inspect.signature` evaluates annotations, and raises `NameError` for a name
    that is imported only under `TYPE_CHECKING`. Here such a name becomes a `ForwardRef`.

    Raises:
        ValueError: The function is compiled, and publishes no signature.
    """
    return inspect.signature(function, follow_wrapped=follow_wrapped, **_OPTIONS)
