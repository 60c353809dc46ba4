"""`limit` and `exempt`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, TypeVar, Unpack

from asgiref.sync import iscoroutinefunction
from django.http import HttpRequest

from throttle_core import ConfigError
from throttle_core.views import (
    LimitOptions,
    PlacedLimit,
    Rates,
    ViewLimit,
    decorate,
    decorate_class,
    mark_exempt,
)

from ._calls import acheck, check
from ._views import class_of, function_in, is_of_drf, limits_in_class
from ._visit import plain_request, visit_in, visit_of

View = Callable[..., Any]
_Target = TypeVar("_Target", bound=View)


def limit(*rates_or_rules: Rates, **options: Unpack[LimitOptions]) -> Callable[[_Target], _Target]:
    """A limit on a view, a method or a view class. In DRF it comes after the permissions."""
    return partial(_put_on, ViewLimit(rates_or_rules, options))


def exempt(target: _Target) -> _Target:
    """Free a view from `limit`, `rules` and `per_view`. The function itself is left as it is."""
    return mark_exempt(target if isinstance(target, type) else decorate(target, None, _wrap))


def _put_on(limit: ViewLimit, target: Any) -> Any:
    if isinstance(target, tuple):
        raise ConfigError('limit takes no include(): give THROTTLE a Rule with path="/prefix/*"')
    if isinstance(target, type):
        decorate_class(target, limit, partial(_put_on, limit))
        return target
    bound = inspect.unwrap(target, stop=lambda each: isinstance(each, partial))
    if isinstance(bound, partial) and inspect.ismethod(bound.func):
        # method_decorator decorates a stand-in once, and then the bound method on every request.
        owner = bound.func.__self__
        its_class: type = type(owner)
        for placed in limits_in_class(its_class).get(getattr(bound, "__name__", ""), ()):
            if placed.limit is limit:
                return wraps(target)(_wrap(target, [placed], owner))
    cls = class_of(target)
    function = function_in(cls)
    placed = PlacedLimit.on(inspect.unwrap(function or cls or target), limit)
    if placed.name.startswith("django.utils.decorators."):
        placed.subject = None
    elif cls and not function:
        placed.subject = cls, getattr(target, "view_initkwargs", None)
    return decorate(target, placed, _wrap, hidden=function)


def _wrap(view: View, limits: Sequence[PlacedLimit], owner: object = None) -> View:
    def limited(*args: Any, **kwargs: Any) -> Any:
        if not limits:
            return view(*args, **kwargs)
        request, instance = _request_among(args, kwargs, limits), owner or next(iter(args), None)
        if getattr(instance, "view_is_async", False) and view.__name__ == "dispatch":
            return limited_async(*args, **kwargs)
        if not is_left_to_drf(request, instance):
            check(request, limits)
        return view(*args, **kwargs)

    async def limited_async(*args: Any, **kwargs: Any) -> Any:
        if limits:
            request = _request_among(args, kwargs, limits)
            if not is_left_to_drf(request, owner or next(iter(args), None)):
                await acheck(request, limits)
        return await view(*args, **kwargs)

    def is_left_to_drf(request: object, instance: object) -> bool:
        """Until DRF has authenticated a request, a user with a token is anonymous."""
        cls = class_of(view) or type(instance)
        if not isinstance(request, HttpRequest) or not is_of_drf(cls):
            return False
        _check_with_its_throttles(cls)
        visit_of(request).after_drfs_checks.append(limits)
        return True

    return limited_async if iscoroutinefunction(view) else limited


def _check_with_its_throttles(cls: Any) -> None:
    original = cls.check_throttles
    if getattr(original, "checks_limits", False):
        return

    def check_throttles(view: object, request: Any) -> Any:
        for limits in visit.take_what_waits() if (visit := visit_in(request)) else ():
            check(request, limits)
        return original(view, request)

    check_throttles.checks_limits = True  # type: ignore[attr-defined]
    cls.check_throttles = check_throttles


def _request_among(
    args: Sequence[Any], kwargs: Mapping[str, Any], limits: Sequence[PlacedLimit]
) -> Any:
    on_self = getattr(args[0], "request", None) if args else None
    for each in (*args[:2], kwargs.get("request"), on_self):
        if plain_request(each) is not None:
            return each
    raise ConfigError(f"{limits[0].name} has a limit, and was given no request: put it on a view")
