"""What view modules import. None of it needs the app or the extension object."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar, Unpack

from flask import Blueprint, Flask, current_app, request_started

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

from ._refusal import raise_if_refused
from ._site import limits_of
from ._visit import current_visit, site_of

_Target = TypeVar("_Target", bound=Callable[..., Any] | Blueprint)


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
    raise_if_refused(visit.entry())
    return raise_if_refused(visit.charge(visit.request, rule, key, cost))


def get_limiter() -> Limiter:
    return site_of(current_app).limiter


def get_decision() -> Decision:
    """This request's. `settle` reaches a view's limit through it by `rule=`."""
    visit = current_visit()
    visit.entry()
    return visit.decision


def _put_on(limit: ViewLimit, target: Any) -> Any:
    _refuse_the_app(target, "limit")
    if isinstance(target, Blueprint):
        _put_on_blueprint(limit, target)
    elif isinstance(target, type):
        decorate_class(target, limit, partial(_put_on, limit))
    else:
        cls = getattr(target, "view_class", None)
        limits_on(target, owner=cls)
        placed = PlacedLimit.on(cls or inspect.unwrap(target), limit)
        if not cls and placed.name.endswith("View.as_view.<locals>.view"):
            placed.subject = None  # One of a class's `decorators`, which are not told the class.
        return decorate(target, placed, _checking)
    return target


def _put_on_blueprint(limit: ViewLimit, blueprint: Blueprint) -> None:
    def need_set_up(app: Flask, **_: object) -> None:
        if blueprint in app.blueprints.values():
            site_of(app)

    # An app factory puts the same limit on the same blueprint each time that it runs.
    if not any(limit.is_written_like(earlier) for earlier in limits_of(blueprint)):
        limits_of(blueprint).append(limit)
    # The signal holds it weakly, so it goes when the blueprint does.
    vars(blueprint)["_throttle_guard"] = request_started.connect(need_set_up)


def _checking(view: Callable[..., Any], limits: Sequence[PlacedLimit]) -> Callable[..., Any]:
    def check() -> None:
        visit = current_visit()
        raise_if_refused(visit.entry())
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
