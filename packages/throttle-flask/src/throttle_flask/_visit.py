"""The request that Flask is serving, as throttle sees it."""

import threading
import time
from collections import ChainMap

import flask

from throttle_core import Request
from throttle_core.views import Route, Visit, describe_request

from ._internals import get_app, get_request
from ._site import FlaskSite, get_site

SERVED_VISITS = "throttle.flask_visits"
"""In the environ while the app runs: the visits to release when the response has been sent."""


class FlaskVisit(Visit):
    site: FlaskSite
    response: flask.Response | None = None
    _request: Request | None = None

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def describe(self) -> Request:
        """Return Flask's request as the core reads it."""
        if self._request is None:
            native = get_request()
            params = native.view_args or {}
            if at_first := getattr(native, "_throttle_view_args", None):
                params = ChainMap(params, at_first)
            self._request = describe_request(
                native,
                method=native.method,
                path=native.path,
                peer=native.remote_addr,
                query=native.environ.get("QUERY_STRING", ""),
                raw=native.environ,
                params=params,
            )
        return self._request

    def find_route(self) -> Route | None:
        native = get_request()
        return self.site.find_route_of(native.endpoint, native.method)

    def release(self) -> None:
        self._request = self.response = None
        super().release()


def find_visit() -> FlaskVisit | None:
    return getattr(get_request(), "_throttle_visit", None)


def ensure_visit() -> FlaskVisit:
    """Return the current request's visit. A request gets one only when something checks it."""
    native = get_request()
    if (visit := getattr(native, "_throttle_visit", None)) is None:
        visit = native._throttle_visit = FlaskVisit(get_site(get_app()))
        visit.has_entered = not visit.site.checks_every_request()
        if (served := native.environ.get(SERVED_VISITS)) is not None:
            served.append(visit)
            visit.threads = threading
    return visit
