"""`limit` and `exempt`."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from typing import Any, TypeVar, Unpack

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.http import HttpRequest
from django.views import View

from throttle_core import ConfigError
from throttle_core.views import (
    LimitOptions,
    PlacedLimit,
    Rates,
    ViewLimit,
    decorate,
    decorate_class,
    limits_on,
    mark_exempt,
)

from ._calls import acheck, check
from ._errors import PendingRefusal, Refused
from ._internals import find_http_request, is_stand_in
from ._ninja import (
    find_function_run_by,
    find_operation,
    is_async_stream,
    note_decorator,
    refuse_router,
    resolve_annotations,
)
from ._refusal import refuse
from ._request import STATE, has_passed_middleware
from ._routes import find_class, find_function, is_async_dispatch, is_drf_class, name_limits_in
from ._visit import ensure_visit

_Function = Callable[..., Any]
_Target = TypeVar("_Target", bound=_Function)
_IS_HOOKED = "_throttle_is_hooked"


def limit(*rates_or_rules: Rates, **options: Unpack[LimitOptions]) -> Callable[[_Target], _Target]:
    """Return a decorator that limits a view, a method or a view class, sync or async.

    Put it below `login_required` if it counts by user. In DRF it is checked after authentication
    and permissions, wherever it stands. In django-ninja it goes below `@api.get`, and is checked
    after authentication and validation.

    Args:
        *rates_or_rules: Rates like "5/minute", a function that gives them, or `Rule` objects.
        **options: Any option of `Rule` but `path`, such as `key`, `methods` or `name`.

    Raises:
        ConfigError: A rate or an option cannot be used.

    Examples:
        >>> @limit("5/minute", methods=["POST"], key=lambda request: request.user.pk)
        ... def comment(request): ...
    """
    return partial(_put_on, ViewLimit(rates_or_rules, options))


def exempt(target: _Target) -> _Target:
    """Free a view, a method or a view class from the site's `limit`, `rules` and `per_view`.

    The blocklist still applies, and so do the view's own limits.

    Returns:
        The class itself, or a new function. So in a URLconf, it frees that one URL.
    """
    if isinstance(target, type):
        return mark_exempt(target)
    refuse_router(target, "exempt")
    note_decorator(target, None)
    return mark_exempt(decorate(target, None, _wrap))  # type: ignore[no-any-return]


def _put_on(limit: ViewLimit, target: Any) -> Any:
    if isinstance(target, tuple):
        raise ConfigError('limit takes no include(): give THROTTLE a Rule with path="/prefix/*"')
    if isinstance(target, type):
        decorate_class(target, limit, partial(_put_on, limit))
        return target
    bound = inspect.unwrap(target, stop=lambda each: isinstance(each, partial))
    if isinstance(bound, partial) and inspect.ismethod(bound.func):
        # `method_decorator` decorates a stand-in once, and then the bound method in each request.
        instance = bound.func.__self__
        owner: type = type(instance)
        for placed in name_limits_in(owner).get(getattr(bound, "__name__", ""), ()):
            if placed.limit is limit:
                return wraps(target)(_wrap(target, [placed], instance))
    refuse_router(target, "limit(...)")
    cls = find_class(target)
    function = find_function(cls) or find_function_run_by(target)
    note_decorator(target, limit)
    placed = PlacedLimit.on(inspect.unwrap(function or cls or target), limit)
    if is_stand_in(placed.subject):
        placed.subject = None  # `name_limits_in` names it, once its class is known.
    elif cls and not function:
        placed.subject = cls, getattr(target, "view_initkwargs", None)
    return decorate(target, placed, _wrap, hidden=function)


def _wrap(view: _Function, limits: Sequence[PlacedLimit], bound_to: object = None) -> _Function:
    """Return a function that checks the limits and then calls the view."""
    cls = find_class(view)

    def limited(*args: Any, **kwargs: Any) -> Any:
        if limits:
            request, instance = _find_request(args, kwargs, limits, bound_to)
            if instance is not None and is_async_dispatch(instance, view):
                return limited_async(*args, **kwargs)
            try:
                if not _defer(request, limits, type(instance) if instance else cls, is_stream):
                    check(request, limits)
            except Refused as refused:
                if _must_return_response(request, limits):
                    return PendingRefusal(request, refused)
                raise
        return view(*args, **kwargs)

    async def limited_async(*args: Any, **kwargs: Any) -> Any:
        if limits:
            request, instance = _find_request(args, kwargs, limits, bound_to)
            try:
                if not _defer(request, limits, type(instance) if instance else cls, is_stream):
                    await acheck(request, limits)
            except Refused as refused:
                if _must_return_response(request, limits):
                    return PendingRefusal(request, refused)
                raise
        return await view(*args, **kwargs)

    wrapper: _Function = limited_async if iscoroutinefunction(view) else limited
    if is_stream := is_async_stream(view):
        # ninja calls it without `await`, but would take it for a sync operation without the mark.
        wrapper = markcoroutinefunction(limited)
    if cls is None and bound_to is None:
        resolve_annotations(wrapper, view)
    return wrapper


def _must_return_response(request: Any, limits: Sequence[PlacedLimit]) -> bool:
    """Whether the limits are on the view that Django called, not on a helper or an operation."""
    if not (isinstance(request, HttpRequest) and has_passed_middleware(request)):
        return False
    _, route = ensure_visit(request).locate(request)
    return route is not None and limits[0] in route.limits and not _is_on_operation(request, limits)


def _is_on_operation(request: HttpRequest, limits: Sequence[PlacedLimit]) -> bool:
    operation = find_operation(request) if has_passed_middleware(request) else None
    return operation is not None and limits[0] in limits_on(operation.view_func)


def _defer(request: object, limits: Sequence[PlacedLimit], cls: Any, is_stream: bool) -> bool:
    """Put off limits that cannot be checked where they stand, and say whether these are such.

    A DRF view's limits wait for its authentication and permissions, since until then a user with a
    token is anonymous. Those of ninja's async stream wait for the response, since ninja awaits
    nothing before that. The middleware checks whatever is still deferred on the way out.
    """
    if not isinstance(request, HttpRequest):  # DRF has begun, and this is its request.
        return False
    if cls is not None and is_drf_class(cls):
        if _IS_HOOKED not in vars(cls):
            _check_deferred_before_throttles(cls)
    elif not (is_stream and _is_on_operation(request, limits)):
        return False
    visit = ensure_visit(request)
    visit.deferred = [*visit.deferred, limits]
    return True


def _check_deferred_before_throttles(cls: Any) -> None:
    """Override the limited class's `check_throttles`. Its own override may never call DRF's."""
    own = vars(cls).get("check_throttles")

    def check_throttles(view: Any, request: Any) -> Any:
        visit = getattr(getattr(find_http_request(request), STATE, None), "visit", None)
        if visit is not None and (refusal := visit.check_deferred(request)) is not None:
            refuse(request, refusal)
        return (own.__get__(view, cls) if own else super(cls, view).check_throttles)(request)

    cls.check_throttles = check_throttles
    setattr(cls, _IS_HOOKED, True)


def _find_request(
    args: Sequence[Any], kwargs: Mapping[str, Any], limits: Sequence[PlacedLimit], bound_to: object
) -> tuple[Any, View | None]:
    """Return the request among a view's arguments, and the view object if it is a method."""
    first = args[0] if args else None
    owner = first if bound_to is None else bound_to
    instance = owner if isinstance(owner, View) else None
    if isinstance(first, HttpRequest):
        return first, instance
    for each in (*args[:2], kwargs.get("request"), getattr(first, "request", None)):
        if find_http_request(each) is not None:
            return each, instance
    raise ConfigError(f"{limits[0].name} has a limit, and was given no request: put it on a view")
