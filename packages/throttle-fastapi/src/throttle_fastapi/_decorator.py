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


def check_before_dependencies(view: _View, limits: Sequence[PlacedLimit]) -> _View:
    """Return the view with a first parameter whose dependency checks these limits."""
    name, check = f"throttle_limit_{limits[0].serial}", EarlyCheck(limits)

    def find_unchecked(args: Sequence[Any], kwargs: dict[str, Any]) -> HTTPConnection | None:
        if kwargs.pop(name, None) is not None:
            return None
        connection = find_connection(args, kwargs.values()) or find_current_connection()
        if connection is None or limits in get_visit(connection).checked_ahead:
            return None
        _reject_unsolved_arguments(check)
        return connection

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
        if (served := check.find_served()) is not None:
            # After the response it is a direct call, as from a background task.
            is_direct = get_visit(served).has_answered
            return find_connection(args, kwargs.values()) if is_direct else served
        if connection := find_connection(args, kwargs.values()) or find_current_connection():
            _reject_unsolved_arguments(check)
        return connection

    wrapper = wrap_endpoint(view, limits, find_unchecked)
    return _add_parameter(wrapper, view, build_parameter(name, Depends(check)), is_first=False)


def _reject_unsolved_arguments(check: DecoratorCheck) -> None:
    if check.injected:
        raise ConfigError(
            f"FastAPI does not see the parameters of {check.limits[0].name}, so its limit's "
            "Depends cannot work: make it a FastAPI route, with @limit above any decorator that "
            "does not use functools.wraps"
        )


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
