"""The request that Flask is serving, as throttle sees it."""

import time
from collections import ChainMap
from typing import Any

from flask import Flask, Response, current_app, request

from throttle_core import ConfigError, Request
from throttle_core.views import Route, Visit, describe_request

from ._site import EXTENSION, FlaskSite

VISITS = "throttle.flask_visits"


class FlaskVisit(Visit):
    site: FlaskSite
    response: Response | None = None

    def __init__(self, site: FlaskSite) -> None:
        super().__init__(site)
        self._native = native = request._get_current_object()  # type: ignore[attr-defined]
        self.request: Request = describe_request(
            native,
            method=native.method,
            path=native.path,
            peer=native.remote_addr,
            query=native.environ.get("QUERY_STRING", ""),
            raw=native.environ,
            # A copy too, since a `url_value_preprocessor` takes values out.
            params=ChainMap(native.view_args or {}, dict(native.view_args or {})),
        )
        native.environ.get(VISITS, []).append(self)

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    @property
    def route(self) -> Route | None:
        return self.site.route_for(self._native.endpoint, self._native.method)


def site_of(app: Flask) -> FlaskSite:
    site = app.extensions.get(EXTENSION)
    if not isinstance(site, FlaskSite):
        raise ConfigError(
            f"the app {app.name!r} uses throttle_flask and has not set it up, so nothing would be "
            "limited: call Throttle(app), or init_app(app)"
        )
    return site


def current_visit() -> FlaskVisit:
    on_request: Any = vars(request._get_current_object())  # type: ignore[attr-defined]
    if "_throttle_visit" not in on_request:
        on_request["_throttle_visit"] = FlaskVisit(site_of(current_app))
    visit: FlaskVisit = on_request["_throttle_visit"]
    return visit
