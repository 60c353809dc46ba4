"""An app's routes as a tree, and the search for the route that its router will choose."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from starlette.applications import Starlette
from starlette.routing import Match, Mount, Router, WebSocketRoute, compile_path
from starlette.routing import Route as HTTPRoute
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

from throttle_core.views import Route

_DEEPEST_WRAPPING = 30
_MATCHING_BY_PATH = (HTTPRoute.matches, WebSocketRoute.matches, Mount.matches)


@dataclass(eq=False)
class Node:
    """One entry of a router: an endpoint's route, or a mount.

    Attributes:
        native: The route as it is served.
        declared: The route as the app wrote it, which has the marks of `limit` and `exempt`.
        path_regex: What every path that the route takes must match, or None if that is unknown.
        by_method: The core's routes. The one under "" serves each method that has no function of
            its own.
        children: The routes of the router or app that a mount leads to.
        mounted: That router or app.
    """

    native: Any
    declared: Any
    path_regex: re.Pattern[str] | None = None
    by_method: dict[str, Route] = field(default_factory=dict)
    children: "RouteTable | None" = None
    mounted: Starlette | Router | None = None

    def match(self, scope: Scope) -> "tuple[Node, Scope] | None":
        """Return the node that takes a request and what it adds to the scope, or None."""
        match, added = self.native.matches(scope)
        return (self, added) if match is Match.FULL else None

    def list_members(self) -> "Sequence[Node]":
        """Return the nodes that `match` may return."""
        return [self]

    def get_route(self, scope: Scope) -> Route | None:
        """Return the core's route for a request that this node has taken."""
        return self.by_method.get(scope.get("method", "GET")) or self.by_method.get("")


def build_node(native: Any) -> Node:
    """Return the node of one of Starlette's routes, or of a subclass."""
    is_by_path = getattr(native.matches, "__func__", None) in _MATCHING_BY_PATH
    return Node(native, native, native.path_regex if is_by_path else None)


class RouteTable:
    """One router's nodes, indexed by the fixed start of their paths.

    A search tries only the nodes that are filed under a prefix of the request's path.
    """

    def __init__(self, nodes: Sequence[Node]) -> None:
        """Take the nodes in the order in which their router tries them."""
        self._nodes = nodes
        self._positions: dict[str, list[int]] = {}
        for position, node in enumerate(nodes):
            self._positions.setdefault(_find_fixed_prefix(node), []).append(position)
        self._depth = max((prefix.count("/") for prefix in self._positions), default=0)

    def __iter__(self) -> Iterator[Node]:
        """Yield the node of each route and mount of this router."""
        return (member for node in self._nodes for member in node.list_members())

    def walk(self) -> Iterator[Node]:
        """Yield the nodes of all routes and mounts, at any depth."""
        for node in self:
            yield node
            if node.children is not None:
                yield from node.children.walk()

    def resolve(self, scope: Scope) -> tuple[Node | None, Scope]:
        """Return the node that serves a request, through all mounts, and its part of the scope."""
        node, added = self.search(scope)
        if node is None or node.children is None:
            return node, added
        return node.children.resolve({**scope, **added})

    def search(self, scope: Scope) -> tuple[Node | None, Scope]:
        """Return the first of this router's nodes to take a request, and its part of the scope."""
        path = strip_root(scope["path"], scope.get("root_path", ""))
        # In older versions of Starlette, a route also takes its path with a newline at the end.
        segments = path.removesuffix("\n").split("/", self._depth + 1)
        prefix = ""
        positions: list[int] = [*self._positions.get(prefix, ())]
        for segment in segments[1 : self._depth + 1]:
            prefix += f"/{segment}"
            positions += self._positions.get(prefix, ())
        for position in sorted(positions):
            node = self._nodes[position]
            if node.path_regex is not None and not node.path_regex.match(path):
                continue
            if (hit := node.match(scope)) is not None:
                return hit
        return None, {}


def strip_root(path: str, root_path: str) -> str:
    """Some servers put the mount point before the path, and some do not."""
    return path[len(root_path) :] if f"{path}/".startswith(f"{root_path}/") else path


def get_router(app: Starlette | Router) -> Router:
    """Return an app's router, or the router itself."""
    return app.router if isinstance(app, Starlette) else app


def find_mounted(native: Any) -> Starlette | Router | StaticFiles | None:
    """Return the app, router or files that a mount leads to, through any middleware around them."""
    inner = None if getattr(native, "endpoint", None) else getattr(native, "app", None)
    for _ in range(_DEEPEST_WRAPPING):
        if isinstance(inner, Starlette | Router | StaticFiles):
            return inner
        inner = getattr(inner, "app", None)
    return None


def _find_fixed_prefix(node: Node) -> str:
    """Return the whole segments that every path of a route starts with, such as "/items"."""
    if node.path_regex is None:
        return ""
    path: str = node.native.path + ("/{path:path}" if isinstance(node.native, Mount) else "")
    # Some apps replace their routes' regexes, to ignore letter case or a final slash.
    if node.path_regex != compile_path(path)[0]:
        return ""
    fixed, has_placeholder, _ = path.partition("{")
    return fixed.rpartition("/")[0] if has_placeholder else fixed
