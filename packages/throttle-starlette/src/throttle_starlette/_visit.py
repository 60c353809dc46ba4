"""One request or WebSocket, as throttle sees it."""

import asyncio
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import anyio
from anyio import from_thread
from starlette.requests import HTTPConnection
from starlette.requests import Request as HTTPRequest
from starlette.routing import Router
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocket

from throttle_core import ConfigError, Decision, Request
from throttle_core.serving import Waiter, find_loop
from throttle_core.views import PlacedLimit, Route, Visit, describe_request

from ._errors import ClientGone, Refused
from ._routing import RouteTable, strip_root
from ._site import StarletteSite

VISITS = "throttle.visits"
"""In the scope: one visit for each site that the request is in, the outermost first."""
CURRENT_VISIT = ContextVar["StarletteVisit | None"]("throttle.visit", default=None)


class StarletteVisit(Visit):
    """One request to a Starlette app.

    Attributes:
        scope: The request's scope, as the latest router got it. None once the request has ended.
        root_path: The mount point of the site's app.
        last_router: The router that has sent the request into a mount.
        mounted_table: The routes of the mounted app or router that the request is on its way to.
        is_routed: Whether the request has passed the site's check, and gone on to the router.
        has_answered: Whether the response has begun.
        abandoned: The rest of the request, if it was cancelled while its endpoint ran on a thread.
        checked_ahead: The limits that were checked as dependencies, before the endpoint.
    """

    site: StarletteSite
    hang_up = ClientGone
    last_router: Router | None = None
    mounted_table: RouteTable | None = None
    is_routed = has_answered = holds_a_thread = False
    abandoned: "asyncio.Future[None] | None" = None
    checked_ahead: tuple[Sequence[PlacedLimit], ...] = ()

    def __init__(self, site: StarletteSite, scope: Scope) -> None:
        """Start a visit, and put it in the scope."""
        super().__init__(site, find_loop())
        self.has_entered = not site.has_site_check
        self.scope: Scope | None = scope
        self.root_path: str = scope.get("root_path", "")
        outer = scope.get(VISITS, ())
        if outer:  # A scope may also be used again, for another request.
            outer = [each for each in outer if not each.has_answered and each.site is not site]
        scope[VISITS] = [*outer, self]

    def sleep(self, seconds: float) -> None:
        """Block the thread, for a queued request."""
        self._forbid_blocking_the_loop()
        time.sleep(seconds)

    def sleep_in_line(self, waiter: Waiter, seconds: float) -> None:
        """Block the thread, for a request that waits for a slot."""
        self._forbid_blocking_the_loop()
        waiter.sleep(seconds, threading.Event())

    async def asleep(self, seconds: float) -> None:
        """Wait for a queued request's turn."""
        await anyio.sleep(seconds)

    def describe(self, connection: HTTPConnection) -> Request:
        """Return the request as the limiter and its callbacks see it."""
        scope = connection.scope
        path, client = scope["path"], scope.get("client")
        has_no_params = self.is_routed and not scope.get("path_params")
        return describe_request(
            connection,
            method=scope.get("method", "GET"),  # A WebSocket handshake has none.
            path=strip_root(path, self.root_path) if self.root_path else path,
            peer=client[0] if client else None,
            query=scope.get("query_string", b"").decode("latin-1"),
            raw=scope,
            params={} if has_no_params else _LazyParams(self, scope),
        )

    async def check_or_raise(
        self, connection: HTTPConnection, limits: Sequence[PlacedLimit]
    ) -> Decision:
        """Charge a view's adjacent limits, and raise `Refused` if any of them refuses."""
        decision = await self.acheck(self.describe(connection), limits)
        if not decision.allowed:
            raise self.build_refusal(decision, connection.scope)
        return decision

    def check_or_raise_blocking(
        self, connection: HTTPConnection, limits: Sequence[PlacedLimit]
    ) -> None:
        """Do the same for a `def` function: through the loop, if this thread can reach it."""
        self.holds_a_thread = True  # AnyIO has only 40, which all `def` endpoints share.
        try:
            from_thread.check_cancelled()
        except RuntimeError:  # Async code has called the function, and not through AnyIO's pool.
            pass
        else:
            from_thread.run(self.check_or_raise, connection, limits)
            return
        if not (decision := self.check(self.describe(connection), limits)).allowed:
            raise self.build_refusal(decision, connection.scope)

    def build_refusal(self, decision: Decision, scope: Scope) -> Refused:
        """Return the exception to raise for a refusal."""
        if self.can_respond(scope):
            return self.site.refusal_type(decision)
        return self.site.socket_refusal_type(decision)

    def can_respond(self, scope: Scope) -> bool:
        """Whether a refusal can be an HTTP response, which on a WebSocket takes an extension."""
        if scope["type"] == "http":
            return True
        extensions = scope.get("extensions") or ()
        return "websocket.http.response" in extensions and not self.has_answered

    def find_route(self, scope: Scope) -> Route | None:
        """Return the route that serves the request, in whichever mounted app that is."""
        node, _ = self.site.table.resolve({**scope, "root_path": self.root_path})
        return node.get_route(scope) if node else None

    async def end(self) -> None:
        """Release the request's slots, and let go of all that refers to the request."""
        task, self.abandoned, self.scope = self.abandoned, None, None
        await self.arelease(after=None if task is None else lambda: task)

    def _forbid_blocking_the_loop(self) -> None:
        if self.loop is not None and self.loop is find_loop():
            raise ConfigError(
                "a `def` function with max_delay was called on the event loop, where its wait "
                "would hold up every request: make it `async def`, or use run_in_threadpool"
            )


class _LazyParams(Mapping[str, Any]):
    """A route's placeholders, which are searched for and converted only if a callback reads one."""

    __slots__ = ("_root_path", "_scope", "_site", "_values")

    def __init__(self, visit: StarletteVisit, scope: Scope) -> None:
        self._site, self._scope = visit.site, scope
        self._root_path = None if visit.is_routed else visit.root_path
        self._values: Mapping[str, Any] | None = None

    def __getitem__(self, name: str) -> Any:
        return self._find()[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._find())

    def __len__(self) -> int:
        return len(self._find())

    def _find(self) -> Mapping[str, Any]:
        if self._values is None:
            scope = self._scope
            if self._root_path is not None:
                _, scope = self._site.table.resolve({**scope, "root_path": self._root_path})
            self._values = self._site.convert_params(scope)
        return self._values


def get_visit(connection: HTTPConnection) -> StarletteVisit:
    """Return a request's visit to the innermost site that it is in.

    Raises:
        ConfigError: The argument is no request, or the app has no `Throttle`.
    """
    if not isinstance(connection, HTTPConnection):
        raise ConfigError(
            f"pass the Request or WebSocket first, not a {type(connection).__name__}: add "
            "`request: Request` to the endpoint"
        )
    visits: Sequence[StarletteVisit] = connection.scope.get(VISITS, ())
    if not visits:
        raise ConfigError(
            "this app uses throttle and has not set it up, so nothing would be limited: "
            "call Throttle(app), or init_app(app)"
        )
    return visits[-1]


def find_current_connection() -> HTTPConnection | None:
    """Return the request or WebSocket that the calling code is serving, or None."""
    if (visit := CURRENT_VISIT.get()) is None or (scope := visit.scope) is None:
        return None
    return HTTPRequest(scope) if scope["type"] == "http" else HTTPConnection(scope)


def open_connection(scope: Scope, receive: Receive, send: Send) -> HTTPConnection:
    """Return Starlette's own object for a request or a WebSocket."""
    return (HTTPRequest if scope["type"] == "http" else WebSocket)(scope, receive, send)
