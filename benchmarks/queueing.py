"""Requests that wait for a slot, when three times as many come as the slots can serve."""

import asyncio
import os
import time
from pathlib import Path

from tests.support.queued_apps import (
    RULE,
    SLOTS,
    WORK,
    Reply,
    ask,
    count_most_at_once,
    queued_server,
)
from tests.support.redis_servers import RedisServer
from throttle_core import Limiter

from .tables import print_table

_CASES = [
    ("flask", "threads"),
    ("flask", "gevent"),
    ("fastapi", "uvicorn"),
    ("django_asgi", "uvicorn"),
]
_OFFERED, _MAX_DELAY = 3 * SLOTS / WORK, 0.5
_WARM_UP, _SECONDS = 2, 4


def run() -> None:
    print(f"\n{_OFFERED:.0f} requests a second for {SLOTS} slots, with max_delay={_MAX_DELAY} s.")
    columns = ["App", "Server", "Served", "Refused", "Slots busy", "Most at once", "Longest wait"]
    print_table([*columns, "Memory growth", "Left held"], (_overload(*each) for each in _CASES))


def _overload(app: str, server: str) -> list[str]:
    with (
        RedisServer() as redis,
        queued_server(app, server, redis, MAX_DELAY=str(_MAX_DELAY)) as port,
    ):
        asyncio.run(ask(port))
        workers = {each.worker for each in asyncio.run(_offer(port, _WARM_UP))}
        before, start = _measure_memory(workers), time.monotonic()
        replies = asyncio.run(_offer(port, _SECONDS))
        growth = _measure_memory(workers) - before
        time.sleep(0.2)  # A slot is released just after its response.
        limiter = Limiter(store=redis.url + "?timeout=10")
        held = SLOTS - (limiter.peek(RULE, "*").remaining or 0)
        limiter.close()
    served = [each for each in replies if each.status == 200]
    busy = sum(max(min(each.ended, start + _SECONDS) - each.began, 0) for each in served)
    return [
        app,
        server,
        f"{len(served)}",
        f"{sum(each.status == 429 for each in replies)}",
        f"{busy / (SLOTS * _SECONDS):.1%}",
        f"{count_most_at_once(replies)}",
        f"{max(each.waited for each in replies) * 1000:.0f} ms",
        f"{growth / 2**20:.1f} MB",
        f"{held}",
    ]


async def _offer(port: int, seconds: float) -> list[Reply]:
    """At an even rate, however slowly the replies come."""

    async def ask_at(offset: float) -> Reply:
        await asyncio.sleep(offset)
        return await ask(port)

    return await asyncio.gather(*(ask_at(n / _OFFERED) for n in range(round(seconds * _OFFERED))))


def _measure_memory(workers: set[int]) -> int:
    pages = sum(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) for pid in workers)
    return pages * os.sysconf("SC_PAGE_SIZE")
