"""Bursts and floods. Counts stay exact, and load does not pass for an outage."""

import asyncio
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier
from types import SimpleNamespace

import pytest

from throttle_asgi import ThrottleMiddleware
from throttle_core import Limiter, RequestInfo
from throttle_redis import _pool

REQUEST = RequestInfo(remote_addr="198.51.100.7")


@pytest.fixture
def limiter(server, clock):
    limiter = Limiter(limit="700/hour", store=server.url, clock=clock)
    yield limiter
    limiter.close()


def test_2000_concurrent_asgi_requests_admit_exactly_700_on_one_connection(limiter, server):
    statuses = Counter()

    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})

    async def send(message):
        statuses[message.get("status")] += 1

    async def burst():
        scope = {"type": "http", "path": "/", "client": ("198.51.100.7", 1)}
        middleware = ThrottleMiddleware(app, limiter)
        await asyncio.gather(*(middleware(scope, None, send) for _ in range(2000)))

    server.admin.config_resetstat()
    asyncio.run(burst())
    assert (statuses[200], statuses[429]) == (700, 1300)
    assert server.admin.info()["total_connections_received"] == 1


def test_concurrent_calls_go_out_together(limiter, server):
    async def burst():
        await limiter.adecide(REQUEST, 0)
        server.admin.config_resetstat()
        await asyncio.gather(*(limiter.adecide(REQUEST, 0) for _ in range(64)))

    asyncio.run(burst())
    assert server.script_calls() == 64
    assert server.admin.info()["total_reads_processed"] < 10


def reasons_from_200_threads(limiter):
    start = Barrier(200)

    def race(_):
        start.wait(30)
        return [limiter.decide(REQUEST, 0).reason for _ in range(10)]

    with ThreadPoolExecutor(200) as threads:
        return sum(map(Counter, threads.map(race, range(200))), Counter())


def test_200_threads_admit_exactly_700(limiter):
    assert reasons_from_200_threads(limiter) == {"ok": 700, "limited": 1300}


def test_the_processs_own_work_does_not_count_against_a_wait_for_a_connection(monkeypatch):
    monkeypatch.setattr(_pool, "process_time", time.monotonic)  # It computes all the time.
    monkeypatch.setattr(_pool, "_MAX_EXTRA_TIMEOUTS", 1000)
    connection = SimpleNamespace(due=0)
    pool = _pool.Pool(lambda: time.sleep(0.2) or connection, timeout=0.05)
    assert pool.take(0.05)[0] is connection


def test_threads_that_wait_to_connect_to_a_frozen_redis_fail_together(server, clock):
    limiter = Limiter(limit="700/hour", store=server.url + "?timeout=0.25", clock=clock)
    server.admin.config_resetstat()
    with server.frozen():
        assert reasons_from_200_threads(limiter) == {"store_error": 2000}
    # One after another, each would have made a connection and waited out the timeout.
    assert server.admin.info()["total_connections_received"] < 20


def test_a_flood_costs_a_handful_of_calls_and_its_headers_stay_true(limiter, server):
    limiter.hit("default", REQUEST, cost=700, now=0)
    server.admin.config_resetstat()
    times = [0.5 + number / 2000 for number in range(2000)]
    waits = [dict(limiter.decide(REQUEST, now).headers)["Retry-After"] for now in times]
    assert waits == ["3600" if round(now * 1000) < 1000 else "3599" for now in times]
    assert server.script_calls() <= 2


def test_a_cancelled_request_never_gives_its_reply_to_another(limiter, server):
    async def left(number):
        return (await limiter.ahit("default", f"client{number}")).remaining

    async def scenario():
        for number in range(40):
            await limiter.ahit("default", f"client{number}", cost=number)
        with server.frozen():
            tasks = [asyncio.create_task(left(number)) for number in range(40)]
            for _ in range(10):
                await asyncio.sleep(0)  # Let the commands go out.
            for task in tasks[::2]:
                task.cancel()
        return await asyncio.gather(*tasks[1::2]), await left(0)

    assert asyncio.run(scenario()) == ([699 - number for number in range(1, 40, 2)], 698)


def test_the_loop_runs_while_redis_is_frozen_and_all_who_wait_are_let_go(server, clock):
    limiter = Limiter(limit="700/hour", store=server.url + "?timeout=0.25", clock=clock)

    async def scenario():
        with server.frozen():
            waiting = asyncio.gather(*(limiter.adecide(REQUEST, 0) for _ in range(1200)))
            turns = 0
            while not waiting.done():
                turns += 1
                await asyncio.sleep(0)
        return turns, {decision.reason for decision in waiting.result()}

    turns, reasons = asyncio.run(scenario())
    assert (turns > 20, reasons) == (True, {"store_error"})


def test_an_app_that_hogs_the_loop_does_not_switch_the_limiter_off(server):
    limiter = Limiter(limit="700/hour", store=server.url + "?timeout=0.08")

    async def scenario():
        deciding = asyncio.create_task(limiter.adecide(REQUEST, 0))
        while not deciding.done():
            time.sleep(0.1)  # noqa: ASYNC251 (every turn takes longer than the timeout)
            await asyncio.sleep(0)
        return deciding.result()

    assert asyncio.run(scenario()).reason == "ok"


def test_a_loop_in_each_thread(limiter):
    async def spend():
        return sum([bool(await limiter.adecide(REQUEST, 0)) for _ in range(100)])

    with ThreadPoolExecutor(8) as threads:
        assert sum(threads.map(lambda _: asyncio.run(spend()), range(8))) == 700
