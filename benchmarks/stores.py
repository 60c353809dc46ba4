"""Decisions a second on each store, and the PostgreSQL store beside two other limiters.

PostgreSQL runs with its default durability. The servers share the cores with the callers.
"""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version
from itertools import count
from secrets import token_hex
from statistics import median
from time import monotonic, perf_counter, sleep

from tests.support.postgres_servers import PostgresServer
from tests.support.proxy import Proxy
from tests.support.redis_servers import RedisServer
from throttle_core import Limiter

from .tables import print_table

_LIMIT = 1_000_000  # A second. Nothing is refused, since a cached refusal never reaches a store.
_CLIENTS, _PROCESSES, _THREADS, _SECONDS = 10_000, 2, 16, 2
_ROUNDS, _SECONDS_A_ROUND, _DISTANCE = 5, 0.4, 0.002
_NO_WAIT_FOR_THE_DISK = "?options=-c%20synchronous_commit%3Doff"
_SPAWN = multiprocessing.get_context("spawn")

Decide = Callable[[], bool]


def run() -> None:
    with PostgresServer("fsync=on") as postgres:
        [(release,)] = postgres.sql("SHOW server_version")
        others = ", ".join(f"{name} {version(name)}" for name in ("psycopg", "pyrate-limiter"))
        print(f"\nPostgreSQL {release}, {others}")
        _compare_stores(postgres.url)
        # Django is set up only once in a process, and other parts set it up differently.
        with Proxy(postgres.port, _DISTANCE) as proxy, ProcessPoolExecutor(1, _SPAWN) as pool:
            far = postgres.url.replace(str(postgres.port), str(proxy.port))
            rows = pool.submit(_compare_limiters, postgres.url, far).result()
        columns = ["Time for a decision", "On the same host", "With `synchronous_commit` off"]
        print_table([*columns, "2 ms away"], rows)


def _compare_stores(postgres_url: str) -> None:
    with RedisServer() as redis, tempfile.TemporaryDirectory() as folder:
        urls = {
            "Memory": "memory://",
            "SQLite": f"sqlite:///{folder}/limits.db",
            "Redis": redis.url + "?timeout=10",
            "PostgreSQL": postgres_url,
        }
        crowd = _PROCESSES, _THREADS
        loads = (1, 1, _CLIENTS), (*crowd, _CLIENTS), (*crowd, 1)
        callers = f"{_PROCESSES * _THREADS} callers"
        print_table(
            ["Decisions a second", "One caller", f"{callers}, many clients", f"{callers}, one key"],
            ([name, *(_measure_rate(url, *load) for load in loads)] for name, url in urls.items()),
        )


def _measure_rate(url: str, processes: int, threads: int, clients: int) -> str:
    start, namespace = monotonic() + 1.5, token_hex(4)
    with ProcessPoolExecutor(processes, _SPAWN) as pool:
        jobs = [
            pool.submit(_count_decisions, url, namespace, threads, clients, start)
            for _ in range(processes)
        ]
        rate = sum(job.result() for job in jobs) / _SECONDS
    return f"{float(f'{rate:.2g}'):,.0f}"


def _count_decisions(url: str, namespace: str, threads: int, clients: int, start: float) -> int:
    limiter = Limiter(limit=f"{_LIMIT * 60}/minute", store=url, namespace=namespace)
    limiter.hit("default", "connects")
    turns = count(os.getpid() * 7919)

    def decide_until_the_end(_: int) -> int:
        made = 0
        while monotonic() < start + _SECONDS:
            assert limiter.hit("default", str(next(turns) % clients)).reason == "ok"
            made += 1
        return made

    sleep(max(start - monotonic(), 0))
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(decide_until_the_end, range(threads)))


def _compare_limiters(near: str, far: str) -> list[list[str]]:
    """One caller and one key, because a PyrateLimiter bucket is a table that holds one key."""
    urls = [near, near + _NO_WAIT_FOR_THE_DISK, far]
    _set_up_django(urls)
    limiters = {
        "throttle": _throttle,
        "PyrateLimiter's `PostgresBucket`": _pyrate_limiter,
        "django-ratelimit on the database cache": _django_ratelimit,
    }
    times: dict[tuple[str, str], list[float]] = {}
    for _ in range(_ROUNDS):  # They take turns, so that a busy spell slows them all.
        for url in urls:
            for name, limiter in limiters.items():
                with limiter(url) as decide:
                    times.setdefault((name, url), []).append(_time(decide))
    return [
        [name, *(f"{median(times[name, url]) * 1000:.2f} ms" for url in urls)] for name in limiters
    ]


def _time(decide: Decide) -> float:
    for _ in range(10):  # psycopg prepares a statement at its sixth use.
        decide()
    start, made = perf_counter(), 0
    while (elapsed := perf_counter() - start) < _SECONDS_A_ROUND:
        assert decide()
        made += 1
    return elapsed / made


@contextmanager
def _throttle(url: str) -> Iterator[Decide]:
    limiter = Limiter(limit=f"{_LIMIT}/second", store=url)
    yield lambda: limiter.hit("default", "198.51.100.7").reason == "ok"
    limiter.close()


@contextmanager
def _pyrate_limiter(url: str) -> Iterator[Decide]:
    import pyrate_limiter as pyrate
    from psycopg_pool import ConnectionPool

    with ConnectionPool(url, min_size=1) as pool:
        # A new table for each round, because a decision counts the rows of the window.
        rates = [pyrate.Rate(_LIMIT, pyrate.Duration.SECOND)]
        with pyrate.Limiter(pyrate.PostgresBucket(pool, token_hex(4), rates)) as limiter:
            yield lambda: bool(limiter.try_acquire("198.51.100.7", blocking=False))


@contextmanager
def _django_ratelimit(url: str) -> Iterator[Decide]:
    from django.test import RequestFactory, override_settings
    from django_ratelimit.core import is_ratelimited

    request = RequestFactory().get("/")
    with override_settings(RATELIMIT_USE_CACHE=url, DATABASE_ROUTERS=[_Router(url)]):
        yield lambda: not is_ratelimited(request, "a", key="ip", rate=f"{_LIMIT}/m", increment=True)


class _Router:
    """Sends the cache's queries to one of the databases."""

    def __init__(self, alias: str) -> None:
        self.db_for_read = self.db_for_write = lambda model, **hints: alias


def _set_up_django(urls: list[str]) -> None:
    import django
    from django.conf import settings
    from django.core.management import call_command
    from psycopg.conninfo import conninfo_to_dict

    databases = {
        url: {
            "ENGINE": "django.db.backends.postgresql",
            "NAME": "postgres",
            "OPTIONS": conninfo_to_dict(url),
        }
        for url in urls
    }
    cache = {"BACKEND": "django.core.cache.backends.db.DatabaseCache", "LOCATION": "django_cache"}
    settings.configure(
        DATABASES={"default": databases[urls[0]], **databases},
        CACHES=dict.fromkeys(["default", *urls], cache),
    )
    django.setup()
    call_command("createcachetable", verbosity=0)
