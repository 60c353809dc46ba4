"""When each call goes, on the fake clock."""

import asyncio
import pickle
from asyncio import gather
from collections import Counter

import pytest

from throttle_core import Limiter, Rule
from throttle_core.serving import Waiter
from throttle_monitor import top
from throttle_outbound import Pacer, WaitTimeout

from ..support.processes import wait_until
from .helpers import call, now, on_fake_time, refusal


@on_fake_time
async def test_no_period_gets_more_than_the_limit_and_none_is_wasted(make_pacer):
    workers = [make_pacer("5/second") for _ in range(3)]
    await call(workers[0])
    times = await gather(*(call(worker, after=0.9) for worker in workers for _ in range(3)))
    assert sorted(times) == [0.9] * 4 + [1] + [1.9] * 4


@pytest.mark.parametrize("options", [{}, {"max_delay": "0.3s"}])
@on_fake_time
async def test_a_burst_of_one_spaces_calls_evenly(make_pacer, options):
    pacer = make_pacer("5/second", burst=1, **options)
    assert await gather(*(call(pacer) for _ in range(4))) == [0, 0.2, 0.4, 0.6]


@on_fake_time
async def test_cheap_calls_do_not_starve_a_costly_one(make_pacer):
    pacer = make_pacer("10/second")
    calls = [call(pacer), call(pacer, cost=10), *(call(pacer, after=n / 4) for n in (1, 2, 3))]
    assert await gather(*calls) == [0, 1, 2, 2, 2]


@on_fake_time
async def test_keys_wait_apart_and_spellings_of_one_key_together(make_pacer):
    pacer = make_pacer("2/second")
    calls = call(pacer, 7), call(pacer, "7", cost=2), call(pacer, (7,)), call(pacer, 8)
    assert await gather(*calls) == [0, 1, 2, 0]


@on_fake_time
async def test_an_attempt_is_one_store_call_and_only_the_first_waiter_makes_any(make_pacer, store):
    pacer = make_pacer("100/second; 900/hour; 1 at once")
    async with pacer.acquire():
        assert store.calls == 1
        waiting = gather(*(call(pacer) for _ in range(50)))
        await asyncio.sleep(0.95)
        assert store.calls == 1 + 10
    assert await waiting == [0.95] * 50


@on_fake_time
async def test_a_slot_is_handed_on_at_once_in_a_process_and_polled_for_across_them(make_pacer):
    here, there = make_pacer("1 at once"), make_pacer("1 at once")
    calls = call(here, lasts=0.03), call(here, lasts=0.22), call(there)
    assert await gather(*calls) == [0, 0.03, 0.3]


@on_fake_time
async def test_a_known_wait_beyond_the_timeout_raises_at_once_and_spends_nothing(make_pacer):
    pacer = make_pacer("2/minute; 3/hour")
    calls = call(pacer, cost=2), call(pacer, timeout=59), call(pacer, timeout="61s")
    assert await gather(*calls) == [0, ("limited", 0), 60]


@on_fake_time
async def test_so_does_a_wait_that_is_known_from_the_waiter_in_front(make_pacer):
    pacer = make_pacer("1/minute")
    calls = [call(pacer), call(pacer), call(pacer), call(pacer, timeout=5), call(pacer, timeout=90)]
    assert await gather(*calls) == [0, 60, 120, ("limited", 0), ("limited", 60)]


@on_fake_time
async def test_the_wait_for_a_slot_is_unknown_so_it_lasts_the_whole_timeout(make_pacer):
    pacer = make_pacer("1 at once")
    calls = [call(pacer, lasts=0.5), *(call(pacer, timeout=each) for each in (0.25, 0.15, 0.6))]
    assert await gather(*calls) == [0, ("limited", 0.25), ("limited", 0.15), 0.5]


@on_fake_time
async def test_a_rates_wait_is_known_even_when_the_slots_are_taken_too(make_pacer):
    pacer = make_pacer("1/minute; 1 at once")
    assert await gather(call(pacer, lasts=9), call(pacer, timeout=30)) == [0, ("limited", 0)]


@pytest.fixture
def slow_store(store):
    async def answer_slowly(batch):
        await asyncio.sleep(0.01)
        return store.apply(batch)

    store.aapply = answer_slowly


@pytest.mark.usefixtures("slow_store")
@on_fake_time
async def test_a_timeout_of_zero_goes_if_there_is_room_though_the_store_is_slow(make_pacer):
    pacer = make_pacer("3/minute")
    times = await gather(*(call(pacer, timeout=0) for _ in range(4)))
    assert Counter(times) == {0.01: 3, ("limited", 0.01): 1}


@pytest.mark.usefixtures("slow_store")
@on_fake_time
async def test_a_long_line_overruns_a_timeout_by_one_store_call_at_most(make_pacer, store):
    pacer = make_pacer("80/minute")
    times = await gather(*(call(pacer, timeout=0.2) for _ in range(100)))
    assert times[:20] == [n / 100 for n in range(1, 21)]
    assert Counter(times[20:]) == {0.21: 60, ("limited", 0.21): 20}
    assert store.calls == 100


@pytest.mark.usefixtures("slow_store")
@on_fake_time
async def test_a_call_that_is_out_of_time_does_not_pass_those_that_were_held_up(make_pacer):
    pacer = make_pacer("99/second")
    pacer.pause(0.5)
    *waited, hurried = await gather(
        *(call(pacer) for _ in range(20)), call(pacer, after=0.55, timeout=0.05)
    )
    assert (waited[-1], hurried) == (0.7, ("banned", 0.6))


@on_fake_time
async def test_the_work_for_each_call_does_not_grow_with_the_line(make_pacer, monkeypatch):
    looks, find_time_left = [], Waiter.find_time_left
    monkeypatch.setattr(
        Waiter, "find_time_left", lambda self: looks.append(self) or find_time_left(self)
    )
    pacer = make_pacer("100/second", burst=1)
    times = await gather(*(call(pacer, timeout=60) for _ in range(200)))
    assert times[-1] == 1.99
    assert len(looks) < 10 * 200


@pytest.mark.parametrize("cancelled", [0, 1])
@on_fake_time
async def test_a_cancelled_waiter_holds_nobody_up(make_pacer, cancelled):
    pacer = make_pacer("1/second")
    await call(pacer)
    tasks = [asyncio.create_task(call(pacer)) for _ in range(3)]
    await asyncio.sleep(0.5)
    tasks.pop(cancelled).cancel()
    assert await gather(*tasks) == [1, 2]


@on_fake_time
async def test_a_waiter_that_is_cancelled_as_it_is_woken_passes_the_slot_on(make_pacer):
    pacer = make_pacer("1 at once")
    async with pacer.acquire():
        first, second = (asyncio.create_task(call(pacer)) for _ in range(2))
        await asyncio.sleep(0.05)
    first.cancel()
    assert await second == 0.05


@pytest.mark.parametrize(("is_same_process", "goes_at"), [(True, 2.5), (False, 3)])
@on_fake_time
async def test_a_settlement_frees_units_for_a_waiter(make_pacer, is_same_process, goes_at):
    pacer = make_pacer("1000/hour; 2 at once")
    other = pacer if is_same_process else make_pacer("1000/hour; 2 at once")
    async with pacer.acquire(cost=900) as decision:
        waiting = asyncio.create_task(call(other, cost=700))
        await asyncio.sleep(2.5)
        assert await pacer.limiter.asettle(decision, 300)
    assert await waiting == goes_at
    assert refusal(pacer).rule == "vendor"


@on_fake_time
async def test_several_rules_are_charged_all_or_none(make_pacer):
    pacer = make_pacer(Rule("2/second", name="burst"), Rule("3/minute", name="steady"))
    assert await gather(*(call(pacer) for _ in range(5))) == [0, 0, 1, 60, 60]


@on_fake_time
async def test_a_block_ends_the_wait_of_everyone_in_line(make_pacer):
    pacer = make_pacer("1/hour", controls=True)
    waiting = gather(*(call(pacer, "acme") for _ in range(3)))
    await asyncio.sleep(0.5)
    pacer.limiter.controls.block(key="acme", duration="1h")
    assert await waiting == [0, ("blocked", 1), ("blocked", 1)]


def test_an_override_decides_which_cost_can_fit(make_pacer):
    pacer = make_pacer("5/hour", controls=True)
    with pytest.raises(ValueError, match="more than rule 'vendor' ever allows"):
        refusal(pacer, cost=6)
    pacer.limiter.controls.override(Rule("5/hour", name="vendor"), "9/hour", duration="1h")
    assert refusal(pacer, cost=6) is None


@on_fake_time
async def test_while_the_store_is_down_each_worker_is_paced_on_its_own(make_pacer, store):
    store.fail()
    workers = [make_pacer("2/second; 1 at once") for _ in range(2)]
    times = await gather(*(call(each, lasts=0.25) for each in workers for _ in range(4)))
    assert times == [0, 0.25, 1, 1.25] * 2


@on_fake_time
async def test_a_limiter_that_fails_closed_makes_calls_wait_for_the_store(make_pacer, store):
    store.fail()
    pacer = make_pacer("9/second", on_store_error="deny")
    assert await call(pacer, timeout=0.5) == ("store_error", 0.5)
    asyncio.get_running_loop().call_later(2, store.recover)
    assert 2.5 <= await call(pacer) == now()


def test_a_limiter_that_fails_open_or_is_off_lets_calls_go(make_pacer, store):
    pacer = make_pacer("1/hour; 1 at once", on_store_error="allow")
    pacer.limiter.enabled = False
    assert [refusal(pacer), refusal(pacer)] == [None, None]
    pacer.limiter.enabled = True
    store.fail()
    assert [refusal(pacer), refusal(pacer)] == [None, None]


@on_fake_time
async def test_a_call_is_reported_once_and_as_a_refusal_only_if_it_times_out(clock):
    seen = []
    limiter = Limiter(clock=clock.__call__, on_decision=lambda each: seen.append(each.allowed))
    pacer = Pacer("1/minute", name="vendor", limiter=limiter)
    assert await gather(call(pacer), call(pacer)) == [0, 60]
    assert seen == [True, True]
    await gather(call(pacer), call(pacer, timeout=5), call(pacer, timeout=90))
    assert sorted(seen[2:]) == [False, False, True]


@pytest.mark.slow
def test_top_shows_a_call_that_waited_as_one_request(clock):
    limiter = Limiter(store="memory://", clock=clock, monitor="top")
    pacer = Pacer("1/second", name="vendor", limiter=limiter)
    for _ in range(3):
        pacer.acquire()(int)()
    refusal(pacer)

    def read_counts():
        return [(row.requests, row.refused) for row in top(limiter, rule="vendor")]

    wait_until(lambda: read_counts() == [(4, 1)], "the monitor to publish")


def test_a_timeout_names_its_cause_and_can_cross_processes(make_pacer):
    pacer = make_pacer("1/minute")
    refusal(pacer)
    with pytest.raises(TimeoutError) as caught, pacer.acquire(timeout=5):
        pass
    assert caught.value.decision.retry_after == 60
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is WaitTimeout
    assert str(copy) == (
        "pacer 'vendor': no turn within 5 s; rule 'vendor' holds the call up for 60.000 s more"
    )
