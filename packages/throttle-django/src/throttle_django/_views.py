"""Looking inside what `as_view` and `api_view` return."""

import inspect
from functools import lru_cache
from typing import Any

from throttle_core.views import PlacedLimit, limits_on


def class_of(view: object) -> Any:
    return getattr(view, "view_class", None) or getattr(view, "cls", None)


def is_of_drf(cls: object) -> bool:
    return hasattr(cls, "check_throttles")


def function_in(cls: Any) -> Any:
    """What `api_view` made this class from, whose marks it does not carry over; or else None."""
    if getattr(cls, "__qualname__", "") != "WrappedAPIView":
        return None
    handlers = (vars(cls)[name] for name in cls.http_method_names if name in vars(cls))
    return next((inspect.getclosurevars(each).nonlocals.get("func") for each in handlers), None)


def handlers_of(view: object) -> dict[str, object]:
    """For a class's view, the function that each HTTP method comes to."""
    if (cls := class_of(view)) is None:
        return {}
    names = getattr(view, "actions", None) or {name: name for name in cls.http_method_names}
    handlers = {
        method.upper(): function_in(cls) if name != "options" and function_in(cls) else handler
        for method, name in names.items()
        if (handler := getattr(cls, name, None))
    }
    return {"HEAD": handlers["GET"], **handlers} if "GET" in handlers else handlers


@lru_cache(maxsize=1024)
def limits_in_class(cls: type) -> dict[str, list[PlacedLimit]]:
    """By method, a subclass's first. This names those that `method_decorator` put there."""
    found: dict[str, list[PlacedLimit]] = {}
    for owner in reversed(cls.__mro__):
        for name, method in vars(owner).items():
            if inspect.isfunction(method) and (limits := limits_on(method, owner, name)):
                found[name] = limits + found.get(name, [])
    return found
