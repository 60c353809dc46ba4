"""Slots under a crowd, a killed worker, and jobs that pace themselves: all on real servers."""

import time
from concurrent.futures import ProcessPoolExecutor

from tests.support import crowds
from tests.support.busy_apps import SLOTS
from tests.support.processes import wait_until
from tests.support.redis_servers import RedisServer
from throttle_core import Limiter, Rule

from .tables import print_table

_REQUESTS, _JOBS, _SECONDS = 10_000, 8, 20


def run() -> None:
    print_table(
        ["App", "Server", "Requests", "Most at once", "Left held"], map(_crowd, crowds.SERVERS)
    )
    print(f"\nAfter SIGKILL, with a lease of 3 s, the slot was free in {_killed():.2f} s.")
    with RedisServer() as redis, ProcessPoolExecutor(_JOBS) as jobs:
        calls = list(jobs.map(_job, [(redis.url, time.time() + 2)] * _JOBS))
    times = sorted(each for job in calls for each in job)
    rate, counts = (len(times) - 1) / (times[-1] - times[0]), sorted(map(len, calls))
    print(f"{_JOBS} jobs made {rate:.2f} calls a second, and each {counts[0]} to {counts[-1]}.")


def _crowd(app: str) -> list[str]:
    with RedisServer() as redis, crowds.busy_server(app, redis) as port:
        sent = crowds.send_crowd(app, port, _REQUESTS).total()
        most = crowds.most_at_once(redis)
        time.sleep(1)
        held = SLOTS - crowds.count_free_slots(redis)
    return [app, crowds.SERVERS[app], f"{sent:,}", f"{most:.0f}", f"{held}"]


def _killed() -> float:
    with RedisServer() as redis:
        with (
            crowds.busy_server("asgi", redis, LEASE="3") as port,
            crowds.asking(port, "GET /hangs"),
        ):
            time.sleep(7)
            assert crowds.count_free_slots(redis) < SLOTS
        killed = time.monotonic()
        wait_until(lambda: crowds.count_free_slots(redis) == SLOTS, "the lease to end")
        return time.monotonic() - killed


def _job(arguments: tuple[str, float]) -> list[float]:
    url, start = arguments
    limiter, calls = Limiter(store=url), []
    rule = Rule("50/second", name="api", burst=1, max_delay="5s")
    time.sleep(max(start - time.time(), 0))
    while time.time() < start + _SECONDS:
        while not (decision := limiter.hit(rule, "all")):
            time.sleep(decision.retry_after or 1)
        time.sleep(decision.delay)
        calls.append(time.time())
    return calls
