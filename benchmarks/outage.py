"""How long requests wait while Redis is frozen, with every setting at its default."""

import asyncio
import time
from collections.abc import Callable

from tests.support.redis_servers import RedisServer

from . import candidates as apps
from .calling import WrongResponse, addresses, call_asgi, call_wsgi
from .tables import print_table

CLIENT = addresses(1)
FROZEN_FOR = 4


def run() -> None:
    with RedisServer() as redis, asyncio.Runner() as loop:
        wsgi, asgi = apps.throttle_flask(redis.url), apps.throttle_starlette(redis.url)
        rows = [
            _freeze(redis, "WSGI", lambda on: call_wsgi(wsgi, CLIENT, counted=on)),
            _freeze(redis, "ASGI", lambda on: loop.run(call_asgi(asgi, CLIENT, counted=on))),
        ]
    columns = [
        "Redis frozen",
        "Longest wait",
        "Requests that waited",
        "Counting again after",
    ]
    print_table(columns, rows)


def _freeze(redis: RedisServer, name: str, request: Callable[[bool], float]) -> list[str]:
    request(True)
    waits = []
    with redis.frozen():
        ends = time.monotonic() + FROZEN_FOR
        while time.monotonic() < ends:
            waits.append(request(False))
            time.sleep(0.01)
    thawed = time.monotonic()
    while time.monotonic() < thawed + 10:
        try:
            request(True)
            break
        except WrongResponse:
            time.sleep(0.01)
    back = time.monotonic() - thawed
    return [
        name,
        f"{max(waits):.3f} s",
        f"{sum(wait > 0.1 for wait in waits)} of {len(waits)}",
        f"{back:.1f} s",
    ]
