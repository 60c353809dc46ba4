"""A response on its way out, where it gets our headers or is replaced by a refusal."""

from collections.abc import Iterable
from functools import partial
from typing import Any

from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from throttle_core import Decision

from ._errors import POLICY_VIOLATION
from ._handlers import call_handler, render
from ._site import StarletteSite
from ._visit import VISITS, StarletteVisit, open_connection

# The messages that begin a response. Before a handshake is accepted, a close is sent as a 403.
_DEFAULT_STATUS = {
    "http.response.start": 200,
    "websocket.http.response.start": 200,
    "websocket.accept": 101,
    "websocket.close": 403,
}


class Responder:
    """Stands between the app and the server's `send`, for one request."""

    __slots__ = ("_is_replaced", "_receive", "_scope", "_send", "_visit")

    def __init__(self, visit: StarletteVisit, scope: Scope, receive: Receive, send: Send) -> None:
        self._visit, self._scope, self._receive, self._send = visit, scope, receive, send
        self._is_replaced = False

    async def send(self, message: Message) -> None:
        """Pass a message on. The one that begins the response ends the request's checks."""
        visit, kind = self._visit, message["type"]
        if not visit.has_answered and kind in _DEFAULT_STATUS:
            status = message.get("status") or _DEFAULT_STATUS[kind]
            if visit.is_due(status):
                await self._charge_early_answer(message.get("headers") or ())
            if not self._is_replaced:
                headers = await visit.afinish(status)
                visit.has_answered = True
                if headers and kind != "websocket.close":
                    message = _add_missing(message, headers)
        if not self._is_replaced:
            await self._send(message)

    async def refuse(self, decision: Decision, send: Send | None = None) -> None:
        """Send a refusal that the app's own exception middleware cannot render."""
        visit, scope, send = self._visit, self._scope, send or self.send
        if not visit.can_respond(scope):
            return await send({"type": "websocket.close", "code": POLICY_VIOLATION})
        connection = open_connection(scope, self._receive, send)
        if (response := await render(connection, visit.site.refusal_type(decision))) is not None:
            await response(scope, self._receive, send)

    async def fail(self) -> None:
        """Count a request whose app has raised. The error page finishes those that it answers."""
        visit = self._visit
        awaits_page = self._scope["type"] == "http" and not visit.has_answered
        if awaits_page and visit.is_due(500):
            await self._charge_early_answer(())
        # In debug mode Starlette sends a traceback, and calls no handler.
        if not awaits_page or visit.site.app.debug:
            await visit.afinish(500)

    async def _charge_early_answer(self, lines: Iterable[tuple[bytes, bytes]]) -> None:
        """Charge a request that was answered before its view. A refusal replaces that answer."""
        visit, scope = self._visit, self._scope
        visit.watches_client = False  # The answer is ready, so a hang-up now saves no work.
        connection = open_connection(scope, self._receive, self._send)
        await visit.aleave(visit.describe(connection), visit.find_route(scope))
        if (refusal := visit.unworded_refusal) is None:
            return
        kept = visit.select_kept_headers(
            (k.decode("latin-1"), v.decode("latin-1")) for k, v in lines
        )

        async def send_with_kept_headers(message: Message) -> None:
            is_start = message["type"].endswith(".start")
            await self.send(_add_missing(message, kept, "latin-1") if is_start else message)

        await self.refuse(refusal, send_with_kept_headers)
        self._is_replaced = True


async def render_error_page(
    site: StarletteSite, request: Request, error: Exception, theirs: Any
) -> ASGIApp:
    """Stand in for an app's handler for 500, whose response is sent outside all middleware.

    That response gets our headers too, and its status is the one that `count_if` judges.
    """
    visit = next((each for each in request.scope.get(VISITS, ()) if each.site is site), None)
    try:
        page: ASGIApp = await call_handler(theirs or _render_500, request, error)
    except Exception:
        if visit is not None:
            await visit.afinish(500)
        raise
    if visit is None:
        return page
    ours = partial(_send_error_page, page, visit)
    vars(ours)["status_code"] = getattr(page, "status_code", None)  # Tracers judge the error by it.
    return ours


async def _send_error_page(
    page: ASGIApp, visit: StarletteVisit, scope: Scope, receive: Receive, send: Send
) -> None:
    responder = Responder(visit, scope, receive, send)

    async def send_with_or_without_headers(message: Message) -> None:
        try:
            await responder.send(message)
        except Exception:
            if visit.has_answered:
                raise
            # The app's `headers=` function has raised, which may be the very cause of this page.
            visit.has_answered = True
            await send(message)

    await page(scope, receive, send_with_or_without_headers)


async def _render_500(request: Request, error: Exception) -> PlainTextResponse:
    return PlainTextResponse("Internal Server Error", 500)


def _add_missing(
    message: Message, headers: Iterable[tuple[str, str]], encoding: str = "utf-8"
) -> Message:
    """Return a copy, since Starlette sends a `Response`'s own list and the app may reuse that."""
    lines = [*(message.get("headers") or ())]
    taken = [*map(bytes.lower, dict(lines))]
    for name, value in headers:
        if (encoded := name.lower().encode()) not in taken:
            lines.append((encoded, value.encode(encoding)))
    return {**message, "headers": lines}
