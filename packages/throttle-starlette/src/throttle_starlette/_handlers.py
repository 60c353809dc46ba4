"""Who renders a refusal: the app's exception handler if it has one, or else the limiter."""

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import HTTPConnection
from starlette.responses import Response

from ._errors import ClientGone, Refused
from ._visit import VISITS

_STATUSES = (429, 403, 503)
_THEIRS = "_throttle_replaced_handler"


def take_over_handlers(app: Starlette) -> None:
    """Wrap each handler that may get a refusal, and add one that comes before any catch-all."""
    handlers = app.exception_handlers
    handlers[ClientGone] = render_gone
    for key in {Refused, *filter(_may_get_a_refusal, handlers)}:
        replace_handler(app, key, _handle_refusal)


def replace_handler(app: Starlette, key: Any, ours: Callable[..., Awaitable[Any]]) -> None:
    """Put `ours(connection, error, their_handler)` in the place of a handler, once."""
    theirs = app.exception_handlers.get(key)

    # New Relic's agent awaits only a real function, and not an object with an async `__call__`.
    async def handle(connection: HTTPConnection, error: Exception) -> Any:
        return await ours(connection, error, theirs)

    if not hasattr(theirs, _THEIRS):
        setattr(handle, _THEIRS, theirs)
        app.exception_handlers[key] = handle


async def render(connection: HTTPConnection, refused: Refused, handler: Any = None) -> Any:
    """Return a refusal's response, from this handler or else from one of the site's.

    A mounted app inherits no handlers, which is why the site's are looked up here.
    """
    for visit in reversed(connection.scope.get(VISITS, ())):
        visit.refusal = refused.decision
        for key in (refused.status_code, visit.site.refusal_type, Refused):
            handler = handler or getattr(visit.site.app.exception_handlers.get(key), _THEIRS, None)
    if handler is not None:
        return await call_handler(handler, connection, refused)
    ours = refused.decision.response
    assert ours is not None
    response = Response(ours.body, ours.status or refused.status_code)
    response.raw_headers = [(name.lower().encode(), value.encode()) for name, value in ours.headers]
    return response


async def render_gone(connection: HTTPConnection, error: Any) -> Response:
    """Return a response that nobody reads, because middleware and servers insist on one."""
    return Response(status_code=error.status_code)


async def call_handler(handler: Any, connection: HTTPConnection, error: Exception) -> Any:
    """Call a sync or async exception handler, as Starlette does."""
    if any(map(inspect.iscoroutinefunction, (handler, type(handler).__call__))):
        return await handler(connection, error)
    return await run_in_threadpool(handler, connection, error)


async def _handle_refusal(connection: HTTPConnection, error: Exception, theirs: Any) -> Any:
    if isinstance(error, Refused):
        return await render(connection, error, theirs)
    return await call_handler(theirs, connection, error)


def _may_get_a_refusal(key: object) -> bool:
    return key in _STATUSES or (isinstance(key, type) and issubclass(key, Refused))
