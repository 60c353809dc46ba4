"""On a `FakeClock`, waiting moves the clock. These waits would really take hours."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

from throttle_core import Limiter
from throttle_core.testing import FakeClock
from throttle_outbound import Pacer, WaitTimeout


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def make_pacer(clock):
    limiter = Limiter(store="memory://", clock=clock)
    return lambda rates: Pacer(rates, name="vendor", limiter=limiter)


async def call(pacer, *key, **options):
    try:
        async with pacer.acquire(*key, **options):
            return pacer.limiter.clock()
    except WaitTimeout:
        return "timeout"


def together(*calls):
    async def main():
        return await asyncio.gather(*calls)

    return asyncio.run(main())


def test_a_rate_and_a_pause(make_pacer, clock):
    pacer = make_pacer("2/day")
    read_clock = pacer.acquire()(clock)
    assert [read_clock() for _ in range(5)] == [0, 0, 86_400, 86_400, 172_800]
    pacer.pause("1h")
    assert read_clock() == 176_400


def test_a_clock_that_is_set_later(clock):
    pacer = Pacer("1/hour", name="vendor", store="memory://")
    pacer.limiter.clock = clock
    assert [pacer.acquire()(clock)() for _ in range(2)] == [0, 3600]


def test_threads_move_it_once_for_each_turn(make_pacer, clock):
    paced = make_pacer("1/hour").acquire()(int)
    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(paced, range(8))) == list(range(8))
    assert clock() == 7 * 3600


def test_timeouts_are_on_that_clock(make_pacer):
    pacer = make_pacer("1/hour")
    calls = call(pacer), call(pacer), call(pacer), call(pacer, timeout="90m"), call(pacer)
    assert together(*calls) == [0, 3600, 7200, "timeout", 10_800]


def test_waits_for_two_keys_overlap(make_pacer):
    pacer = make_pacer("1/hour")
    assert together(*(call(pacer, key) for key in "abab")) == [0, 0, 3600, 3600]


def test_a_wait_for_a_slot_runs_out_and_the_holder_keeps_its_lease(make_pacer, clock):
    pacer = make_pacer("1 at once")
    with pacer.acquire() as decision:
        assert together(call(pacer, timeout=70), call(pacer, timeout=2)) == ["timeout"] * 2
        assert clock() == pytest.approx(70)
        assert pacer.limiter.renew(decision)


def test_a_long_wait_costs_no_holder_its_slot(make_pacer):
    pacer = make_pacer("1/hour; 2 at once")
    with pacer.acquire() as decision:
        assert together(call(pacer)) == [3600]
        assert pacer.limiter.renew(decision)
