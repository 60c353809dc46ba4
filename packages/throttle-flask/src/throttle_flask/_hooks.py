"""The steps of a Flask app that are wrapped, so that the order of its own hooks is no matter.

Flask runs them in this order: `wsgi_app`, which runs `preprocess_request`, `dispatch_request`,
`handle_user_exception` if either raised, and `process_response`. A refusal is rendered in the step
that raised it, before a catch-all error handler can turn it into a 500.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

from flask import Flask, Response
from flask.typing import ResponseReturnValue

from ._headers import HEADERS_MARK, add_headers
from ._internals import get_app, get_request, take_errors
from ._refusal import Refused, raise_if_refused, render
from ._release import ReleaseMiddleware, is_streamed
from ._site import FlaskSite
from ._visit import FlaskVisit, ensure_visit, find_visit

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
                raise_if_refused(visit.enter(visit.describe(), visit.find_route()))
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
