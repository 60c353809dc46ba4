"""`@limit` on a FastAPI endpoint, which need not take the request: a dependency gets it instead.

The site hides that dependency's parameter once it has found the route. Where no dependency has
run, the wrapper checks the request that it is given, or else the one that is being served. That is
so on Starlette's own routes, in a direct call, and below a decorator that hides the signature.
"""

import inspect
from collections.abc import Callable, Sequence
from inspect import Parameter, Signature
from typing import Any

from fastapi import Depends
from starlette.requests import HTTPConnection

from throttle_core import ConfigError
from throttle_core.serving import read_signature
from throttle_core.views import PlacedLimit
from throttle_starlette.base import (
    find_connection,
    find_current_connection,
    get_visit,
    wrap_endpoint,
)

from ._dependencies import DecoratorCheck, EarlyCheck, LateCheck, build_parameter
from ._internals import evaluate_annotation

_View = Callable[..., Any]
_NO_REQUEST = (
    "was called where no request is being served, so its limit was not checked. If an endpoint "
    "runs it on a thread, use asyncio.to_thread or run_in_threadpool instead of run_in_executor, "
    "or pass it the Request; in a task worker, call Limiter.hit"
)
_NO_VALUES = (
    "was called by other code than FastAPI's routes and dependencies, so its limit's Depends "
    "cannot work and the limit was not checked: have FastAPI call it, as a route or in Depends, "
    "or give the limit a function of the request instead; on a route, put @limit above any "
    "decorator that does not use functools.wraps"
)


def check_before_dependencies(view: _View, limits: Sequence[PlacedLimit]) -> _View:
    """Return the view with a first parameter whose dependency checks these limits."""
    name, check = f"throttle_limit_{limits[0].serial}", EarlyCheck(limits)

    def find_unchecked(args: Sequence[Any], kwargs: dict[str, Any]) -> HTTPConnection | None:
        kwargs.pop(name, None)
        given = find_connection(args, kwargs.values())
        if (connection := given or find_current_connection()) is None:
            # A decorator above may have moved a call that is paid for to a bare thread.
            if not check.prepaid:
                check.warn_once(_NO_REQUEST)
            return None
        if check.use_prepaid(connection):
            return None
        return connection if _can_check(check, connection, given is not None) else None

    wrapper = wrap_endpoint(view, limits, find_unchecked)
    return _add_parameter(wrapper, view, build_parameter(name, Depends(check)), is_first=True)


def check_after_dependencies(view: _View, limits: Sequence[PlacedLimit]) -> _View:
    """Return a wrapper that checks these limits itself, with the request that a dependency saw."""
    inner = inspect.unwrap(view)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise ConfigError(
            f"{limits[0].name} is a generator, whose response begins too early for "
            "after_dependencies: make Depends(limit(...)) its last parameter instead"
        )
    name, check = f"throttle_limit_{limits[0].serial}", LateCheck(limits)

    def find_unchecked(args: Sequence[Any], kwargs: dict[str, Any]) -> HTTPConnection | None:
        kwargs.pop(name, None)
        served = check.find_served()
        if served is not None and not get_visit(served).has_answered:
            return served
        given = find_connection(args, kwargs.values())
        # After its own response it is a direct call, as from a background task.
        if (connection := given if served else given or find_current_connection()) is None:
            check.warn_once(_NO_REQUEST)
            return None
        return connection if _can_check(check, connection, given is not None) else None

    wrapper = wrap_endpoint(view, limits, find_unchecked)
    return _add_parameter(wrapper, view, build_parameter(name, Depends(check)), is_first=False)


def _can_check(check: DecoratorCheck, connection: HTTPConnection, was_given: bool) -> bool:
    """Whether the limit's `Depends` arguments have values. If they have none, say so.

    One endpoint may reuse another's function, whose own route is still limited, so that is only
    logged. Starlette's routes pass the request, and there the limit would never be checked.
    """
    if check.has_values(connection):
        return True
    if was_given or not check.limits[0].is_served:
        raise ConfigError(f"{check.limits[0].name} {_NO_VALUES}")
    check.warn_once(_NO_VALUES)
    return False


def _add_parameter(wrapper: Any, view: _View, ours: Parameter, is_first: bool) -> _View:
    """FastAPI passes all by keyword, and only keywords may follow a parameter with a default."""
    signature = read_signature(view)
    # Before 0.124, FastAPI would look for the names in a string annotation in the wrapper's module.
    returned = evaluate_annotation(signature.return_annotation, view)
    theirs = [
        each.replace(annotation=evaluate_annotation(each.annotation, view))
        for each in signature.parameters.values()
    ]
    bound = [theirs.pop(0)] if theirs and theirs[0].name in ("self", "cls") else []
    rest = [
        each.replace(kind=max(each.kind, Parameter.KEYWORD_ONLY))
        for each in theirs
        if each.kind is not Parameter.VAR_POSITIONAL
    ]
    # The sort is stable, and only moves a `**kwargs` back to the end.
    keywords = sorted([ours, *rest] if is_first else [*rest, ours], key=lambda each: each.kind)
    wrapper.__signature__ = Signature([*bound, *keywords], return_annotation=returned)
    return wrapper  # type: ignore[no-any-return]
