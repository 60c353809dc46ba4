"""The same small app, bare and behind each limiter: headers on, sliding window, by address."""

import threading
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
from werkzeug.middleware.proxy_fix import ProxyFix

import throttle_asgi
import throttle_wsgi

ONE_RATE = "1000000/minute"
THREE_RATES = "1000000/second; 1000000/minute; 1000000/hour"
MEMORY = "memory://"
LIKE_THE_PEERS = {"store": MEMORY, "algorithm": "sliding-window"}
# Their names for each of our algorithms. Their nearest to a calendar is a fixed window.
IN_FLASK_LIMITER = {
    "sliding-window": "sliding-window-counter",
    "sliding-log": "moving-window",
    "fixed-window": "fixed-window",
    "calendar": "fixed-window",
}
IN_THROTTLED_PY = {
    "sliding-window": "sliding_window",
    "token-bucket": "token_bucket",
    "fixed-window": "fixed_window",
    "calendar": "fixed_window",
}


def let_threads_end() -> None:
    """The peers expire keys on a timer's thread, which must not run in another candidate's time."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.join()


def bare_flask(decorator: Callable[[Any], Any] = lambda view: view) -> flask.Flask:
    app = flask.Flask(__name__)
    app.get("/")(decorator(lambda: "ok"))
    return app


def throttle_flask(
    store: str | None = MEMORY, rates: str = ONE_RATE, **options: Any
) -> flask.Flask:
    app = bare_flask()
    app.wsgi_app = throttle_wsgi.ThrottleMiddleware(
        app.wsgi_app, limit=rates, store=store, **options
    )
    return app


def with_controls(store: str, count: int) -> flask.Flask:
    """Of every kind, and none about a client that will come."""
    app = throttle_flask(store, controls=True, namespace=f"controls{count}")
    orders = app.wsgi_app.limiter.controls
    for n in range(count // 4):
        orders.block(f"100.64.{n}.0/24", duration="1d")
        orders.block(key=f"key{n}", duration="1d")
        orders.allow(f"2001:db8:{n:x}::/48", duration="1d")
        orders.override("default", "9/minute", key=f"100.65.{n}.1", duration="1d")
    return app


def with_flask_limiter(
    store: str = MEMORY,
    rates: str = ONE_RATE,
    algorithm: str = "sliding-window",
    proxied: bool = False,
) -> flask.Flask:
    app = bare_flask()
    if proxied:
        app.wsgi_app = ProxyFix(app.wsgi_app, x_proto=0)
    flask_limiter.Limiter(
        flask_limiter.util.get_remote_address,
        app=app,
        default_limits=[rates],
        storage_uri=store,
        strategy=IN_FLASK_LIMITER[algorithm],
        key_prefix="" if algorithm == "sliding-window" else algorithm,
        headers_enabled=True,
    )
    return app


def with_throttled_py(
    store: str = MEMORY, rate: str = ONE_RATE, algorithm: str = "sliding-window"
) -> flask.Flask:
    limiter = throttled.contrib.flask.Limiter(
        rate,
        # Its memory store holds 1,024 keys unless told otherwise.
        store=throttled.MemoryStore(options={"MAX_SIZE": 10**6})
        if store == MEMORY
        else throttled.RedisStore(server=store),
        using=IN_THROTTLED_PY[algorithm],
        key_func=lambda: flask.request.remote_addr,
    )
    app = bare_flask(limiter.limit())
    limiter.init_app(app)
    return app


def bare_starlette() -> Starlette:
    async def home(request: object) -> PlainTextResponse:
        return PlainTextResponse("ok")

    return Starlette(routes=[Route("/", home)])


def throttle_starlette(store: str | None = MEMORY) -> Any:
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
