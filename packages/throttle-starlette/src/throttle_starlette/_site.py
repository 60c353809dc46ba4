"""A Starlette app's routes and their limits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from http import HTTPMethod
from operator import attrgetter
from typing import Any, NamedTuple

from starlette.applications import Starlette
from starlette.routing import Router
from starlette.types import Scope

from throttle_core import RequestInfo, Rule
from throttle_core.views import PlacedLimit, Route, Site, ViewLimit, is_exempt, limits_on

from ._errors import Refused, SocketRefused
from ._mounts import get_mount_limits, place_mount_limits
from ._routing import Node, RouteTable, build_node, find_mounted, get_router

_SITE = "_throttle_site"
_METHODS = (*HTTPMethod, "QUERY")
_get_routes = attrgetter("routes")


class _Branch(NamedTuple):
    """What a route inherits from the mounts above it."""

    owner: "StarletteSite"
    """The nearest site, which checks the limits that are declared there."""
    prefix: str = ""
    exempt: bool = False
    limits: Sequence[ViewLimit] = ()


class _StaticRoute(Route):
    """A mount of `StaticFiles`."""


class StarletteSite(Site):
    """One app's limiter and routes. A framework that is built on Starlette subclasses it.

    Attributes:
        app: The app.
        table: Its routes, as they were last listed.
        mount_limits: The limits that each listed mount had then, by the mount's id.
        refusal_type: The exception that a refusal raises.
        socket_refusal_type: The same, where only closing a WebSocket can tell the client.
        has_site_check: What `checks_every_request` returns, as of the last `keep_current`.
        depends_on_route: Whether the route of a request must be known before the router runs.
    """

    refusal_type: type[Refused] = Refused
    socket_refusal_type: type[SocketRefused] = SocketRefused

    def __init__(
        self,
        app: Starlette,
        options: Mapping[str, Any],
        hook_mounted: Callable[[Starlette | Router], None],
    ) -> None:
        """Make an app's site. `hook_mounted` is called for each app or router mounted in it."""
        super().__init__(options, app)
        self.app = app
        self.table = RouteTable(())
        self.mount_limits: dict[int, Sequence[ViewLimit]] = {}
        self.has_site_check = self.depends_on_route = True
        self._hook_mounted = hook_mounted
        self._routers: list[Router] = []
        self._listed: list[list[Any]] | None = None
        vars(app)[_SITE] = self

    def keep_current(self) -> None:
        """List the routes again if any router's have changed, as they may at any time.

        Raises:
            ConfigError: A route's limits are set up wrongly.
        """
        # Lists compare their items by identity first, so this takes nanoseconds for each route.
        if [*map(_get_routes, self._routers)] != self._listed:
            self._listed = None
            routes = self.routes(again=True)
            self.has_site_check = self.checks_every_request()
            self.depends_on_route = (
                self.per_view is not None
                or any(node.mounted for node in self.table.walk())
                or any(each.exempt or each.group_limits or each.may_take_places for each in routes)
            )
            self._listed = [[*router.routes] for router in self._routers]

    def list_routes(self) -> Iterator[Route]:
        """Return the routes of the app and of all that is mounted in it."""
        self._routers, self.mount_limits = [], {}
        self.table = self._read_router(self.app.router, _Branch(self))
        return (route for node in self.table.walk() for route in node.by_method.values())

    def find_route(self, request: RequestInfo) -> tuple[Route | None, Mapping[str, Any]]:
        """Return the route that would serve a made-up request, and its placeholders' values."""
        self.keep_current()
        scope = {
            "method": request.method,
            "path": request.path,
            "query_string": request.query.encode(),
            "headers": [(k.lower().encode(), v.encode()) for k, v in request.headers.items()],
        }
        for kind in ("http", "websocket") if request.method == "GET" else ("http",):
            node, added = self.table.resolve({**scope, "type": kind})
            if node is not None:
                return node.get_route(scope), self.convert_params(added)
        return None, {}

    def per_view_rules(self, route: Route | None) -> Sequence[Rule]:
        """Return a route's `per_view` rules. Static files have none, as one page needs many."""
        return () if isinstance(route, _StaticRoute) else super().per_view_rules(route)

    def list_nodes(self, router: Router) -> tuple[list[Node], list[Router]]:
        """Return a node for each entry of a router, and the routers whose entries those are."""
        return [*map(build_node, router.routes)], [router]

    def prepare_endpoint(self, node: Node, name: str) -> Sequence[PlacedLimit]:
        """Return the limits that an endpoint's route checks. `name` is like "GET /items/{id}"."""
        endpoint = node.native.endpoint
        of_class = [getattr(endpoint, name, None) for name in ("dispatch", "on_connect")]
        return [placed for each in (*of_class, endpoint) for placed in limits_on(each)]

    def prepare_mounted(self, app: Starlette | Router) -> None:
        """Have the site's check run in a mounted app or router, after the middleware before it."""
        self._hook_mounted(app)

    def convert_params(self, routed_scope: Scope) -> Mapping[str, Any]:
        """Return the values of a route's placeholders, as its endpoint will get them."""
        params: Mapping[str, Any] = routed_scope.get("path_params", {})
        return params

    def _read_router(self, router: Router, branch: _Branch) -> RouteTable:
        nodes, routers = branch.owner.list_nodes(router)
        self._routers += routers
        for node in (table := RouteTable(nodes)):
            native, declared, mounted = node.native, node.declared, find_mounted(node.native)
            if limits := get_mount_limits(declared) if branch.owner is self else ():
                self.mount_limits[id(declared)] = limits
            here = _Branch(
                find_site(mounted) or branch.owner,
                branch.prefix + (getattr(native, "path", None) or ""),
                branch.exempt or is_exempt(declared, getattr(native, "app", None), mounted),
                [*branch.limits, *limits],
            )
            if isinstance(mounted, Starlette | Router):
                self.prepare_mounted(mounted)
                node.mounted, node.children = mounted, self._read_router(get_router(mounted), here)
            elif getattr(native, "endpoint", None) is not None:
                node.by_method = self._describe_endpoint(node, here)
            else:  # Static files, or an app of another framework.
                name, path = f"{here.prefix}/*", here.prefix + "/{path:path}"
                of_mounts = [*place_mount_limits(here.limits, name)]
                kind = Route if mounted is None else _StaticRoute
                node.by_method[""] = kind(name, [path], group_limits=of_mounts, exempt=here.exempt)
        return table

    def _describe_endpoint(self, node: Node, branch: _Branch) -> dict[str, Route]:
        """Return a route for each method that has its own function, and under "" for the rest."""
        endpoint, is_ours = node.native.endpoint, branch.owner is self
        methods = sorted(getattr(node.native, "methods", None) or ())
        name = f"{','.join(methods)} {branch.prefix}".strip()
        limits = branch.owner.prepare_endpoint(node, name)
        of_mounts = [*place_mount_limits(branch.limits, name)]
        handlers: dict[str, object] = {"": None}
        if isinstance(endpoint, type):
            handlers |= {each: getattr(endpoint, each.lower(), None) for each in _METHODS}
            handlers["HEAD"] = handlers["HEAD"] or handlers["GET"]
        return {
            method: Route(
                name,
                [branch.prefix],
                methods=[method] if method else methods,
                limits=[*limits, *limits_on(handler)] if is_ours else (),
                group_limits=of_mounts,
                exempt=branch.exempt or is_exempt(endpoint, handler),
                view=endpoint if is_ours else None,
            )
            for method, handler in handlers.items()
            if handler or not method
        }


def find_site(app: object) -> StarletteSite | None:
    """Return the site of an app that has a `Throttle` of its own, or None."""
    site: StarletteSite | None = vars(app).get(_SITE) if isinstance(app, Starlette) else None
    return site
