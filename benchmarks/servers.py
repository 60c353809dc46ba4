"""Requests a second through gunicorn and uvicorn: one worker on one core, and wrk on another."""

import os
import re
import subprocess
from contextlib import ExitStack
from statistics import median
from typing import Any

import httpx

from tests.support.processes import program, served
from tests.support.redis_servers import RedisServer

from . import candidates as apps
from .tables import print_table

ROUNDS = 21


def wsgi() -> Any:
    store = os.environ["STORE"]
    return apps.throttle_flask(store) if store else apps.bare_flask()


def asgi() -> Any:
    store = os.environ["STORE"]
    return apps.throttle_starlette(store) if store else apps.bare_starlette()


def run(other_core: int) -> None:
    rows = []
    for server, app, arguments in [
        ("gunicorn", "benchmarks.servers:wsgi()", []),
        ("uvicorn", "benchmarks.servers:asgi", ["--factory"]),
    ]:
        with RedisServer() as redis, ExitStack() as stack:
            stores = ["", apps.MEMORY, redis.url]
            running = [
                stack.enter_context(served(server, app, *arguments, env={"STORE": store}))
                for store in stores
            ]
            for store, (url, _) in zip(stores, running, strict=True):
                if ("RateLimit-Remaining" in httpx.get(url, trust_env=False).headers) != bool(
                    store
                ):
                    raise SystemExit(f"{server} with store={store!r} has the wrong headers")
            rounds = [[_wrk(url, other_core) for url, _ in running] for _ in range(ROUNDS)]
            if any("store is down" in output() for _, output in running):
                raise SystemExit(f"The limiter failed open under {server}")
        bare, *limited = map(median, zip(*rounds, strict=True))
        rows.append([server, f"{bare:,.0f}", *(f"{n:,.0f} ({n / bare:.0%})" for n in limited)])
    print_table(["Requests a second", "No limiter", "Memory", "Redis"], rows)


def _wrk(url: str, core: int) -> float:
    command = ["taskset", "-c", str(core), program("wrk"), "-t1", "-c32", "-d1s", url]
    output = subprocess.check_output(command, text=True)
    rate = re.search(r"Requests/sec:\s+(\S+)", output)
    if rate is None or "Non-2xx" in output:
        raise SystemExit(output)
    return float(rate[1])
