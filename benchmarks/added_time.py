"""The time that each limiter adds to a request, over the bare app."""

import asyncio
import gc
import random
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle, islice
from statistics import median
from typing import Any

from tests.support.redis_servers import RedisServer

from . import candidates as apps
from . import view_candidates as views
from .calling import addresses, call_asgi, call_wsgi, ipv6_addresses
from .tables import print_table

ROUNDS, REQUESTS = 31, 640
_SEND_NO_HEADERS = ("bare", "asgi-ratelimit", "django-ratelimit", "DRF's throttle")
_FEW, _MANY = addresses(320), addresses(20_000)

Case = dict[str, Callable[[], float]]


def run(only: str = "") -> dict[str, dict[str, float]]:
    with RedisServer() as redis, tempfile.TemporaryDirectory() as folder, asyncio.Runner() as loop:
        cases = _cases(redis.url, f"sqlite:///{folder}/limits.db", loop)
        added = _measure({name: case for name, case in cases.items() if only in name})
    rows = []
    for case, times in added.items():
        ours = times["throttle"]
        for peer in [name for name in times if name != "throttle"] or [""]:
            beside = [f"{peer}, {times[peer]:.1f} µs", f"{times[peer] / ours:.2f}"] if peer else []
            rows.append([case, f"{ours:.1f} µs", *beside])
    print_table(["Case", "throttle", "Beside", "That ÷ ours"], rows)
    return added


def _wsgi(named: dict[str, Any], clients: Sequence[str] = _FEW, proxied: bool = False) -> Case:
    """Each candidate has the clients in turn, and goes on where its last round ended."""

    def call(name: str, app: Any, coming: Any) -> float:
        counted = name not in _SEND_NO_HEADERS
        return call_wsgi(app, list(islice(coming, REQUESTS)), counted=counted, proxied=proxied)

    named = {"bare": apps.bare_flask(), **named}
    return {name: partial(call, name, app, cycle(clients)) for name, app in named.items()}


def _asgi(loop: asyncio.Runner, named: dict[str, Any], tasks: int = 1) -> Case:
    def call(name: str, app: Any) -> float:
        counted = name not in _SEND_NO_HEADERS
        return loop.run(call_asgi(app, _FEW * 2, counted=counted, tasks=tasks))

    named = {"bare": apps.bare_starlette(), **named}
    return {name: partial(call, name, app) for name, app in named.items()}


def _cases(redis: str, sqlite: str, loop: asyncio.Runner) -> dict[str, Case]:
    def flask_apps(store: str, algorithm: str = "sliding-window") -> dict[str, Any]:
        named = {"throttle": apps.throttle_flask(store, algorithm=algorithm)}
        if algorithm in apps.IN_FLASK_LIMITER:
            named["Flask-Limiter"] = apps.with_flask_limiter(store, algorithm=algorithm)
        if algorithm in apps.IN_THROTTLED_PY:
            named["throttled-py"] = apps.with_throttled_py(store, algorithm=algorithm)
        return named

    def behind_a_proxy() -> dict[str, Any]:
        theirs = apps.with_flask_limiter(proxied=True)
        return {"throttle": apps.throttle_flask(), "Flask-Limiter": theirs}

    def starlette_apps(store: str) -> dict[str, Any]:
        return {"throttle": apps.throttle_starlette(store), "slowapi": apps.with_slowapi(store)}

    def controlled(store: str) -> dict[str, Any]:
        return {
            "throttle": apps.with_controls(store, 0),
            "with 1,000": apps.with_controls(store, 1000),
        }

    three_rates = {
        "throttle": apps.throttle_flask(redis, apps.THREE_RATES),
        "Flask-Limiter": apps.with_flask_limiter(redis, apps.THREE_RATES),
    }
    fixed_window = {"asgi-ratelimit": apps.with_asgi_ratelimit()}
    plain_django, drf = views.django_apps()
    return {
        "WSGI, memory": _wsgi(flask_apps(apps.MEMORY)),
        "WSGI, memory, 20,000 behind a proxy": _wsgi(behind_a_proxy(), _MANY, True),
        "WSGI, memory, the same with IPv6": _wsgi(behind_a_proxy(), ipv6_addresses(20_000), True),
        "WSGI, memory, a `key` function": _wsgi(
            {"throttle": apps.throttle_flask(key=lambda r: r.ip)}
        ),
        "ASGI, memory": _asgi(loop, starlette_apps(apps.MEMORY) | fixed_window),
        "WSGI, Redis": _wsgi(flask_apps(redis)),
        "WSGI, Redis, three rates": _wsgi(three_rates),
        "ASGI, Redis, 1 task": _asgi(loop, starlette_apps(redis)),
        "ASGI, Redis, 64 tasks": _asgi(loop, starlette_apps(redis), 64),
        "WSGI, SQLite": _wsgi({"throttle": apps.throttle_flask(sqlite)}),
        "ASGI, SQLite, 64 tasks": _asgi(loop, {"throttle": apps.throttle_starlette(sqlite)}, 64),
        "A view's limit, Flask": _wsgi(views.flask_apps()),
        "The same with a `key` function": _wsgi(views.flask_apps(lambda r: r.address)),
        "A view's limit, FastAPI": _asgi(loop, views.fastapi_apps()),
        "A view's limit, Django": _wsgi(plain_django),
        "A view's limit, DRF": _wsgi(drf),
        **{
            f"`{algorithm}`, {where}": _wsgi(flask_apps(store, algorithm))
            for algorithm in ("sliding-log", "token-bucket", "fixed-window", "calendar")
            for where, store in (("memory", apps.MEMORY), ("Redis", redis))
        },
        "Controls, memory": _wsgi(controlled(apps.MEMORY)),
        "Controls, Redis": _wsgi(controlled(redis)),
    }


def _measure(cases: dict[str, Case]) -> dict[str, dict[str, float]]:
    """Microseconds over the bare app of the same round, as the median of all rounds."""
    order, added = random.Random(0), {}
    for case, candidates in cases.items():
        rounds = []
        for _ in range(1 + ROUNDS):
            times = {}
            for name in order.sample(list(candidates), len(candidates)):
                gc.collect(1)  # Each pays for its own garbage.
                times[name] = candidates[name]()
                apps.let_threads_end()
            rounds.append(times)
        added[case] = {
            name: 1e6 * median(times[name] - times["bare"] for times in rounds[1:])
            for name in candidates
            if name != "bare"
        }
    return added
