"""The same small app, bare and behind each limiter: headers on, sliding window, by address."""

from collections.abc import Callable
from typing import Any

import flask
import flask_limiter
import ratelimit
import ratelimit.backends.simple
import slowapi
import slowapi.middleware
import slowapi.util
import throttled
import throttled.contrib.flask
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Route

import throttle_asgi
import throttle_wsgi

ONE_RATE = "1000000/minute"
THREE_RATES = "1000000/second; 1000000/minute; 1000000/hour"
MEMORY = "memory://"


def bare_flask(decorator: Callable[[Any], Any] = lambda view: view) -> flask.Flask:
    app = flask.Flask(__name__)
    app.get("/")(decorator(lambda: "ok"))
    return app


def throttle_flask(store: str = MEMORY, rates: str = ONE_RATE, key: Any = None) -> flask.Flask:
    app = bare_flask()
    app.wsgi_app = throttle_wsgi.ThrottleMiddleware(app.wsgi_app, limit=rates, store=store, key=key)
    return app


def with_flask_limiter(store: str = MEMORY, rates: str = ONE_RATE) -> flask.Flask:
    app = bare_flask()
    flask_limiter.Limiter(
        flask_limiter.util.get_remote_address,
        app=app,
        default_limits=[rates],
        storage_uri=store,
        strategy="sliding-window-counter",
        headers_enabled=True,
    )
    return app


def with_throttled_py(store: str = MEMORY, rate: str = ONE_RATE) -> flask.Flask:
    limiter = throttled.contrib.flask.Limiter(
        rate,
        # Its memory store holds 1,024 keys unless told otherwise.
        store=throttled.MemoryStore(options={"MAX_SIZE": 10**6})
        if store == MEMORY
        else throttled.RedisStore(server=store),
        using="sliding_window",
        key_func=lambda: flask.request.remote_addr,
    )
    app = bare_flask(limiter.limit())
    limiter.init_app(app)
    return app


def bare_starlette() -> Starlette:
    async def home(request: object) -> PlainTextResponse:
        return PlainTextResponse("ok")

    return Starlette(routes=[Route("/", home)])


def throttle_starlette(store: str = MEMORY) -> Any:
    return throttle_asgi.ThrottleMiddleware(bare_starlette(), limit=ONE_RATE, store=store)


def with_slowapi(store: str = MEMORY) -> Starlette:
    app = bare_starlette()
    app.state.limiter = slowapi.Limiter(
        slowapi.util.get_remote_address,
        default_limits=[ONE_RATE],
        storage_uri=store,
        strategy="sliding-window-counter",
        headers_enabled=True,
    )
    app.add_middleware(slowapi.middleware.SlowAPIASGIMiddleware)
    return app


def with_asgi_ratelimit() -> Any:
    """It has only a fixed window in memory, and sends no headers on a 200."""

    async def by_address(scope: dict[str, Any]) -> tuple[str, str]:
        return scope["client"][0], "default"

    backend = ratelimit.backends.simple.MemoryBackend()
    rules = {"^/": [ratelimit.Rule(minute=1_000_000)]}
    return ratelimit.RateLimitMiddleware(bare_starlette(), by_address, backend, rules)
