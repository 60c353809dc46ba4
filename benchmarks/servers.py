"""Requests a second through gunicorn and uvicorn: one worker on one core, and wrk on another."""

import os
from contextlib import ExitStack
from statistics import median
from typing import Any

import httpx

from tests.support.processes import served
from tests.support.redis_servers import RedisServer

from . import candidates as apps
from .load import check_log, send_load
from .tables import print_table

ROUNDS = 9


def wsgi() -> Any:
    store = os.environ["STORE"]
    return (
        apps.throttle_flask(None if store == "default" else store) if store else apps.bare_flask()
    )


def asgi() -> Any:
    store = os.environ["STORE"]
    return (
        apps.throttle_starlette(None if store == "default" else store)
        if store
        else apps.bare_starlette()
    )


def run(other_core: int) -> None:
    rows = []
    for server, app, arguments in [
        ("gunicorn", "benchmarks.servers:wsgi()", []),
        ("uvicorn", "benchmarks.servers:asgi", ["--factory"]),
    ]:
        with RedisServer() as redis, ExitStack() as stack:
            stores = ["", apps.MEMORY, "default", redis.url]
            running = [
                stack.enter_context(served(server, app, *arguments, env={"STORE": store}))
                for store in stores
            ]
            for store, (url, _) in zip(stores, running, strict=True):
                if ("RateLimit-Remaining" in httpx.get(url, trust_env=False).headers) != bool(
                    store
                ):
                    raise SystemExit(f"{server} with store={store!r} has the wrong headers")
            rounds = [
                [send_load(url, core=other_core).rate for url, _ in running] for _ in range(ROUNDS)
            ]
            for _, output in running:
                check_log(output())
        bare, *limited = map(median, zip(*rounds, strict=True))
        rows.append([server, f"{bare:,.0f}", *(f"{n:,.0f} ({n / bare:.0%})" for n in limited)])
    print_table(["Requests a second", "No limiter", "Memory", "The default store", "Redis"], rows)
