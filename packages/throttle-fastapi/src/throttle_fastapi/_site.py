"""A FastAPI app's routes and their limits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from http import HTTPMethod
from typing import Any

from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.routing import Match
from starlette.types import Scope

from throttle_core import RequestInfo
from throttle_core.views import PlacedLimit, Route, Site, is_exempt, limits_on

from ._limit import Limit
from ._routes import Entry, dependants_of, flattened, mounted_in, search
from ._visit import Params


class FastAPISite(Site):
    def __init__(
        self,
        app: FastAPI,
        options: Mapping[str, Any],
        prepare: Callable[["FastAPISite", Starlette, Entry], None],
    ) -> None:
        """`prepare` is called for each mounted app."""
        super().__init__(options)
        self.app = app
        self.entries: list[Entry] = []
        self._prepare = prepare
        self._noteworthy: list[Entry] = []
        self._top_level = 0
        # By the endpoint's id, since a callable object need not be hashable.
        self._placed: dict[int, dict[Limit, PlacedLimit]] = {}
        self._fields: dict[int, dict[str, Any]] = {}
        self._users_of_names: dict[tuple[str, Limit], int] = {}
        vars(app)["_throttle_site"] = self

    def keep_current(self, *, thoroughly: bool = False) -> None:
        """Routes can be added at any time. Counting those of included routers takes longer."""
        routes = self.app.routes
        has_grown = len(routes) != self._top_level
        self.routes(again=has_grown or (thoroughly and len(flattened(routes)) != len(self.entries)))

    def next_entry(self, scope: Scope, mount: Entry | None) -> Entry | None:
        """What a router is about to choose. None too if that makes no difference to the site."""
        if mount is not None:
            return search(mount.children or (), scope, into_apps=False)[0]
        if self.per_view is None and not any(
            entry.native.matches(scope)[0] is Match.FULL for entry in self._noteworthy
        ):
            return None
        if (entry := search(self.entries, scope, into_apps=False)[0]) is None:
            self.keep_current(thoroughly=True)
            entry = search(self.entries, scope, into_apps=False)[0]
        return entry

    def search_all(self, scope: Scope, root_path: str) -> tuple[Entry | None, Scope]:
        return search(self.entries, {**scope, "root_path": root_path}, into_apps=True)

    def find_route(self, request: RequestInfo) -> tuple[Route | None, Mapping[str, Any]]:
        self.keep_current()
        headers = [(name.encode(), value.encode()) for name, value in request.headers.items()]
        for kind in ("http", "websocket") if request.method == "GET" else ("http",):
            scope = {
                "type": kind,
                "method": request.method,
                "path": request.path,
                "headers": headers,
            }
            entry, found = search(self.entries, scope, into_apps=True)
            if entry is not None:
                return entry.route_for(request.method), Params(self, partial(dict, found))
        return None, {}

    def fields_of(self, endpoint: object) -> Mapping[str, Any]:
        return self._fields.get(id(endpoint), {})

    def place(self, endpoint: object, dependency: Limit, route: str = "") -> PlacedLimit:
        """A dependency is named after the endpoint, and numbered after its decorators."""
        of_endpoint = self._placed.setdefault(id(endpoint), {})
        if dependency not in of_endpoint:
            placed = PlacedLimit.on(endpoint or self.app, dependency.view_limit)
            placed.first += sum(
                each.limit.unnamed for each in (*limits_on(endpoint), *of_endpoint.values())
            )
            if self._users_of_names.setdefault((placed.name, dependency), id(endpoint)) != id(
                endpoint
            ):
                placed.name += f"@{route}"  # A router's limit, on endpoints that one factory made.
            of_endpoint[dependency] = placed
        return of_endpoint[dependency]

    def list_routes(self) -> Iterator[Route]:
        self.entries = self._entries(self.app.routes, "", exempt=False, is_ours=True)
        self._top_level = len(self.app.routes)
        self._noteworthy = [
            entry
            for entry in self.entries
            if entry.children is not None
            or any(route.exempt or route.may_take_places for route in entry.all_routes())
        ]
        return (route for entry in self.entries for route in entry.all_routes())

    def _entries(
        self, routes: Sequence[Any], prefix: str, exempt: bool, is_ours: bool
    ) -> list[Entry]:
        entries = [Entry(native) for native in flattened(routes)]
        for entry in entries:
            path = prefix + (getattr(entry.native, "path", None) or "")
            if (inner := mounted_in(entry.native)) is None:
                entry.by_method = self._describe(entry.native, path, exempt, is_ours)
                continue
            its_exempt = exempt or is_exempt(inner, entry.native.app)
            # The limits of an app with a Throttle of its own are that one's to check.
            entry.children = self._entries(
                inner.routes, path, its_exempt, is_ours and not site_of(inner)
            )
            if isinstance(inner, Starlette):
                entry.app = inner
                self._prepare(self, inner, entry)
        return entries

    def _describe(self, native: Any, path: str, exempt: bool, is_ours: bool) -> dict[str, Route]:
        if (endpoint := getattr(native, "endpoint", None)) is None:  # Static files, a WSGI app.
            exempt = exempt or is_exempt(getattr(native, "app", None))
            return {"": Route(f"{path}/*", [path + "/{path:path}"], exempt=exempt)}
        methods = sorted(getattr(native, "methods", None) or ())
        name = f"{','.join(methods)} {path}".strip()
        dependants = list(dependants_of(native))
        fields = self._fields.setdefault(id(endpoint), {})
        fields.update((each.alias, each) for d in dependants for each in d.path_params)
        dispatch = getattr(endpoint, "dispatch", None)
        limits = [*limits_on(dispatch), *([] if dependants else limits_on(endpoint))]
        for call in (each.call for each in dependants if isinstance(each.call, Limit)):
            limits += call.placed or [self.place(endpoint, call, name)]
        handlers: dict[str, object] = {"": None}
        if isinstance(endpoint, type):
            handlers |= {each: getattr(endpoint, each.lower(), None) for each in HTTPMethod}
            handlers["HEAD"] = handlers["HEAD"] or handlers["GET"]
        return {
            method: Route(
                name,
                [path],
                methods=[method] if method else methods,
                limits=[*dict.fromkeys(limits), *limits_on(handler)] if is_ours else (),
                exempt=exempt or is_exempt(endpoint, handler),
                view=endpoint if is_ours else None,
            )
            for method, handler in handlers.items()
            if handler or not method
        }


def site_of(app: object) -> FastAPISite | None:
    site: FastAPISite | None = vars(app).get("_throttle_site")
    return site
