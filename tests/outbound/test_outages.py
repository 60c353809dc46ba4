"""A store that goes down lets no call out early."""

import asyncio

import pytest

from throttle_core import Limiter
from throttle_outbound import Pacer

from ..support.redis_servers import RedisServer
from .helpers import call, is_free, refusal


@pytest.fixture(params=["store", "limiter"])
def make_worker(request, clock):
    """Makes a pacer in each of the two ways, with nothing said of `on_store_error`."""

    def make(rates, store):
        given = store if request.param == "store" else Limiter(store=store)
        pacer = Pacer(rates, name="vendor", **{request.param: given})
        pacer.limiter.clock = clock
        return pacer

    return make


def test_a_pause_that_a_worker_has_seen_outlasts_redis(make_worker, clock):
    with RedisServer() as redis:
        here, there = (make_worker("20/second; 4 at once", redis.url + "?timeout=10") for _ in "12")
        assert there.pause(600)
        assert refusal(here).retry_after == 600
        redis.kill()
        clock.advance(10)
        assert [is_free(here) for _ in range(20)] == [False] * 20
        assert refusal(here).retry_after == 590
        start = clock()
        with here.acquire() as decision:
            assert (clock() - start, decision.degraded) == (590, True)
        here.limiter.close()
        there.limiter.close()


def test_so_it_does_for_a_task_and_for_any_cost(make_worker, store, clock):
    here, there = make_worker("20/second", store), make_worker("20/second", store)
    there.pause(600)
    assert asyncio.run(call(here, timeout=0))[0] == "banned"
    store.fail()
    clock.advance(10)
    for cost in 0, 1, 20:
        assert asyncio.run(call(here, cost=cost, timeout=589))[0] == "banned"


def test_so_does_a_rate_that_a_worker_has_seen_used_up(make_worker, store, clock):
    here, there = make_worker("1/hour", store), make_worker("1/hour", store)
    assert [is_free(there), is_free(here)] == [True, False]
    store.fail()
    clock.advance(10)
    assert refusal(here).retry_after == 3590


def test_calls_are_still_paced(make_worker, store):
    pacer = make_worker("1/hour", store)
    store.fail()
    assert [is_free(pacer), is_free(pacer)] == [True, False]


@pytest.mark.parametrize("is_async", [False, True])
def test_a_pause_that_missed_the_store_is_sent_when_it_is_back(make_worker, store, clock, is_async):
    here, there = make_worker("20/second", store), make_worker("20/second", store)
    store.fail()
    assert (asyncio.run(here.apause(600)) if is_async else here.pause(600)) is False
    assert here.pause(5) is False
    store.recover()
    clock.advance(100)
    if is_async:
        assert asyncio.run(call(here, timeout=0))[0] == "banned"
    assert [refusal(here).retry_after, refusal(there).retry_after] == [500, 500]
