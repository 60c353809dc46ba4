"""The ASGI adapter. It only translates: all policy is in the core."""

from __future__ import annotations  # Or each request would evaluate those of its closure.

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from contextlib import closing
from functools import lru_cache
from typing import Any, NoReturn, Unpack

from throttle_core import ConfigError, Limiter, LimiterOptions, Response, make_limiter
from throttle_core.serving import Inbox, Keeper, LimiterHolder, read_signature

from . import _frameworks
from ._scope import Scope, ScopeRequest

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
# Frameworks each declare their own types for the three arguments.
App = Callable[[Any, Any, Any], Awaitable[None]]

_CLIENT_CLOSED_REQUEST = 499  # The status that nginx logs for a client that hung up.
_STARTS = {"http.response.start", "websocket.accept", "websocket.http.response.start"}


class ThrottleMiddleware(LimiterHolder):
    """Limits an ASGI app. Takes a `Limiter` or the options for one, and keeps it as `.limiter`.

    The app finds the decision in `scope["throttle.decision"]`.
    """

    def __init__(
        self, app: App, limiter: Limiter | None = None, **options: Unpack[LimiterOptions]
    ) -> None:
        if not _takes(app, "scope", "receive", "send"):
            raise ConfigError(
                f"app is a {type(app).__name__}, not an ASGI app that takes (scope, receive, "
                "send); for a WSGI app, import ThrottleMiddleware from throttle_wsgi"
            )
        if limiter is None and _frameworks.is_litestar_route(app):
            raise ConfigError(_frameworks.PER_ROUTE)
        self.app = app
        self.limiter = make_limiter(limiter, options, app)
        self._has_own_limiter = limiter is None
        self._root = _frameworks.find_root(app)
        _frameworks.forbid_starting_alone(app)

    def prepare(self, **options: object) -> NoReturn:
        """Raise `ConfigError`. The `sanic` command calls this, and cannot serve an ASGI app."""
        raise ConfigError(_frameworks.SANIC_FIX)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            token = _frameworks.IN_WRAPPED_LIFESPAN.set(True)
            try:
                return await self.app(scope, receive, send)
            finally:
                _frameworks.IN_WRAPPED_LIFESPAN.reset(token)
        if self._has_own_limiter and _frameworks.is_routed_by_litestar(scope):
            # Another middleware hid the route at set-up. Litestar logs errors only in debug mode.
            logging.getLogger("throttle").error("%s", _frameworks.PER_ROUTE)
            raise ConfigError(_frameworks.PER_ROUTE)
        limiter, request = self.limiter, ScopeRequest(scope, self._root)
        outer = scope.get("throttle.decision")
        if outer is not None and scope.get("throttle.adapter") is self:
            outer = None  # Our own: the scope is being used again, for another request.
        decision = await limiter.adecide(request, limiter.clock(), within=outer)
        # In place, since middleware outside ours reads what the app adds, such as its route.
        scope["throttle.decision"], scope["throttle.adapter"] = decision, self
        if refusal := decision.response:
            request.detach()
            return await _refuse(refusal, scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] in _STARTS:
                ours = await limiter.afinish(decision, message.get("status", 101))
                message = {**message, "headers": _with(message.get("headers") or (), ours)}
            elif message["type"] == "websocket.close":
                # Before the handshake is accepted, the server sends this as a 403.
                await limiter.afinish(decision, 403)
            await send(message)

        # If the decision is an outer layer's, so are its wait and its slots.
        keeper = None if decision is outer else Keeper(limiter, decision, _running_loop())
        try:
            if keeper and decision.delay:
                await self._serve_queued(decision.delay, scope, receive, send_with_headers)
            else:
                await self.app(scope, receive, send_with_headers)
        except Exception:  # Not a cancellation, or hanging up would get a guess refunded.
            await limiter.afinish(decision, 500)
            raise
        finally:
            request.detach()
            if keeper:
                await keeper.release()

    async def _serve_queued(self, delay: float, scope: Scope, receive: Receive, send: Send) -> None:
        """Call the app when the request's turn comes, unless its client has hung up by then."""
        with closing(Inbox(scope, receive)) as inbox:
            if await inbox.wait(asyncio.sleep(delay), _running_loop()):
                return await self.app(scope, inbox.receive, send)
        # Nobody reads this response, but servers and outer middleware insist on one.
        await send({"type": "http.response.start", "status": _CLIENT_CLOSED_REQUEST})
        await send({"type": "http.response.body"})


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:  # Trio
        return None


async def _refuse(response: Response, scope: Scope, receive: Receive, send: Send) -> None:
    kind = "http.response"
    if scope["type"] == "websocket":
        if (await receive())["type"] != "websocket.connect":
            return
        kind = "websocket.http.response"
        if kind not in (scope.get("extensions") or ()):
            return await send({"type": "websocket.close", "code": 1008})
    headers = _with((), response.headers)
    await send({"type": f"{kind}.start", "status": response.status, "headers": headers})
    await send({"type": f"{kind}.body", "body": response.body, "more_body": False})


def _with(
    theirs: Iterable[tuple[bytes, bytes]], ours: Iterable[tuple[str, str]]
) -> list[tuple[bytes, bytes]]:
    """A new list: their headers, and each of ours that they have not set."""
    headers = [*theirs]
    taken = [*map(bytes.lower, dict(headers))]
    for name, value in ours:
        if (encoded := _encode_name(name)) not in taken:
            headers.append((encoded, value.encode()))
    return headers


@lru_cache(maxsize=64)
def _encode_name(name: str) -> bytes:
    return name.lower().encode()


def is_asgi(app: object) -> bool:
    """An app that takes any arguments might be WSGI too, so then it has to be async."""
    is_async = any(map(inspect.iscoroutinefunction, (app, type(app).__call__)))
    return _takes(app, "scope", "receive", "send") and (is_async or not _takes(app, "a", "b"))


def _takes(app: Any, *arguments: str) -> bool:
    try:
        read_signature(app, follow_wrapped=False).bind(*arguments)
    except TypeError:
        return False
    except ValueError:
        pass  # Compiled code may publish no signature.
    return True
