"""The entry point that lets `throttle_core.wrap` find this adapter."""

from typing import Any

from throttle_core import Limiter, hookimpl

from ._middleware import ThrottleMiddleware, is_asgi


@hookimpl
def throttle_wrap_app(app: Any, limiter: Limiter) -> ThrottleMiddleware | None:
    return ThrottleMiddleware(app, limiter) if is_asgi(app) else None
