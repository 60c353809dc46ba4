"""An app's routes as a tree, through included routers and mounts, and the search of it."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, get_args

from fastapi import routing
from starlette.applications import Starlette
from starlette.routing import Match, Router
from starlette.types import Scope

from throttle_core import ConfigError
from throttle_core.views import Route

from ._limit import Limit

_DEEPEST_WRAPPING = 30


@dataclass(eq=False)
class Entry:
    native: Any
    by_method: dict[str, Route] = field(default_factory=dict)
    """Under "" for any method that has no function of its own."""
    children: "list[Entry] | None" = None
    app: Starlette | None = None
    """If it is a mounted app, which has middleware of its own."""

    def route_for(self, method: str) -> Route | None:
        return self.by_method.get(method) or self.by_method.get("")

    def all_routes(self) -> Iterator[Route]:
        yield from self.by_method.values()
        for child in self.children or ():
            yield from child.all_routes()


def flattened(routes: Sequence[Any]) -> list[Any]:
    """Before 0.137, FastAPI copied an included router's routes, and the list was flat already."""
    return list(getattr(routing, "iter_route_contexts", iter)(routes))


def mounted_in(native: Any) -> Starlette | Router | None:
    """The app or router that a mount leads to, through any middleware around it."""
    inner = None if getattr(native, "endpoint", None) else getattr(native, "app", None)
    for _ in range(_DEEPEST_WRAPPING):
        if isinstance(inner, Starlette | Router):
            return inner
        inner = getattr(inner, "app", None)
    return None


def search(entries: Sequence[Entry], scope: Scope, into_apps: bool) -> tuple[Entry | None, Scope]:
    """The first that takes the request, as in the router; and the scope that it would be given."""
    for entry in entries:
        match, found = entry.native.matches(scope)
        if match is Match.FULL:
            if entry.children is None or (entry.app and not into_apps):
                return entry, found
            return search(entry.children, {**scope, **found}, into_apps)
    return None, {}


def dependants_of(native: Any) -> Iterator[Any]:
    """The route's dependencies in the order that they run, and then its endpoint."""

    def walk(dependant: Any) -> Iterator[Any]:
        for each in dependant.dependencies:
            yield from walk(each)
        _refuse_a_limit_that_is_no_dependency(dependant.call, native.path)
        yield dependant

    return walk(native.dependant) if getattr(native, "dependant", None) else iter(())


def _refuse_a_limit_that_is_no_dependency(call: Any, path: str) -> None:
    for each in inspect.signature(call).parameters.values():
        if any(isinstance(part, Limit) for part in (each.default, *get_args(each.annotation))):
            raise ConfigError(
                f"at {path}, the parameter {each.name!r} has a limit that nothing would check: "
                "write Depends(limit(...))"
            )
