"""What a FastAPI app adds to a Starlette one: included routers, dependencies and annotations."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from fastapi import FastAPI, params
from starlette.applications import Starlette
from starlette.routing import Router
from starlette.types import Scope

from throttle_core import ConfigError
from throttle_core.views import PlacedLimit, Route, limits_on
from throttle_starlette.base import Node, StarletteSite

from . import _internals
from ._dependencies import DecoratorCheck, DependencyCheck
from ._limit import Limit
from ._names import DependencyNames
from ._openapi import show_refusals
from ._refusal import ClosingRefused, Refused
from ._routers import list_nodes, list_routers


class FastAPISite(StarletteSite):
    """A FastAPI app's limiter and routes."""

    app: FastAPI
    refusal_type, socket_refusal_type = Refused, ClosingRefused

    def __init__(
        self,
        app: FastAPI,
        options: Mapping[str, Any],
        hook_mounted: Callable[[Starlette | Router], None],
    ) -> None:
        super().__init__(app, options, hook_mounted)
        self.dependency_names = DependencyNames(app)
        # By the endpoint's id, since a callable object need not be hashable.
        self._converters: dict[int, dict[str, Callable[[Any], Any]]] = {}
        _internals.watch_dependency_values(_reject_returned_limit)
        show_refusals(app, self)

    def list_routes(self) -> Iterator[Route]:
        show_refusals(self.app, self)  # Again, in case the app has replaced its `openapi`.
        return super().list_routes()

    def list_nodes(self, router: Router) -> tuple[list[Node], list[Router]]:
        return [*list_nodes(router)], [*list_routers(router)]

    def prepare_endpoint(self, node: Node, name: str) -> Sequence[PlacedLimit]:
        served = node.native
        if (root := _internals.get_root_dependant(served)) is None:
            return super().prepare_endpoint(node, name)
        self.dependency_names.unify_annotations(root, served.endpoint)
        limits: list[PlacedLimit] = []
        converters = self._converters.setdefault(id(served.endpoint), {})
        for dependant in _internals.walk_dependants(root):
            _reject_bare_limits(dependant, served.path)
            converters.update(_internals.list_path_converters(dependant))
            if isinstance(check := dependant.call, DecoratorCheck):
                # FastAPI runs a dependency that has no name, and passes its value to nobody. So the
                # view and the decorators around it get only their own arguments.
                dependant.name = None
                limits += check.limits
            elif isinstance(check, DependencyCheck):
                _reject_after_dependencies(check, served.path)
                limits.append(self.dependency_names.add(check, served.endpoint, name))
        in_wrappers = [placed for placed in limits_on(served.endpoint) if placed not in limits]
        return [*in_wrappers, *dict.fromkeys(limits)]

    def prepare_mounted(self, app: Starlette | Router) -> None:
        super().prepare_mounted(app)
        if isinstance(app, FastAPI):
            show_refusals(app, self)

    def convert_params(self, routed_scope: Scope) -> Mapping[str, Any]:
        """Convert as the endpoint's annotations do: with `id: int`, 7, 007 and +7 are one item."""
        converters = self._converters.get(id(routed_scope.get("endpoint")), {})
        return {
            name: converters[name](value) if name in converters else value
            for name, value in super().convert_params(routed_scope).items()
        }


def _reject_returned_limit(dependency: object, value: Any) -> None:
    # `isinstance` would wake a lazy proxy.
    if type(value.dependency if issubclass(type(value), params.Depends) else value) is Limit:
        raise ConfigError(
            f"the dependency {getattr(dependency, '__name__', type(dependency).__name__)} returns "
            "a limit, which FastAPI never checks, even inside Depends: give the route "
            "dependencies=[Depends(limit(...))]; for a limit by plan, make that "
            'limit(Depends(rates)), where rates returns text such as "10/minute"'
        )


def _reject_after_dependencies(check: DependencyCheck, path: str) -> None:
    if check.view_limit.after_dependencies:
        raise ConfigError(
            f"at {path}, a limit in Depends has after_dependencies, which is only for a decorator: "
            "write @limit(...), or put this dependency after the others"
        )


def _reject_bare_limits(dependant: _internals.Dependant, path: str) -> None:
    for name, value in _internals.list_declared_values(dependant):
        if isinstance(value, DependencyCheck):
            raise ConfigError(
                f"at {path}, the parameter {name!r} has a limit that nothing would check: "
                "write Depends(limit(...))"
            )
