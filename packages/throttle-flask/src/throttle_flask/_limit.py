"""What view modules import. None of it needs the app or the extension object."""

import inspect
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
from ._internals import is_made_by_as_view
from ._site import get_site
from ._visit import ensure_visit, raise_if_refused

_Target = TypeVar("_Target", bound=Callable[..., Any] | Blueprint)
_ON_METHODS = WeakKeyDictionary[type, dict[str, dict[ViewLimit, PlacedLimit]]]()


def limit(*rates_or_rules: Rates, **options: Unpack[LimitOptions]) -> Callable[[_Target], _Target]:
    """Return a decorator that limits a view, a method, a view class, or each route of a blueprint.

    Put it below the route's decorator, and below `login_required` if it counts by user.

    Args:
        *rates_or_rules: Rates like "5/minute", a function that gives them, or `Rule` objects.
        **options: Any option of `Rule` but `path`, such as `key`, `methods` or `name`.
            With `keep_per_view=True` the limit adds to `per_view` instead of replacing it.

    Raises:
        ConfigError: A rate or an option cannot be used.
    """
    return partial(_put_on, ViewLimit(rates_or_rules, options))


def exempt(target: _Target) -> _Target:
    """Free a view or a blueprint from `limit=`, `rules=` and `per_view=`.

    The blocklist still applies, and so do the view's own limits and its blueprint's.
    """
    _refuse_the_app(target, "exempt")
    return mark_exempt(target)


def charge(rule: Rules, key: Asked = None, *, cost: int | None = None) -> Decision:
    """Charge a rule from inside a view, as part of the current request.

    The arguments are those of `Limiter.hit`. With no `key`, it charges the request's client.

    Raises:
        Refused: The rule refused. If the view does not catch it, the client gets a 429.
    """
    visit = ensure_visit()
    return raise_if_refused(visit.charge(visit.describe(), rule, key, cost))


def peek(rule: Rules, key: Asked = None, *, cost: int | None = None) -> Decision:
    """Say whether the same `charge` would pass, and what remains.

    It spends nothing, raises no refusal, and leaves the response's headers as they are.
    """
    visit = ensure_visit()
    return visit.peek(visit.describe(), rule, key, cost)


def get_limiter() -> Limiter:
    """Return the current app's limiter, for calls such as `reset` and `settle`."""
    return get_site(current_app).limiter


def get_decision() -> Decision:
    """Return the current request's decision, which the view's limits have joined.

    To settle a view's limit, pass this decision and the limit's name as `rule=` to `settle`.
    """
    visit = ensure_visit()
    return visit.get_decision(visit.describe())


def _put_on(limit: ViewLimit, target: Any) -> Any:
    _refuse_the_app(target, "limit")
    if isinstance(target, Blueprint):
        add_limit(target, limit, get_site)
    elif isinstance(target, type):
        decorate_class(target, limit, partial(_put_on, limit))
    elif has_request_context() and inspect.ismethod(
        method := inspect.unwrap(target, stop=inspect.ismethod)
    ):
        return wraps(target)(_wrap(target, [_place_on_method(limit, method)]))
    else:
        cls = getattr(target, "view_class", None)
        limits_on(target, owner=cls)
        placed = PlacedLimit.on(cls or inspect.unwrap(target), limit)
        if not cls and is_made_by_as_view(target):
            placed.subject = None  # One of a class's `decorators`, which are not told the class.
        return decorate(target, placed, _wrap)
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


def _wrap(view: Callable[..., Any], limits: Sequence[PlacedLimit]) -> Callable[..., Any]:
    def limited(*args: Any, **kwargs: Any) -> Any:
        visit = ensure_visit()
        raise_if_refused(visit.check(visit.describe(), limits))
        return view(*args, **kwargs)

    async def limited_async(*args: Any, **kwargs: Any) -> Any:
        # Flask gives each request a loop of its own, so a blocking check holds up no other.
        return await limited(*args, **kwargs)

    return limited_async if inspect.iscoroutinefunction(view) else limited


def _refuse_the_app(target: object, name: str) -> None:
    if isinstance(target, Flask):
        raise ConfigError(f"{name} takes a view or a blueprint; the app's options go to Throttle")
