"""The default store: a `hit` and a client's bytes against memory, and workers against Redis."""

import gc
import os
import socket
import time
import tracemalloc
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle, islice
from pathlib import Path
from statistics import median
from typing import Any

import httpx
from django.test import override_settings

from tests.support.processes import served, wait_until
from tests.support.redis_servers import RedisServer
from throttle_core import Limiter, Rule
from throttle_host import _files, _servers

from . import realistic
from .calling import addresses
from .candidates import MEMORY
from .load import check_log, send_load
from .tables import print_table
from .view_candidates import set_up_django

_CLIENTS = addresses(20_000)
_ALGORITHMS = "sliding-window", "sliding-log"
_HIT_ROUNDS, _HITS = 41, 500
_WORKERS, _LOAD_ROUNDS = 4, 9
_PEERS = {"Flask": "Flask-Limiter", "FastAPI": "slowapi", "Django": "django-ratelimit"}


def run() -> None:
    print_table(
        ["A `hit`", "Clients", "In memory", "In the default store", "That ÷ memory"],
        (_time_hits(each, _CLIENTS[:count]) for each in _ALGORITHMS for count in (320, 20_000)),
    )
    cases = [*((each, 1) for each in _ALGORITHMS), ("sliding-log", 5)]
    print_table(
        ["Bytes for each client", "Requests", "In memory", "In the default store"],
        (_measure_bytes(*case) for case in cases),
    )
    columns = ["Four workers", "No `store=`", "99th percentile", "Peer on Redis", "99th percentile"]
    print_table([*columns, "Ours ÷ peer's"], map(_compare_workers, _PEERS))


@contextmanager
def become_a_server() -> Iterator[Path]:
    """Give this process a listening socket and a client, as a worker has. Yields the store's file.

    Without them, a limiter with no `store=` would count in memory.
    """
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        socket.create_connection(listener.getsockname()),
        listener.accept()[0],
    ):
        if Limiter().store.server is None:
            raise SystemExit("The default store cannot be shared here")
        path = _files.locate(_files.find_folder(may_create=False), _servers.find_own_server())
        yield path.with_suffix(".lmdb")


def _hit_all(limiter: Limiter, rule: Rule, clients: Sequence[str]) -> float:
    """Microseconds of CPU time for each, the system's included."""
    started = time.thread_time()
    for client in clients:
        decision = limiter.hit(rule, client)
    used = time.thread_time() - started
    if decision.reason != "ok" or decision.degraded:
        raise SystemExit(f"Not counted: {decision}")
    return 1e6 * used / len(clients)


def _time_hits(algorithm: str, clients: Sequence[str]) -> list[str]:
    rule, coming, rounds = Rule("1000000/hour", name="api", algorithm=algorithm), cycle(clients), []
    with become_a_server():
        limiters = Limiter(store=MEMORY), Limiter()
        for limiter in limiters:
            _hit_all(limiter, rule, clients)
        for _ in range(_HIT_ROUNDS):
            some = list(islice(coming, _HITS))
            rounds.append([_hit_all(limiter, rule, some) for limiter in limiters])
    times = [f"{median(each):.1f} µs" for each in zip(*rounds, strict=True)]
    ratio = median(shared / alone for alone, shared in rounds)
    return [f"`{algorithm}`", f"{len(clients):,}", *times, f"{ratio:.2f}"]


def _measure_bytes(algorithm: str, requests: int) -> list[str]:
    rule, limiter = Rule("100/day", name="api", algorithm=algorithm), Limiter(store=MEMORY)
    _hit_all(limiter, rule, _CLIENTS)  # To fill the caches that do not grow with the clients.
    limiter.clear()
    tracemalloc.start()
    _hit_all(limiter, rule, _CLIENTS * requests)
    gc.collect()
    sizes = [tracemalloc.get_traced_memory()[0]]
    tracemalloc.stop()
    with become_a_server() as file:
        _hit_all(Limiter(), rule, _CLIENTS * requests)
        sizes.append(file.stat().st_size)
    return [f"`{algorithm}`", f"{requests}", *(f"{size / len(_CLIENTS):.0f}" for size in sizes)]


def build_app() -> Any:
    """What each server runs. throttle has a limit and no other option."""
    framework, redis = os.environ["FRAMEWORK"], os.environ["REDIS"]
    if framework == "Django":
        set_up_django(redis)
        override_settings(**realistic.django_settings()).enable()
        apps = realistic.django_apps()
    else:
        apps = (realistic.flask_apps if framework == "Flask" else realistic.fastapi_apps)(redis)
    return apps[os.environ["LIMITER"]]


@contextmanager
def _serve(framework: str, limiter: str, redis: str) -> Iterator[str]:
    command, ready = ["gunicorn", f"{__name__}:build_app()", "--preload"], "Booting worker"
    if framework == "FastAPI":
        command, ready = ["uvicorn", f"{__name__}:build_app", "--factory"], "startup complete"
    env = {"FRAMEWORK": framework, "LIMITER": limiter, "REDIS": redis}
    with served(*command, "--workers", _WORKERS, env=env) as (url, read_log):
        wait_until(lambda: read_log().count(ready) >= _WORKERS, "the workers", 120)
        yield url
        check_log(read_log())


def _compare_workers(framework: str) -> list[str]:
    peer = _PEERS[framework]
    with RedisServer() as redis, ExitStack() as stack:
        urls = [
            stack.enter_context(_serve(framework, each, redis.url)) for each in ("throttle", peer)
        ]
        rounds = [[send_load(url, proxied=True) for url in urls] for _ in range(1 + _LOAD_ROUNDS)]
        _check_sharing(urls[0])
        if not redis.admin.dbsize():
            raise SystemExit(f"{peer} counted nothing in Redis")
    cells = []
    for loads in zip(*rounds[1:], strict=True):
        rate, slow = map(median, zip(*loads, strict=True))
        cells += [f"{rate:,.0f} a second", f"{slow:.1f} ms"]
    ratio = median(ours.rate / theirs.rate for ours, theirs in rounds[1:])
    return [framework, *cells[:2], f"{peer}, {cells[2]}", cells[3], f"{ratio:.2f}"]


def _check_sharing(url: str) -> None:
    headers = {"Host": "localhost", "X-Forwarded-For": "192.0.2.1", "X-User": "ann"}
    replies = [httpx.get(url, headers=headers, trust_env=False) for _ in range(20)]
    if len({reply.headers["RateLimit-Remaining"] for reply in replies}) != len(replies):
        raise SystemExit("The workers do not share their counts")
