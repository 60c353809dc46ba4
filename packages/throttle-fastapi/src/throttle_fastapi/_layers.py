"""Three layers in an app's stack, placed so that the order of its own middleware is no matter.

From the outside in: `Headers`, the app's handler for 500, `LateRefusals`, the app's middleware, its
other handlers, `SiteCheck`, and its router.
"""

from dataclasses import dataclass

from starlette.requests import HTTPConnection, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from throttle_core import Decision

from ._refusal import POLICY_VIOLATION, Refused, can_be_answered, raise_if_refused, word
from ._site import FastAPISite
from ._threads import may_outlive_its_task, run_apart
from ._visit import FastAPIVisit, visits_in

# Before a handshake is accepted, the server sends a close as a 403.
_STARTS = {
    "http.response.start": 200,
    "websocket.http.response.start": 200,
    "websocket.accept": 101,
    "websocket.close": 403,
}


@dataclass
class SiteCheck:
    """A refusal that is raised here meets the app's handlers and then all its middleware."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        runs_apart = False
        for visit in visits_in(scope):
            if visit.has_entered:
                continue
            if visit.mount is None:
                visit.root_path = scope.get("root_path", "")  # Middleware may have changed it.
            entry = visit.site.next_entry(scope, visit.mount)
            if entry and entry.app:
                visit.mount = entry  # Its own check comes after its own middleware.
                continue
            connection = _connection(scope, receive, send)
            route = entry.route_for(scope.get("method", "GET")) if entry else None
            raise_if_refused(await visit.aenter(visit.describe(connection), route), connection)
            runs_apart = runs_apart or may_outlive_its_task(visit, route, scope)
        try:
            rest = self.app(scope, receive, send)
            await (run_apart(rest, visits_in(scope)) if runs_apart else rest)
        except ExceptionGroup as group:
            refusals, others = group.split(Refused)
            if others or not refusals:
                raise
            raise _first_in(refusals) from None  # A task group has wrapped it.


@dataclass
class LateRefusals:
    """One that the app's middleware raised has missed the handlers, and would become a 500."""

    app: ASGIApp

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self.app(scope, receive, send)
        except Refused as refused:
            if scope["type"] == "http" and visits_in(scope)[-1].has_answered:
                raise
            await _refuse(refused.decision, scope, receive, send)


@dataclass
class Headers:
    """Adds ours to every response, after charging a request that never reached the router."""

    app: ASGIApp
    site: FastAPISite

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        self.site.keep_current()
        visit = FastAPIVisit(self.site, scope)
        is_replaced = False

        async def send_with_headers(message: Message) -> None:
            if not visit.has_answered and message["type"] in _STARTS:
                ours = await visit.afinish(_status_in(message))
                visit.has_answered = True
                if message["type"] != "websocket.close":
                    message = _adding(message, [(n.lower().encode(), v.encode()) for n, v in ours])
            await send(message)

        async def send_unless_refused(message: Message) -> None:
            nonlocal is_replaced
            is_start = not visit.has_answered and message["type"] in _STARTS
            if is_start and visit.is_due(_status_in(message)):
                route = visit.route_of(scope)
                await visit.aleave(visit.describe(_connection(scope, receive, send)), route)
                if (refusal := visit.unworded_refusal) is not None:
                    is_replaced = True
                    keeping = _keeping_cors_of(message, send_with_headers)
                    await _refuse(refusal, scope, receive, keeping)
            if not is_replaced:
                await send_with_headers(message)

        try:
            await self.app(scope, receive, send_unless_refused)
        except Exception:  # Not a cancellation, or hanging up would get a guess refunded.
            await visit.afinish(500)
            raise
        finally:
            task = visit.abandoned
            await visit.arelease(after=None if task is None else lambda: task)
        visit.check_awaited()  # A stream or a WebSocket may have charged since it began.


async def _refuse(decision: Decision, scope: Scope, receive: Receive, send: Send) -> None:
    connection = _connection(scope, receive, send)
    if not can_be_answered(connection):
        await send({"type": "websocket.close", "code": POLICY_VIOLATION})
    elif (response := await word(connection, Refused(decision))) is not None:
        await response(scope, receive, send)


def _first_in(error: Exception) -> Exception:
    return _first_in(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error


def _status_in(message: Message) -> int:
    return int(message.get("status", _STARTS[message["type"]]))


def _keeping_cors_of(answer: Message, send: Send) -> Send:
    lines = answer.get("headers", ())
    cors = [(name, value) for name, value in lines if name.lower().startswith(b"access-control-")]

    async def keeping(message: Message) -> None:
        await send(_adding(message, cors) if message["type"].endswith(".start") else message)

    return keeping


def _adding(message: Message, lines: list[tuple[bytes, bytes]]) -> Message:
    """A copy, as Starlette sends a Response's own list. What the message has already is kept."""
    theirs = list(message.get("headers") or ())
    taken = {name.lower() for name, _ in theirs}
    return {**message, "headers": theirs + [line for line in lines if line[0].lower() not in taken]}


def _connection(scope: Scope, receive: Receive, send: Send) -> HTTPConnection:
    return (Request if scope["type"] == "http" else WebSocket)(scope, receive, send)
