"""The steps of a Flask app that are wrapped, so that the order of its own hooks is no matter.

Flask runs them in this order: `wsgi_app`, which runs `preprocess_request`, `dispatch_request`,
`handle_user_exception` if either raised, and `process_response`. A refusal is rendered in the step
that raised it, before a catch-all error handler can turn it into a 500.
"""

import inspect
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import dataclass
from functools import wraps
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Flask, Response
from flask.typing import ResponseReturnValue

from ._internals import get_app, get_header_list, get_request, take_errors
from ._site import FlaskSite
from ._visit import (
    SERVED_VISITS,
    FlaskVisit,
    Refused,
    ensure_visit,
    find_visit,
    render,
)

_Step = Callable[..., Any]


def hook_into(app: Any, site: FlaskSite) -> None:
    app.wsgi_app = ReleaseMiddleware(app.wsgi_app)
    app.preprocess_request = _wrap_preprocess(app.preprocess_request, site)
    app.dispatch_request = _wrap_dispatch(app.dispatch_request, site)
    app.handle_user_exception = _wrap_error_handling(app.handle_user_exception)
    take_errors(app, Refused, _render_refusal)
    app.process_response = _wrap_response(app.process_response, app, site)


def _wrap_preprocess(preprocess: _Step, site: FlaskSite) -> _Step:
    @wraps(preprocess)
    def preprocess_request(*args: Any) -> Any:
        site.relist_if_routes_were_added()
        if (request := get_request()).view_args:
            # A `url_value_preprocessor` or a hook may take out a value that a limit counts by.
            request._throttle_view_args = dict(request.view_args)
        try:
            return preprocess(*args)
        except Refused as refused:
            return _handle(refused, *args)

    return preprocess_request


def _wrap_dispatch(dispatch: _Step, site: FlaskSite) -> _Step:
    """The site's check comes here: after every `before_request` hook, and before the view."""

    @wraps(dispatch)
    def dispatch_request(*args: Any) -> Any:
        try:
            if site.checks_every_request():
                visit = ensure_visit()
                if not (decision := visit.enter(visit.describe(), visit.find_route())).allowed:
                    raise Refused(decision)
            return dispatch(*args)
        except Refused as refused:
            return _handle(refused, *args)

    return dispatch_request


def _wrap_error_handling(handle: _Step) -> _Step:
    """An error handler may charge a rule too."""

    @wraps(handle)
    def handle_user_exception(*args: Any) -> Any:
        try:
            return handle(*args)
        except Refused as refused:
            return _handle(refused, *args[:-1])

    return handle_user_exception


def _wrap_response(process: _Step, app: Flask, site: FlaskSite) -> _Step:
    """Our headers are added after every `after_request` hook."""

    @wraps(process)
    def process_response(*args: Any) -> Any:
        *context, response = args  # Flask 3.2 passes its context first.
        visit = None
        if site.checks_every_request():
            response = _leave(app, visit := ensure_visit(), response)
        response = process(*context, response)
        visit = visit or find_visit()
        if not (visit and visit.is_decided) and is_streamed(response):
            # A charge from the streamed body will need a decision to join.
            (visit := ensure_visit()).get_decision(visit.describe())
        if visit is None:
            # A limited view may have returned this very response before.
            return add_headers(response, []) if HEADERS_MARK in vars(response) else response
        visit.response = add_headers(response, visit.finish(response.status_code))
        return visit.response

    return process_response


def _handle(refused: Refused, *context: Any) -> Any:
    """Go through Flask's own method, where a tracer sees the refusal as it would see an `abort`.

    An extension such as Flask-RESTful may have replaced the app's, to render every error itself.
    """
    handle: _Step = Flask.handle_user_exception
    return handle(get_app(), *context, refused)  # Flask 3.2 passes its context first.


def _render_refusal(refused: Refused) -> ResponseReturnValue:
    ensure_visit().refusal = refused.decision
    return render(refused)


def _leave(app: Flask, visit: FlaskVisit, answer: Response) -> Response:
    """Charge a request that was answered before its view. A refusal replaces that answer."""
    if visit.is_due(answer.status_code):
        visit.leave(visit.describe(), visit.find_route())
    if (refusal := visit.unworded_refusal) is None:
        return answer
    response = app.make_response(_render_refusal(Refused(refusal)))
    kept = visit.select_kept_headers(answer.headers)
    response.headers.extend([pair for pair in kept if pair[0] not in response.headers])
    answer.close()
    return response


# A body that fits a socket's buffer is as good as sent when it is handed over.
# That matters for Flask's test client, which neither reads a body to its end nor closes it.
_SMALL_BODY = 65_536


@dataclass(eq=False)
class ReleaseMiddleware:
    """Wraps `app.wsgi_app`. It keeps a request's slots while the body is sent."""

    app: WSGIApplication

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        visits: list[FlaskVisit] = []
        environ[SERVED_VISITS] = visits
        try:
            body = self.app(environ, start_response)
        except BaseException as error:
            for visit in visits:
                try:
                    if isinstance(error, Exception):  # In debug and testing, it gets no response.
                        visit.finish(500)
                finally:
                    visit.release()
            raise
        finally:
            environ.pop(SERVED_VISITS, None)  # Nothing would release a later one.
        for visit in visits:
            body = _release_after(body, visit)
        return body

    def __getattr__(self, name: str) -> Any:
        """The app's own middleware may have been `app.wsgi_app`, and its attributes still are."""
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.app, name)


def _release_after(body: Iterable[bytes], visit: FlaskVisit) -> Iterable[bytes]:
    response = visit.response
    if not (visit.holds_slots or (response is not None and is_streamed(response))):
        visit.release()
        return body
    has_code_after = response is None or inspect.isgenerator(response.response)
    length = None if response is None or has_code_after else response.content_length
    small = length if length and length <= _SMALL_BODY else None
    return visit.hold(body, small)


def is_streamed(response: Any) -> bool:
    """Whether the app's code runs while the body is sent, and so may yet charge a rule."""
    if hasattr(response.response, "__len__"):
        return False
    return inspect.isgenerator(response.response) or not response.direct_passthrough  # A file.


HEADERS_MARK = "_throttle_headers"
"""The attribute in which a response keeps the headers that we added to it."""


def add_headers(response: Any, ours: list[tuple[str, str]]) -> Response:
    """Return the response with each of our headers that the app has not set itself."""
    if earlier := vars(response).get(HEADERS_MARK):
        # Another thread may be sending this very object, so the new figures go on a copy.
        response = copy(response)
        theirs = [pair for pair in response.headers if pair not in earlier]
        response.headers = type(response.headers)(theirs)
    lines = get_header_list(response.headers)
    taken = [*map(str.lower, dict(lines))]
    added = []
    for pair in ours:
        if pair[0].lower() not in taken:
            added.append(pair)
    if added:
        vars(response)[HEADERS_MARK] = added
        lines += added
    return response  # type: ignore[no-any-return]
