"""A refusal as an exception, and who words it."""

from typing import Any, Self

from flask import current_app, request
from flask.typing import ResponseReturnValue
from werkzeug import exceptions
from werkzeug.wrappers import Response

from throttle_core import Decision
from throttle_core.views import status_of


class Refused(exceptions.HTTPException):
    """A limit refused the request. Each is also Werkzeug's exception for its 429, 403 or 503."""

    retry_after: Any

    def __new__(cls, decision: Decision) -> Self:
        return super().__new__(_BY_STATUS[status_of(decision)[0]] if cls is Refused else cls)

    def __init__(self, decision: Decision) -> None:
        self.code, description = status_of(decision)
        super().__init__(description)
        self.decision = decision
        self.retry_after = decision.retry_after

    def get_response(self, environ: Any = None, scope: Any = None) -> Response:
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
    if not decision:
        raise Refused(decision)
    return decision


def word(refused: Refused) -> ResponseReturnValue:
    """In Flask's own order of handlers, but a catch-all is passed over: it would make a 500."""
    for code in (refused.code, None):
        for blueprint in (*request.blueprints, None):
            handlers = current_app.error_handler_spec.get(blueprint, {}).get(code, {})
            for kind in type(refused).__mro__:
                if kind in handlers and (code or kind is Refused):
                    return current_app.ensure_sync(handlers[kind])(refused)  # type: ignore[no-any-return]
    return refused.get_response()
