"""The time that each limiter adds to a request, over the bare app."""

import asyncio
import gc
import random
import tempfile
from collections.abc import Callable
from functools import partial
from statistics import median
from typing import Any

from tests.support.redis_servers import RedisServer

from . import candidates as apps
from .calling import addresses, call_asgi, call_wsgi
from .tables import print_table, verdict

ROUNDS = 41
CLIENTS = addresses(320) * 2
TARGETS = {
    ("WSGI, memory", "Flask-Limiter"): 10,
    ("WSGI, memory", "throttled-py"): 4,
    ("ASGI, memory", "slowapi"): 6,
    ("WSGI, Redis", "throttled-py"): 1.75,
    ("WSGI, Redis, three rates", "Flask-Limiter"): 4.5,
    ("ASGI, Redis, 64 tasks", "slowapi"): 5,
}
Cases = dict[str, dict[str, Callable[[], float]]]


def run() -> dict[str, dict[str, float]]:
    with RedisServer() as redis, tempfile.TemporaryDirectory() as folder, asyncio.Runner() as loop:
        added = _measure(_cases(redis.url, f"sqlite:///{folder}/limits.db", loop))
    rows = []
    for case, times in added.items():
        ours = times["throttle"]
        for peer in [name for name in times if name != "throttle"] or [""]:
            row = [case, f"{ours:.1f} µs"]
            if peer:
                ratio, target = times[peer] / ours, TARGETS.get((case, peer))
                row += [f"{peer}, {times[peer]:.1f} µs", f"{ratio:.2f}"]
                row += [verdict(f"{target}", ratio >= target)] if target else []
            rows.append(row)
    print_table(["Added time", "throttle", "Peer", "Peer's ÷ ours", "Target"], rows)
    return added


def _cases(redis: str, sqlite: str, loop: asyncio.Runner) -> Cases:
    def wsgi(proxied: bool = False, **named: Any) -> dict[str, Callable[[], float]]:
        return {
            name: partial(call_wsgi, app, CLIENTS, counted=name != "bare", proxied=proxied)
            for name, app in {"bare": apps.bare_flask(), **named}.items()
        }

    def asgi(tasks: int = 1, **named: Any) -> dict[str, Callable[[], float]]:
        def call(name: str, app: Any) -> float:
            counted = name not in ("bare", "asgi-ratelimit")
            return loop.run(call_asgi(app, CLIENTS, counted=counted, tasks=tasks))

        both = {"bare": apps.bare_starlette(), **named}
        return {name: partial(call, name, app) for name, app in both.items()}

    def flask_apps(store: str) -> dict[str, Any]:
        return {
            "throttle": apps.throttle_flask(store),
            "Flask-Limiter": apps.with_flask_limiter(store),
            "throttled-py": apps.with_throttled_py(store),
        }

    def starlette_apps(store: str) -> dict[str, Any]:
        return {"throttle": apps.throttle_starlette(store), "slowapi": apps.with_slowapi(store)}

    three_rates = {
        "throttle": apps.throttle_flask(redis, apps.THREE_RATES),
        "Flask-Limiter": apps.with_flask_limiter(redis, apps.THREE_RATES),
    }
    fixed_window = {"asgi-ratelimit": apps.with_asgi_ratelimit()}
    return {
        "WSGI, memory": wsgi(**flask_apps(apps.MEMORY)),
        "WSGI, memory, behind a proxy": wsgi(proxied=True, throttle=apps.throttle_flask()),
        "WSGI, memory, a `key` function": wsgi(throttle=apps.throttle_flask(key=lambda r: r.ip)),
        "ASGI, memory": asgi(**starlette_apps(apps.MEMORY), **fixed_window),
        "WSGI, Redis": wsgi(**flask_apps(redis)),
        "WSGI, Redis, three rates": wsgi(**three_rates),
        "ASGI, Redis, 1 task": asgi(**starlette_apps(redis)),
        "ASGI, Redis, 64 tasks": asgi(64, **starlette_apps(redis)),
        "WSGI, SQLite": wsgi(throttle=apps.throttle_flask(sqlite)),
        "ASGI, SQLite, 64 tasks": asgi(64, throttle=apps.throttle_starlette(sqlite)),
    }


def _measure(cases: Cases) -> dict[str, dict[str, float]]:
    """Microseconds over the bare app of the same round, as the median of all rounds."""
    order = random.Random(0)
    rounds: dict[str, list[dict[str, float]]] = {case: [] for case in cases}
    for _ in range(1 + ROUNDS):
        for case, candidates in cases.items():
            times = {}
            for name in order.sample(list(candidates), len(candidates)):
                gc.collect(1)  # Each pays for its own garbage.
                times[name] = candidates[name]()
            rounds[case].append(times)
    return {
        case: {
            name: 1e6 * median(times[name] - times["bare"] for times in rounds[case][1:])
            for name in candidates
            if name != "bare"
        }
        for case, candidates in cases.items()
    }
