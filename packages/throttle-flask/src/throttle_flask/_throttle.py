"""The extension: it puts the site's check before the view, and the headers on the response."""

from collections.abc import Callable
from functools import wraps
from typing import Any, Unpack

from flask import Flask, Response, current_app, has_app_context

from throttle_core import ConfigError, Limiter, LimiterOptions
from throttle_core.views import Rates

from ._places import KeepingPlaces
from ._refusal import Refused, raise_if_refused, word
from ._site import EXTENSION, FlaskSite
from ._visit import current_visit


class Throttle:
    """Takes a `Limiter` or the options for one. `THROTTLE_*` in `app.config` win over these.

    `per_view` is a limit for each route that has none of its own.
    """

    def __init__(
        self,
        app: Flask | None = None,
        limiter: Limiter | None = None,
        *,
        per_view: Rates | None = None,
        **options: Unpack[LimiterOptions],
    ) -> None:
        self._options = {"limiter": limiter, "per_view": per_view, **options}
        self._limiter = limiter
        if app is not None:
            self.init_app(app)

    def init_app(self, app: Flask) -> None:
        if not isinstance(app, Flask):
            raise ConfigError(
                f"Throttle takes the Flask app, not a {type(app).__name__}; for a blueprint, use "
                'limit("60/minute")(blueprint)'
            )
        if EXTENSION in app.extensions:
            raise ConfigError(f"the app {app.name!r} has a Throttle already: give it just one")
        site = app.extensions[EXTENSION] = FlaskSite(app, self._options)
        self._limiter = site.limiter
        # Not hooks, whose order would depend on when the app's own were added.
        app.preprocess_request = _wording_refusals(app.preprocess_request)  # type: ignore[method-assign]
        app.dispatch_request = _wording_refusals(_checked_first(app.dispatch_request))  # type: ignore[method-assign]
        app.handle_user_exception = _wording_refusals(app.handle_user_exception)  # type: ignore[method-assign]
        app.process_response = _with_headers(app.process_response)  # type: ignore[method-assign]
        app.wsgi_app = KeepingPlaces(app.wsgi_app)  # type: ignore[method-assign]
        app.teardown_request(_finish_after_an_error)

    @property
    def limiter(self) -> Limiter:
        """The current app's; outside an app context, that of the app that was set up last."""
        if has_app_context() and (site := current_app.extensions.get(EXTENSION)):
            return site.limiter  # type: ignore[no-any-return]
        if self._limiter is None:
            raise ConfigError("this Throttle has no limiter yet: call init_app(app) first")
        return self._limiter


def _checked_first(dispatch: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(dispatch)
    def checked(*args: Any) -> Any:
        visit = current_visit()
        raise_if_refused(visit.enter(visit.request, visit.route))
        return dispatch(*args)

    return checked


def _wording_refusals(step: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(step)
    def wording(*args: Any) -> Any:
        visit = current_visit()
        try:
            return step(*args)
        except Refused as refused:
            visit.refusal = refused.decision
            return word(refused)

    return wording


def _with_headers(process: Callable[..., Response]) -> Callable[..., Response]:
    @wraps(process)
    def with_headers(*args: Any) -> Response:
        *context, response = args
        visit = current_visit()
        if visit.is_due(response.status_code):
            visit.leave(visit.request, visit.route)
        if (refusal := visit.unworded_refusal) is not None:
            visit.refusal = refusal
            response = _replacing(response, current_app.make_response(word(Refused(refusal))))
        response = visit.response = process(*context, response)
        taken = {name.lower() for name, _ in response.headers}
        for name, value in visit.finish(response.status_code):
            if name.lower() not in taken:
                response.headers.add(name, value)
        return response

    return with_headers


def _replacing(answer: Response, refusal: Response) -> Response:
    for name, value in answer.headers:
        if name.lower().startswith("access-control-"):
            refusal.headers.setdefault(name, value)
    answer.close()
    return refusal


def _finish_after_an_error(error: BaseException | None) -> None:
    """In debug and testing, an exception leaves the app with no response."""
    if isinstance(error, Exception):
        current_visit().finish(500)
