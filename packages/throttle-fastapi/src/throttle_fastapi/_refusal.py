"""A refusal as an exception, and who words it."""

import inspect
from typing import Any

from fastapi import HTTPException, Response
from fastapi.concurrency import run_in_threadpool
from starlette.applications import Starlette
from starlette.exceptions import WebSocketException
from starlette.requests import HTTPConnection

from throttle_core import Decision
from throttle_core.views import status_of

from ._visit import visit_of, visits_in

POLICY_VIOLATION = 1008


class Refused(HTTPException):
    """A limit refused the request, with 429, 403 or 503."""

    def __init__(self, decision: Decision) -> None:
        HTTPException.__init__(self, *status_of(decision), headers=dict(decision.headers))
        self.decision = decision


class _RefusedOnASocket(WebSocketException, Refused):
    """For when no HTTP response can be sent. No handler for a status takes it, and it closes."""

    def __init__(self, decision: Decision) -> None:
        self.decision, self.headers = decision, None
        self.code = self.status_code = POLICY_VIOLATION
        self.reason = self.detail = status_of(decision)[1]


def raise_if_refused(decision: Decision, connection: HTTPConnection) -> Decision:
    if not decision:
        raise Refused(decision) if can_be_answered(connection) else _RefusedOnASocket(decision)
    return decision


def can_be_answered(connection: HTTPConnection) -> bool:
    if connection.scope["type"] == "http":
        return True
    extensions = connection.scope.get("extensions") or ()
    return "websocket.http.response" in extensions and not visit_of(connection).has_answered


class _Handler:
    """Stands in for one of an app's handlers, so that the visit learns what the response is."""

    def __init__(self, theirs: Any) -> None:
        self.theirs = theirs

    async def __call__(self, connection: HTTPConnection, error: Exception) -> Any:
        if isinstance(error, Refused):
            return await word(connection, error, self.theirs)
        return await _call(self.theirs, connection, error)


def take_over_handlers(app: Starlette) -> None:
    handlers = app.exception_handlers
    for key in {Refused} | {429, 403, 503} & handlers.keys():
        if not isinstance(handlers.get(key), _Handler):
            handlers[key] = _Handler(handlers.get(key))


async def word(connection: HTTPConnection, refused: Refused, handler: Any = None) -> Any:
    """By this handler, or else by one of the site's: a mounted app inherits none."""
    for visit in reversed(visits_in(connection.scope)):
        visit.refusal = refused.decision
        for key in (refused.status_code, Refused):
            handler = handler or getattr(visit.site.app.exception_handlers.get(key), "theirs", None)
    if handler is not None:
        return await _call(handler, connection, refused)
    ours = refused.decision.response
    assert ours is not None
    response = Response(ours.body, ours.status or refused.status_code)
    response.raw_headers = [(name.lower().encode(), value.encode()) for name, value in ours.headers]
    return response


async def _call(handler: Any, connection: HTTPConnection, error: Exception) -> Any:
    if any(map(inspect.iscoroutinefunction, (handler, type(handler).__call__))):
        return await handler(connection, error)
    return await run_in_threadpool(handler, connection, error)
