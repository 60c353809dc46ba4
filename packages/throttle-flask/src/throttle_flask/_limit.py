"""What view modules import. None of it needs the app or the extension object."""

import inspect
import sys
from collections.abc import Callable, Sequence
from functools import partial, wraps
from typing import Any, TypeVar, Unpack
from weakref import WeakKeyDictionary

from flask import Blueprint, Flask, current_app, has_request_context

from throttle_core import ConfigError, Decision, Limiter
from throttle_core.views import (
    Asked,
    LimitOptions,
    PlacedLimit,
    Rates,
    Rules,
    ViewLimit,
    decorate,
    decorate_class,
    limits_on,
    mark_exempt,
)

from ._blueprints import add_limit
from ._refusal import raise_if_refused
from ._visit import current_visit, site_of

_Target = TypeVar("_Target", bound=Callable[..., Any] | Blueprint)
_ON_METHODS = WeakKeyDictionary[type, dict[str, dict[ViewLimit, PlacedLimit]]]()


def limit(*rates_or_rules: Rates, **options: Unpack[LimitOptions]) -> Callable[[_Target], _Target]:
    """A limit on a view, a method, a view class, or each route of a blueprint."""
    return partial(_put_on, ViewLimit(rates_or_rules, options))


def exempt(target: _Target) -> _Target:
    """Free a view or a blueprint from `limit=`, `rules=` and `per_view=`."""
    _refuse_the_app(target, "exempt")
    return mark_exempt(target)


def charge(rule: Rules, key: Asked = None, *, cost: int | None = None) -> Decision:
    """`hit`, as part of this request. It raises `Refused`."""
    visit = current_visit()
    return raise_if_refused(visit.charge(visit.request, rule, key, cost))


def get_limiter() -> Limiter:
    return site_of(current_app).limiter


def get_decision() -> Decision:
    """This request's. `settle` reaches a view's limit through it by `rule=`."""
    return current_visit().decision


def _put_on(limit: ViewLimit, target: Any) -> Any:
    _refuse_the_app(target, "limit")
    if isinstance(target, Blueprint):
        caller = sys._getframe(1)
        add_limit(target, limit, (caller.f_code, caller.f_lineno), site_of)
    elif isinstance(target, type):
        decorate_class(target, limit, partial(_put_on, limit))
    elif has_request_context() and inspect.ismethod(
        method := inspect.unwrap(target, stop=inspect.ismethod)
    ):
        return wraps(target)(_checking(target, [_place_on_method(limit, method)]))
    else:
        cls = getattr(target, "view_class", None)
        limits_on(target, owner=cls)
        placed = PlacedLimit.on(cls or inspect.unwrap(target), limit)
        if not cls and placed.name.endswith("View.as_view.<locals>.view"):
            placed.subject = None  # One of a class's `decorators`, which are not told the class.
        return decorate(target, placed, _checking)
    return target


def _place_on_method(limit: ViewLimit, method: Any) -> PlacedLimit:
    """The `method_decorators` of Flask-RESTful and Flask-RESTX are applied for each request."""
    cls = type(method.__self__)
    earlier = _ON_METHODS.setdefault(cls, {}).setdefault(method.__name__, {})
    if limit not in earlier:
        name = f"{cls.__module__}.{cls.__qualname__}.{method.__name__}"
        taken = sum(each.limit.unnamed for each in (*limits_on(method), *earlier.values()))
        earlier.setdefault(limit, PlacedLimit(limit, name, method.__func__, taken + 1))
    return earlier[limit]


def _checking(view: Callable[..., Any], limits: Sequence[PlacedLimit]) -> Callable[..., Any]:
    def check() -> None:
        visit = current_visit()
        raise_if_refused(visit.check(visit.request, limits))

    def limited(*args: Any, **kwargs: Any) -> Any:
        check()
        return view(*args, **kwargs)

    async def limited_async(*args: Any, **kwargs: Any) -> Any:
        check()  # Flask gives each request a loop of its own, so this holds up no other.
        return await view(*args, **kwargs)

    return limited_async if inspect.iscoroutinefunction(view) else limited


def _refuse_the_app(target: object, name: str) -> None:
    if isinstance(target, Flask):
        raise ConfigError(f"{name} takes a view or a blueprint; the app's options go to Throttle")
