"""A store that goes down lets no call out early."""

import asyncio

import pytest

from throttle_core import Limiter
from throttle_outbound import Pacer

from .helpers import call, refusal


@pytest.fixture(params=["store", "limiter"])
def make_worker(request, clock):
    """Makes a pacer in each of the two ways, with nothing said of `on_store_error`."""

    def make(rates, store):
        given = store if request.param == "store" else Limiter(store=store)
        pacer = Pacer(rates, name="vendor", **{request.param: given})
        pacer.limiter.clock = clock
        return pacer

    return make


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
