"""All that this package knows of FastAPI's private parts. A test fails if any of it moves.

Since 0.137, FastAPI keeps an included router as one entry of its parent, and serves each of its
routes through a context that has the prefixes and dependencies applied. Before, it copied the
routes, so that the list was flat.
"""

import dataclasses
import inspect
from collections.abc import Callable, Iterator
from functools import cache, wraps
from typing import Any, ForwardRef, get_args

from fastapi import APIRouter, routing
from fastapi.dependencies.models import Dependant
from fastapi.dependencies.utils import get_dependant, get_typed_annotation
from starlette.routing import Match
from starlette.types import Scope

__all__ = ["Dependant"]


def get_included(entry: Any) -> APIRouter | None:
    """Return the router that an entry of a router includes, or None for a route or a mount."""
    return getattr(entry, "original_router", None)


def list_included_routes(entry: Any) -> Iterator[tuple[Any, Any]]:
    """Yield each route below an included router as it was declared, and as it is served."""
    for each in routing.iter_route_contexts([entry]):
        yield each.original_route, _get_served(each._route_context)


def match_included(entry: Any, scope: Scope) -> tuple[Any, Any, Scope] | None:
    """Ask an included router which of its routes takes a request, as FastAPI itself does.

    Returns:
        The route as declared and as served, and what it adds to the scope. None if there is none.
    """
    if entry.matches(scope)[0] is not Match.FULL:
        return None
    while get_included(entry) is not None:
        match, added, entry, context = entry._match(scope)
    return (context.original_route, _get_served(context), added) if match is Match.FULL else None


def get_root_dependant(served: Any) -> Dependant | None:
    """Return the tree of a route's endpoint and dependencies. Starlette's own routes have none."""
    return getattr(served, "dependant", None)


def walk_dependants(dependant: Dependant) -> Iterator[Dependant]:
    """Yield a callable's dependencies in the order that they run, and then the callable itself."""
    for each in dependant.dependencies:
        yield from walk_dependants(each)
    yield dependant


def analyse_again(dependant: Dependant) -> Dependant:
    """Return a dependency's tree as FastAPI builds it anew, in an app that has overrides."""
    assert dependant.call is not None
    options = {"scope": dependant.scope} if hasattr(dependant, "scope") else {}
    return get_dependant(path=dependant.path or "", call=dependant.call, **options)  # type: ignore[arg-type]


def evaluate_annotation(annotation: Any, function: Callable[..., Any]) -> Any:
    """Return what a function's annotation stands for. One with an undefined name stays as it is."""
    value = get_typed_annotation(annotation, getattr(inspect.unwrap(function), "__globals__", {}))
    return annotation if isinstance(value, ForwardRef) else value


@cache
def watch_dependency_values(check: Callable[[Any, object], None]) -> None:
    """Have FastAPI call `check(dependency, value)` for each dependency, before each endpoint.

    This wraps one of FastAPI's functions for the whole process, since no hook sees those values.
    """
    solve = vars(routing)["solve_dependencies"]

    @wraps(solve)
    async def solve_and_check(*args: Any, **kwargs: Any) -> Any:
        solved = await solve(*args, **kwargs)
        for key, value in solved.dependency_cache.items():
            check(key[0], value)
        return solved

    vars(routing)["solve_dependencies"] = solve_and_check


def with_call(dependant: Dependant, call: Any) -> Dependant:
    """Return a copy that calls something else. Old versions cache what they know of the call."""
    return dataclasses.replace(dependant, call=call)


def list_declared_values(dependant: Dependant) -> Iterator[tuple[str, object]]:
    """Yield the default and the `Annotated` extras of each parameter that is no dependency."""
    for field in (*dependant.path_params, *dependant.query_params, *dependant.body_params):
        info = field.field_info  # Older versions leave the extras in the annotation.
        extras = [*getattr(info, "metadata", ()), *get_args(getattr(info, "annotation", None))]
        for value in (info.default, *extras):
            yield field.name, value


def list_path_converters(dependant: Dependant) -> Iterator[tuple[str, Callable[[Any], Any]]]:
    """Yield each placeholder that a callable takes, with a function that converts as FastAPI does.

    The function returns a value that fails validation unchanged.
    """
    for field in dependant.path_params:

        def convert(text: Any, field: Any = field) -> Any:
            value, errors = field.validate(text, {}, loc=())
            return text if errors else value

        yield field.alias, convert


def _get_served(context: Any) -> Any:
    return context.starlette_route or context
