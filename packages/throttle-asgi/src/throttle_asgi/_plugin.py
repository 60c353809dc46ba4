"""The entry point that lets `throttle_core.wrap` find this adapter."""

from typing import Any

from throttle_core import ConfigError, Limiter, hookimpl

from ._frameworks import PER_ROUTE, is_litestar_route
from ._middleware import ThrottleMiddleware, is_asgi


@hookimpl
def throttle_wrap_app(app: Any, limiter: Limiter) -> ThrottleMiddleware | None:
    if is_litestar_route(app):  # `wrap` may have made this limiter for this route alone.
        raise ConfigError(PER_ROUTE)
    return ThrottleMiddleware(app, limiter) if is_asgi(app) else None
