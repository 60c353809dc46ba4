"""A call that is inside a block of the same pacer never waits for that block's slot."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from throttle_outbound import WaitTimeout
from throttle_outbound.httpx import AsyncTransport

from ..support.processes import wait_until
from .helpers import call, is_free, now, on_fake_time, wait_for_line
from .vendor import open_client

OWN_SLOT = "would wait for its own slot"


@pytest.mark.parametrize("limit", [1, 2])
def test_a_block_or_a_function_inside_the_last_slot_raises(make_pacer, limit):
    pacer = make_pacer(f"9/hour; {limit} at once")

    @pacer.acquire(7, timeout=20)
    def descend():
        descend()

    with pytest.raises(WaitTimeout, match=OWN_SLOT):
        descend()
    with pytest.raises(WaitTimeout, match=OWN_SLOT), pacer.acquire("7"):
        descend()
    with pacer.acquire(7, timeout=0) as decision:
        assert [each.remaining for each in decision.quotas if each.rule == "vendor"] == [
            8 - 2 * limit
        ]


def test_so_does_a_second_pacer_of_the_same_name_and_store(make_pacer):
    with make_pacer("1 at once").acquire(), pytest.raises(WaitTimeout, match=OWN_SLOT):
        make_pacer("1 at once").acquire(timeout=20)(int)()


@pytest.mark.parametrize("library", ["httpx", "httpx2", "requests"])
def test_so_does_a_paced_client(make_pacer, vendor, library):
    pacer = make_pacer("1 at once")
    client = open_client(library, pacer, timeout=20)
    with client, pacer.acquire(), pytest.raises(WaitTimeout, match=OWN_SLOT):
        client.get(vendor.url)
    assert vendor.arrivals == []


@on_fake_time
async def test_so_does_a_task_even_behind_other_waiters(make_pacer):
    pacer = make_pacer("1 at once")
    network = httpx.MockTransport(lambda request: httpx.Response(200))
    client = httpx.AsyncClient(transport=AsyncTransport(pacer, network))
    async with pacer.acquire():
        other = asyncio.create_task(call(pacer))
        await asyncio.sleep(1.05)
        with pytest.raises(WaitTimeout, match=OWN_SLOT):
            await client.get("http://vendor.test")
        with pytest.raises(WaitTimeout, match=OWN_SLOT):
            pacer.acquire(timeout=20)(int)()
    assert await other == now() <= 1.15


@on_fake_time
async def test_a_task_that_was_started_inside_the_block_waits_for_a_slot_of_its_own(make_pacer):
    pacer = make_pacer("1 at once")
    async with pacer.acquire():
        started = asyncio.create_task(call(pacer))
        await asyncio.sleep(5)
    assert await started == 5


@on_fake_time
async def test_it_waits_for_a_slot_that_somebody_else_will_release(make_pacer):
    pacer = make_pacer("2 at once")
    other = asyncio.create_task(call(pacer, lasts=3))
    async with pacer.acquire():
        assert await call(pacer, after=1) == 3
    await other


@on_fake_time
async def test_other_keys_and_pacers_have_other_slots(make_pacer):
    pacer, another = make_pacer("1 at once"), make_pacer("1 at once", name="another")
    others = asyncio.gather(call(pacer, "b", lasts=2), call(another, "a", lasts=4))
    async with pacer.acquire("a"):
        assert [await call(pacer, "b", after=1), await call(another, "a")] == [2, 4]
    await others


@on_fake_time
async def test_if_the_holders_all_wait_for_each_other_one_gives_up(make_pacer):
    pacer = make_pacer("3 at once")

    async def nest():
        async with pacer.acquire():
            return await call(pacer, after=1)

    results = await asyncio.gather(nest(), nest(), nest())
    assert [isinstance(each, tuple) for each in results].count(True) == 1
    assert now() < 1.5


@on_fake_time
async def test_a_dropped_async_generator_is_not_a_block_around_the_call(make_pacer, store):
    pacer = make_pacer("1 at once")

    async def pages():
        async with pacer.acquire():
            yield 1

    async for _ in pages():
        break
    # The renewer's thread releases the slot, so the fake time must not run ahead of it.
    asyncio.get_running_loop().call_later(0.01, wait_until, lambda: store.calls > 2, "the release")
    async with pacer.acquire() as decision:
        assert decision.allowed


def test_threads_that_share_an_acquisition_each_leave_their_own_block(make_pacer):
    pacer = make_pacer("2 at once")
    turn, has_entered, may_leave = pacer.acquire(timeout=20), threading.Event(), threading.Event()

    def stay():
        with turn:
            has_entered.set()
            may_leave.wait(20)

    def leave_once_it_waits():
        wait_for_line(pacer, 1)
        may_leave.set()

    with ThreadPoolExecutor(2) as threads:
        with turn:
            threads.submit(stay)
            has_entered.wait(20)
        with turn:
            threads.submit(leave_once_it_waits)
            with turn:
                assert may_leave.is_set()
    assert is_free(pacer)
