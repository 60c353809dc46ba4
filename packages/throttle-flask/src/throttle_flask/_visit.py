"""The request that Flask is serving, as throttle sees it, and its refusal as an exception."""

import threading
import time
from collections import ChainMap
from typing import Any, Self

import flask
from flask import current_app, request
from flask.typing import ResponseReturnValue
from werkzeug import exceptions
from werkzeug.wrappers import Response

from throttle_core import Decision, Request
from throttle_core.views import Route, Visit, describe_request, status_of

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


class Refused(exceptions.HTTPException):
    """A limit refused the request.

    Each one is also Werkzeug's exception for its status, so `errorhandler(429)` takes it too.

    Attributes:
        decision: The refusal.
        code: 429; 403 for a blocked client; 503 if the store is down and the limit fails closed.
        retry_after: The seconds until the request would pass, or None.
    """

    retry_after: Any

    def __new__(cls, decision: Decision) -> Self:
        """Choose the subclass for the refusal's status."""
        return super().__new__(_BY_STATUS[status_of(decision)[0]] if cls is Refused else cls)

    def __init__(self, decision: Decision) -> None:
        """Take the decision that refused the request."""
        self.code, description = status_of(decision)
        super().__init__(description)
        self.decision = decision
        self.retry_after = decision.retry_after

    def get_response(self, environ: Any = None, scope: Any = None) -> Response:
        """Return the limiter's own response, for an app that has no handler."""
        ours = self.decision.response
        assert ours is not None
        # A list, or Werkzeug would give the empty body of a HEAD a Content-Length of 0.
        return current_app.response_class([ours.body], ours.status, list(ours.headers))


class _TooManyRequests(Refused, exceptions.TooManyRequests):
    pass


class _Forbidden(Refused, exceptions.Forbidden):
    pass


class _ServiceUnavailable(Refused, exceptions.ServiceUnavailable):
    pass


_BY_STATUS: dict[int, Any] = {429: _TooManyRequests, 403: _Forbidden, 503: _ServiceUnavailable}


def raise_if_refused(decision: Decision) -> Decision:
    if not decision.allowed:
        raise Refused(decision)
    return decision


def render(refused: Refused) -> ResponseReturnValue:
    """In Flask's own order of handlers, but a catch-all is passed over: it would make a 500."""
    for code in (refused.code, None):
        for blueprint in (*request.blueprints, None):
            handlers = current_app.error_handler_spec.get(blueprint, {}).get(code, {})
            for kind in type(refused).__mro__:
                if kind in handlers and (code or kind is Refused):
                    return current_app.ensure_sync(handlers[kind])(refused)  # type: ignore[no-any-return]
    return refused.get_response()
