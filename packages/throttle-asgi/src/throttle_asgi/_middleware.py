"""The ASGI adapter. It only translates: all policy is in the core."""

from __future__ import annotations  # Or each request would evaluate those of its closure.

import asyncio
import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from functools import lru_cache
from typing import Any, NoReturn, Unpack

from throttle_core import ConfigError, Limiter, LimiterOptions, Request, Response, make_limiter
from throttle_core.serving import LimiterHolder, find_loop, read_signature
from throttle_core.views import Site, Visit, describe_request

from . import _frameworks

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
# Frameworks each declare their own types for the three arguments.
App = Callable[[Any, Any, Any], Awaitable[None]]

_CLIENT_CLOSED_REQUEST = 499  # The status that nginx logs for a client that hung up.
_STARTS = {"http.response.start", "websocket.accept", "websocket.http.response.start"}


class _ClientGone(Exception):
    pass


class _AsgiVisit(Visit):
    hang_up = _ClientGone
    holds_a_thread = False

    async def asleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)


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
        self._site = Site({"limiter": make_limiter(limiter, options, app)})
        self._has_own_limiter = limiter is None
        self._root = _frameworks.find_root(app)
        _frameworks.forbid_starting_alone(app)

    @property
    def limiter(self) -> Limiter:  # type: ignore[override]
        """The limiter, for calls such as `hit` and `reset`."""
        return self._site.limiter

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
        visit = _AsgiVisit(self._site, find_loop())
        receive = visit.watch(scope, receive)

        async def send_with_headers(message: Message) -> None:
            if message["type"] in _STARTS:
                ours = await visit.afinish(message.get("status", 101))
                message = {**message, "headers": _with(message.get("headers") or (), ours)}
            elif message["type"] == "websocket.close":
                await visit.afinish(403)  # Before the handshake is accepted, the server sends that.
            await send(message)

        try:
            try:
                decision = await visit.aenter(_describe(scope, self._root))
            except _ClientGone:
                # Nobody reads this response, but servers and outer middleware insist on one.
                await send_with_headers(
                    {"type": "http.response.start", "status": _CLIENT_CLOSED_REQUEST}
                )
                return await send({"type": "http.response.body"})
            if refusal := decision.response:
                await _refuse(refusal, scope, receive, send)
            else:
                # On a repeat, only the outer layer sees the status that `count_if` must judge.
                await self.app(scope, receive, send if visit.is_repeat else send_with_headers)
        except Exception:  # Not a cancellation, or hanging up would get a guess refunded.
            if not visit.is_repeat:
                await visit.afinish(500)
            raise
        finally:
            if not visit.is_repeat:
                await visit.arelease()


def _describe(scope: Scope, apps_root: str | None) -> Request:
    path, client = scope["path"], scope.get("client")
    others: tuple[str, ...] = ()
    # Some servers put the mount point before the path, and some do not.
    if root := scope.get("root_path") if apps_root is None else apps_root:
        if f"{path}/".startswith(f"{root}/"):
            path = path[len(root) :]
        elif root in path:
            # Quart and Django cut it off in mid-segment too, and Litestar wherever it stands.
            others = (path.partition(root)[2],)
    method = scope.get("method", "GET")  # A WebSocket handshake has none.
    query = scope.get("query_string", b"").decode("latin-1")
    return describe_request(
        None, method, path, client[0] if client else None, query, scope, {}, others
    )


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
