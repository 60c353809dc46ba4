"""What the middleware must know of particular frameworks. It imports none of them."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from throttle_core import ConfigError

IN_WRAPPED_LIFESPAN = ContextVar("throttle.in_wrapped_lifespan", default=False)
"""Whether the lifespan that is running has come through our middleware."""

PER_ROUTE = (
    "Litestar makes a middleware for each route, so each route would have its own counter: write "
    "DefineMiddleware(ThrottleMiddleware, limiter=Limiter(...)), or else "
    "app.asgi_handler = ThrottleMiddleware(app.asgi_handler, ...)"
)
SANIC_FIX = "Sanic's own server runs no ASGI middleware, so serve the wrapper with uvicorn"
_DEEPEST_WRAPPING = 30


def find_root(app: Any) -> str | None:
    """The mount point that an app goes by, where that is not the one in the scope."""
    if _is_instance(app, "fastapi", "FastAPI"):  # It tells the scope its root_path only later.
        return app.root_path or None
    if _is_instance(app, "django.core.handlers.asgi", "ASGIHandler"):
        return sys.modules["django.conf"].settings.FORCE_SCRIPT_NAME or None
    return "" if _is_instance(app, "sanic", "Sanic") else None


def forbid_starting_alone(wrapped: object) -> None:
    """Have an app's start-up fail unless it comes through our middleware.

    A framework's own command looks for the framework's app in a module. It passes over a wrapper,
    and would serve the app with no limit.
    """
    for app in _unwrap(wrapped):
        if _is_instance(app, "fastapi", "FastAPI"):
            if app.middleware_stack is None:  # Or else it has started already.
                app.add_middleware(_FastAPIStartCheck)
        elif _is_instance(app, "litestar", "Litestar"):
            app.on_startup.insert(0, _check_litestar_start)
        elif _is_instance(app, "quart", "Quart"):
            app.before_serving_funcs.insert(0, _check_quart_start)
        elif _is_instance(app, "sanic", "Sanic"):
            app.before_server_start(_check_sanic_start)


def is_litestar_route(app: object) -> bool:
    """Whether Litestar has handed a middleware one of its routes, rather than the whole app."""
    owners = (getattr(each, "__self__", None) for each in _unwrap(app))
    return any(_is_instance(owner, "litestar.routes", "BaseRoute") for owner in owners)


def is_routed_by_litestar(scope: Mapping[str, Any]) -> bool:
    """Whether Litestar has chosen a request's handler, and that handler is no mounted app."""
    return "route_handler" in scope and any(
        _is_instance(scope["route_handler"], "litestar.handlers", name)
        for name in ("HTTPRouteHandler", "WebsocketRouteHandler")
    )


class _FastAPIStartCheck:
    def __init__(self, app: Any) -> None:
        self.app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        # A server gives its ASGI version. A test client does not, and may start the app alone.
        if scope["type"] == "lifespan" and "asgi" in scope:
            try:
                _check_start("call throttle_fastapi.Throttle(app, ...) instead of wrapping")
            except ConfigError as error:
                # A server takes an exception alone to mean that the app has no lifespan.
                await receive()
                await send({"type": "lifespan.startup.failed", "message": str(error)})
                raise
        await self.app(scope, receive, send)


async def _check_litestar_start() -> None:
    if "LITESTAR_APP" in os.environ:  # Its command sets this, and its test client does not.
        _check_start("write app.asgi_handler = ThrottleMiddleware(app.asgi_handler, ...)")


async def _check_quart_start() -> None:
    _check_start("write app.asgi_app = ThrottleMiddleware(app.asgi_app, ...)")


async def _check_sanic_start(app: object) -> None:
    _check_start(SANIC_FIX)


def _check_start(fix: str) -> None:
    if not IN_WRAPPED_LIFESPAN.get():
        raise ConfigError(
            "this server has started the app inside ThrottleMiddleware, and not the wrapper, so "
            f"nothing would be limited: {fix}"
        )


def _unwrap(app: Any) -> Iterator[Any]:
    """Yield an app, and what is inside it if it is middleware."""
    for _ in range(_DEEPEST_WRAPPING):
        # Litestar's router has an `app` too, but that is the app around it.
        if app is None or _is_instance(app, "litestar._asgi", "ASGIRouter"):
            return
        yield app
        app = getattr(app, "app", None)


def _is_instance(app: object, module: str, name: str) -> bool:
    """An app cannot be of a framework that has not been imported."""
    return isinstance(app, getattr(sys.modules.get(module), name, ()))
