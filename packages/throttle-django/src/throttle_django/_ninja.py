"""django-ninja's operations: finding them, answering their refusals, and catching mistakes.

This module never imports ninja. Nothing here does anything unless the app has.
"""

import inspect
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from types import SimpleNamespace
from typing import Any, get_type_hints

from django.db import connections
from django.http import HttpRequest

from throttle_core import ConfigError
from throttle_core.serving import read_signature
from throttle_core.views import PlacedLimit, ViewLimit, is_exempt, limits_on

from ._errors import PendingRefusal, Refused, build_response
from ._internals import find_ninja_class, find_ninja_handler, find_path_view, validate_path_params
from ._request import has_passed_middleware

_APPLIED = "_throttle_applied"
_MOST_APPLIED = 32  # A limit that is built in each request must not pile up.


class ValidatedParams(Mapping[str, Any]):
    """A URL's placeholders as an operation reads them: with `id: int`, 7 and 007 are one item."""

    def __init__(self, operation: Any, request: HttpRequest, texts: Mapping[str, Any]) -> None:
        self._operation, self._request, self._texts = operation, request, texts

    def __getitem__(self, name: str) -> Any:
        return self._values.get(name, self._texts[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)

    @cached_property
    def _values(self) -> Mapping[str, Any]:
        try:
            return validate_path_params(self._operation, self._request, self._texts)
        except Exception:  # ninja will meet the same error, and answer it.
            return {}


class RefusalHandler:
    """An API's handler for `Refused`, so that its handler for `Exception` makes no 500 of one.

    Attributes:
        own: The handler that the app had registered, if any.
    """

    def __init__(self, own: Any) -> None:
        self.own = own

    @classmethod
    def register(cls, api: Any) -> None:
        api.add_exception_handler(Refused, cls(cls.find_own(api)))

    @staticmethod
    def find_own(api: Any) -> Any:
        handler = find_ninja_handler(api, Refused)
        return handler.own if isinstance(handler, RefusalHandler) else handler

    def __call__(self, request: HttpRequest, error: Refused) -> Any:
        if not has_passed_middleware(request):  # ninja's test client calls the operation directly.
            return self.own(request, error) if self.own else build_response(request, error.decision)
        # A `charge` may have stopped the operation halfway, and Django will see no exception.
        for connection in connections.all(initialized_only=True):
            if connection.settings_dict["ATOMIC_REQUESTS"] and connection.in_atomic_block:
                connection.set_rollback(True)
        return PendingRefusal(request, error)


def is_ninja_in_use() -> bool:
    return find_ninja_class("NinjaAPI") is not None


def is_async_stream(view: Callable[..., Any]) -> bool:
    """Whether the view may be one of ninja's async streams, which it calls without `await`."""
    return is_ninja_in_use() and inspect.isasyncgenfunction(view)


def resolve_annotations(wrapper: Any, view: Callable[..., Any]) -> None:
    """Give our wrapper the view's types, which ninja would look up in the wrapper's own module."""
    if not (is_ninja_in_use() and inspect.isfunction(function := inspect.unwrap(view))):
        return
    signature, parameters = read_signature(view), []
    for parameter in signature.parameters.values():
        if isinstance(parameter.annotation, str):
            holder = SimpleNamespace(__annotations__={"type": parameter.annotation})
            with suppress(Exception):  # Its name may be imported only for a type checker.
                hints = get_type_hints(holder, function.__globals__, include_extras=True)
                parameter = parameter.replace(annotation=hints["type"])
        parameters.append(parameter)
    if parameters != list(signature.parameters.values()):
        wrapper.__signature__ = signature.replace(parameters=parameters)


def list_operations(view: Callable[..., Any]) -> Sequence[Any]:
    """Return the operations that a URL pattern's view serves. Other views have none."""
    path_view = find_path_view(view)
    return () if path_view is None else path_view.operations


def find_operation(request: Any) -> Any:
    """Return the operation that serves a request, or None."""
    match = getattr(request, "resolver_match", None)
    operations = () if match is None else list_operations(match.func)
    return choose_operation(operations, request.method) if operations else None


def choose_operation(operations: Sequence[Any], method: str) -> Any:
    return next((each for each in operations if method in each.methods), None)


def find_function_run_by(view: Callable[..., Any]) -> Any:
    """`decorate_view` decorates an operation's `run`. Given that, return the app's function."""
    owner = getattr(inspect.unwrap(view, stop=inspect.ismethod), "__self__", None)
    return owner.view_func if isinstance(owner, find_ninja_class("Operation") or ()) else None


def list_limits(operation: Any) -> list[PlacedLimit]:
    """Return an operation's limits from the top, and number those that share its name."""
    limits = [*limits_on(operation.run), *limits_on(operation.view_func)]
    # A router's decorators come last, so they may not have seen those of `decorate_view`.
    taken = 0
    for placed in limits:
        placed.first = max(placed.first, taken + 1)
        taken = placed.first - 1 + placed.limit.unnamed
    return limits


def note_decorator(target: Callable[..., Any], limit: ViewLimit | None) -> None:
    """Note on a function that it was given a limit, or with None that it was made exempt."""
    if is_ninja_in_use() and inspect.isfunction(function := inspect.unwrap(target)):
        vars(function).setdefault(_APPLIED, deque(maxlen=_MOST_APPLIED)).append(limit)


def check_decorators(operations: Sequence[Any], limits: Iterable[PlacedLimit]) -> None:
    """Raise `ConfigError` if an operation's `limit` or `exempt` would have no effect.

    One that is served nowhere was applied after `@api.get` had taken the function.

    Args:
        operations: All operations of the site.
        limits: All limits that the site serves.
    """
    served: set[tuple[int, ViewLimit | None]] = {(id(each.subject), each.limit) for each in limits}
    for operation in operations:
        _refuse_limit_inside_stream(operation.view_func)
        if is_exempt(operation.view_func):
            served.add((id(inspect.unwrap(operation.view_func)), None))
    for function in (inspect.unwrap(operation.view_func) for operation in operations):
        for limit in getattr(function, _APPLIED, ()):
            if (id(function), limit) not in served:
                name = "exempt" if limit is None else "limit"
                raise ConfigError(
                    f"{function.__module__}.{function.__qualname__} is served without its @{name}, "
                    f"which was added after the route: put @{name} below @api.get, or the like"
                )


def refuse_router(target: object, fix: str) -> None:
    """Raise `ConfigError` for an API or a router, which take decorators through a method."""
    classes = find_ninja_class("NinjaAPI"), find_ninja_class("Router")
    if is_ninja_in_use() and isinstance(target, classes):
        raise ConfigError(f"a {type(target).__name__} is not a view: call its add_decorator({fix})")


def _refuse_limit_inside_stream(view: Callable[..., Any]) -> None:
    """A decorator that is an async generator calls its view only after the 200 has been sent."""
    layer = inspect.unwrap(view, stop=inspect.isasyncgenfunction)
    if inspect.isasyncgenfunction(layer) and limits_on(layer):
        raise ConfigError(
            f"{view.__module__}.{view.__qualname__} reaches its @limit only once the stream has "
            "begun: put @limit above the decorator that yields, just below @api.get"
        )
