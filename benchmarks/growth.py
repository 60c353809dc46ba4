"""Memory for each client, and how a decision's time grows with rules and clients."""

import gc
import time
import tracemalloc
from collections.abc import Callable, Sequence
from statistics import median
from typing import Any

from tests.support.redis_servers import RedisServer
from throttle_core import Limiter, MemoryStore, RequestInfo, Rule

from . import candidates as apps
from .calling import addresses, call_wsgi
from .tables import print_table

CLIENTS = addresses(100_000)


def run() -> None:
    rows = [
        *_bytes_in_process(),
        _bytes_in_redis(),
        *_decision_times(),
        _past_max_keys(),
        *_longest_pauses(),
        _idle(),
    ]
    print_table(["Growth and size", "throttle", "Peers"], rows)


def _held() -> int:
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


def _visit(app: Any, clients: Sequence[str]) -> None:
    for first in range(0, len(clients), 1000):
        # A copy of each, as a server would make, so that whoever keeps an address pays for it.
        call_wsgi(
            app, [each[:1] + each[1:] for each in clients[first : first + 1000]], counted=True
        )


def _bytes_in_process() -> list[list[str]]:
    rate = "100/hour"  # No client expires while the others are being added.
    ours = apps.throttle_flask(rates=rate)
    limiter, each = ours.wsgi_app.limiter, {}
    for name, app in _flask_apps(apps.MEMORY, rate, ours).items():
        _visit(app, CLIENTS[:1])
        tracemalloc.start()
        _visit(app, CLIENTS)
        each[name] = _held() / len(CLIENTS)
        if app is ours:
            limiter.clock = lambda: time.time() + 7201
            _visit(app, CLIENTS[:1] * 100)
            left = _held() / len(CLIENTS)
        tracemalloc.stop()
        _forget(app)
    mine = each.pop("throttle")
    return [
        ["Bytes a client in process", f"{mine:.0f}", _listed(each)],
        [
            "The same, once they have expired",
            f"{left:.0f}",
            "",
        ],
    ]


def _bytes_in_redis() -> list[str]:
    """Every client comes twice, a period apart, so that both windows hold a count."""
    clients, each = CLIENTS[:50_000], {}
    groups = [clients[first : first + 1000] for first in range(0, len(clients), 1000)]
    with RedisServer() as redis:
        for name, app in _flask_apps(redis.url, "100/minute").items():
            _visit(app, CLIENTS[-1:])
            redis.admin.flushall()
            before, due = redis.admin.info()["used_memory"], []
            for group in groups:
                _visit(app, group)
                due.append(time.monotonic() + 60)
            for group, at in zip(groups, due, strict=True):
                time.sleep(max(at - time.monotonic(), 0))
                _visit(app, group)
            each[name] = (redis.admin.info()["used_memory"] - before) / len(clients)
    mine = each.pop("throttle")
    return [
        "Bytes a client in Redis, across two windows",
        f"{mine:.0f}",
        _listed(each),
    ]


def _decision_times() -> list[list[str]]:
    def by_path(rules: int) -> Limiter:
        return Limiter(
            rules=[Rule(apps.ONE_RATE, path=f"/v1/r{n}/{{id}}") for n in range(rules)],
            store=apps.MEMORY,
        )

    def on_paths(rules: int) -> list[RequestInfo]:
        """Every path is new, so that no cache hides the search."""
        return [RequestInfo("GET", f"/v1/r{n % rules}/{n}", CLIENTS[0]) for n in range(10_000)]

    one, hundred = (by_path(1), on_paths(1)), (by_path(100), on_paths(100))
    hot, new = (
        [RequestInfo(remote_addr=CLIENTS[0])] * 20_000,
        [RequestInfo(remote_addr=each) for each in CLIENTS[:20_000]],
    )
    rules = _ratio(lambda: _decide(*hundred), lambda: _decide(*one))
    clients = _ratio(
        lambda: _decide(Limiter(limit=apps.ONE_RATE, store=apps.MEMORY), new),
        lambda: _decide(Limiter(limit=apps.ONE_RATE, store=apps.MEMORY), hot),
    )
    return [
        ["100 rules by path against 1", f"{rules:.2f}x", ""],
        ["Always a new client against one", f"{clients:.2f}x", ""],
    ]


def _decide(limiter: Limiter, requests: list[RequestInfo]) -> float:
    started = time.perf_counter()
    for request in requests:
        if (
            not limiter.finish(decision := limiter.decide(request, time.time()), 200)
            or not decision
        ):
            raise SystemExit(f"Not counted: {decision}")
    return time.perf_counter() - started


def _ratio(numerator: Callable[[], float], denominator: Callable[[], float]) -> float:
    return median(numerator() / denominator() for _ in range(15))


def _past_max_keys() -> list[str]:
    limiter = Limiter(limit="100/hour", store=MemoryStore(max_keys=10_000))
    tracemalloc.start()
    held = []
    for first in range(0, 100_000, 1000):
        _decide(limiter, [RequestInfo(remote_addr=each) for each in CLIENTS[first : first + 1000]])
        held.append(_held())
    tracemalloc.stop()
    growth = max(held[-10:]) / max(held[10:20])
    label = "Memory at 10 times `max_keys` against twice"
    return [label, f"{growth:.2f}x", ""]


def _longest_pauses() -> list[list[str]]:
    """With no thread to do it, requests make room and drop what has expired."""

    def longest(clients: list[str], now: float) -> str:
        times = []
        for client in clients:
            request, started = RequestInfo(remote_addr=client), time.thread_time()
            limiter.decide(request, now)
            times.append(time.thread_time() - started)
        return f"{max(times) * 1000:.1f} ms"

    gc.collect()
    gc.freeze()  # A full collection of the benchmark's own objects is no pause of the store's.
    limiter, clients = Limiter(limit="100/hour", store=apps.MEMORY), addresses(400_000)
    rows = [
        ["Longest decision as the memory store fills and overflows", longest(clients, 0)],
        ["The same, as all its keys expire", longest(clients[:1000], 7201)],
    ]
    gc.unfreeze()
    return rows


def _idle() -> list[str]:
    """The share of a core that is used in the pauses, with one request every 50 ms."""
    each = {}
    for name, app in _flask_apps(apps.MEMORY, "100/hour").items():
        _visit(app, CLIENTS)
        used = waited = 0.0
        for client in CLIENTS[:40]:
            _visit(app, [client])
            cpu, wall = time.process_time(), time.perf_counter()
            time.sleep(0.05)
            used, waited = used + time.process_time() - cpu, waited + time.perf_counter() - wall
        each[name] = 100 * used / waited
        _forget(app)
    mine = each.pop("throttle")
    return ["CPU between requests", f"{mine:.0f}%", _listed(each, "%")]


def _flask_apps(store: str, rate: str, ours: Any = None) -> dict[str, Any]:
    return {
        "throttle": ours or apps.throttle_flask(store, rate),
        "Flask-Limiter": apps.with_flask_limiter(store, rate),
        "throttled-py": apps.with_throttled_py(store, rate),
    }


def _forget(app: Any) -> None:
    """Or Flask-Limiter's expiry thread would run on into the next measurement."""
    apps.let_threads_end()
    for limiter in app.extensions.get("limiter", ()):
        limiter.reset()


def _listed(each: dict[str, float], unit: str = "") -> str:
    return ", ".join(f"{name} {value:.0f}{unit}" for name, value in each.items())
