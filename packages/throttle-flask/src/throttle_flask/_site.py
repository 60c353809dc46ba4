"""A Flask app's options and routes."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from flask import Flask
from werkzeug.exceptions import HTTPException
from werkzeug.test import create_environ

from throttle_core import ConfigError, RequestInfo
from throttle_core.views import Route, Site, is_exempt, limits_on

from ._blueprints import place_limits

EXTENSION = "throttle"
_PREFIX = "THROTTLE_"


class FlaskSite(Site):
    def __init__(self, app: Flask, options: Mapping[str, Any]) -> None:
        self._app = app
        self._config = app.config.get_namespace(_PREFIX)
        super().__init__({**options, **self._config}, app)
        given = [name for name, value in self._config.items() if value is not None]
        self.limiter.sources.update(dict.fromkeys(given, "app.config"))
        self._by_endpoint: dict[str, dict[str, Route]] = {}

    def routes(self, *, again: bool = False) -> Sequence[Route]:
        self.relist_if_routes_were_added()
        return super().routes(again=again)

    def relist_if_routes_were_added(self) -> None:
        """The routes may have been listed before the app was complete, such as by a `reset`."""
        if len(self._by_endpoint) != len(self._app.view_functions):
            super().routes(again=True)

    def find_route_of(self, endpoint: str | None, method: str) -> Route | None:
        by_method = self._by_endpoint.get(endpoint or "", {})
        return by_method.get(method) or by_method.get("")

    def find_route(self, request: RequestInfo) -> tuple[Route | None, Mapping[str, Any]]:
        self.routes()
        host = request.headers.get("host") or self._app.config["SERVER_NAME"] or "localhost"
        # The app's own adapter, which knows whether the host names a subdomain.
        environ = create_environ(headers={"Host": host})
        try:
            adapter: Any = self._app.create_url_adapter(self._app.request_class(environ))
            endpoint, params = adapter.match(request.path, request.method)
        except HTTPException:
            return None, {}
        return self.find_route_of(endpoint, request.method), params

    def list_routes(self) -> Iterator[Route]:
        self._check_config()
        paths: dict[str, list[str]] = {endpoint: [] for endpoint in self._app.view_functions}
        for rule in self._app.url_map.iter_rules():
            paths.get(rule.endpoint, []).append(rule.rule)
        self._by_endpoint = {name: self._describe(name, each) for name, each in paths.items()}
        for by_method in self._by_endpoint.values():
            yield from (route for route in by_method.values() if route.paths)

    def _describe(self, endpoint: str, paths: list[str]) -> dict[str, Route]:
        """A route for each method that has a function of its own, and under "" for the rest."""
        app, view = self._app, self._app.view_functions[endpoint]
        parts = endpoint.split(".")
        names = [".".join(parts[:length]) for length in range(1, len(parts))]
        blueprints: dict[str, Any] = {n: app.blueprints[n] for n in names if n in app.blueprints}
        is_static = any(view == each.send_static_file for each in blueprints.values())
        if is_static or (endpoint == "static" and app.has_static_folder):
            return {"": Route(endpoint, paths, exempt=True)}
        of_blueprints = [
            placed
            for name, blueprint in blueprints.items()
            for placed in place_limits(app, blueprint, f"{endpoint}@{name}")
        ]
        cls = getattr(view, "view_class", None)
        handlers = {"": None} | {
            method: getattr(cls, method.lower(), None) for method in _methods_of(cls)
        }
        handlers["HEAD"] = handlers.get("HEAD") or handlers.get("GET")
        inside = [] if cls is None else limits_on(cls.dispatch_request)
        dispatch = getattr(cls, "dispatch_request", None)
        return {
            method: Route(
                endpoint,
                paths,
                methods=[method] if method else (),
                limits=[*limits_on(view, owner=cls), *inside, *limits_on(handler)],
                group_limits=of_blueprints,
                exempt=is_exempt(view, cls, dispatch, handler, *blueprints.values()),
                view=view,
            )
            for method, handler in handlers.items()
            if handler or not method
        }

    def _check_config(self) -> None:
        now = self._app.config.get_namespace(_PREFIX)
        if late := [name for name in now if (name, now[name]) not in self._config.items()]:
            raise ConfigError(
                f"{_PREFIX}{late[0].upper()} was set after Throttle read app.config, and has no "
                "effect: set it before Throttle(app) or init_app(app)"
            )
        if "limiter" not in self._app.extensions and self._app.config.get_namespace("RATELIMIT_"):
            self.warn(
                "The RATELIMIT_* settings are Flask-Limiter's, and throttle reads THROTTLE_*."
            )


def get_site(app: Flask) -> FlaskSite:
    site = app.extensions.get(EXTENSION)
    if not isinstance(site, FlaskSite):
        raise ConfigError(
            f"the app {app.name!r} uses throttle_flask and has not set it up, so nothing would be "
            "limited: call Throttle(app), or init_app(app)"
        )
    return site


def _methods_of(cls: type | None) -> list[str]:
    return [method.upper() for method in getattr(cls, "methods", None) or ()]
