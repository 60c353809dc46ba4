"""A call holds one slot until it ends. Threads, event loops and forks share a pacer."""

import asyncio
import gc
import inspect
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from secrets import token_hex

import anyio
import pytest

from throttle_outbound import Pacer

from ..support.processes import wait_until
from .helpers import call, is_free, refusal, wait_for_line


@pytest.mark.parametrize("cost", [0, 1, 400])
def test_a_call_takes_one_slot_whatever_its_cost(make_pacer, cost):
    pacer = make_pacer("1,000/minute, 2 AT ONCE")
    with pacer.acquire(cost=cost), pacer.acquire(cost=cost):
        assert refusal(pacer).rule == "vendor:slots"
    assert refusal(pacer, cost=1000 - 2 * cost) is None
    assert refusal(pacer).rule == "vendor"


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_an_error_releases_it(make_pacer, error):
    pacer = make_pacer("1 at once")

    def fail():
        assert not is_free(pacer)
        raise error

    with pytest.raises(error), pacer.acquire():
        fail()
    with pytest.raises(error):
        pacer.acquire(timeout=0)(fail)()
    assert is_free(pacer)


def test_a_cancellation_at_any_point_releases_it(store_url):
    pacer = Pacer("1 at once", name=token_hex(6), store=store_url)

    async def work(scope):
        with scope:  # It cancels every later await too, unlike asyncio's own cancellation.
            await call(pacer)

    async def main():
        for turns in range(12):
            for by_scope in False, True:
                task = asyncio.create_task(work(scope := anyio.CancelScope()))
                for _ in range(turns):
                    await asyncio.sleep(0)
                (scope if by_scope else task).cancel()
                await asyncio.wait([task])
                async with pacer.acquire(timeout=20):
                    pass
        await pacer.limiter.aclose()

    asyncio.run(main())
    pacer.limiter.close()


def test_a_generator_that_is_dropped_inside_the_block_releases_it(make_pacer):
    pacer = make_pacer("1 at once")

    def pages():
        with pacer.acquire():
            yield 1

    next(reading := pages())
    assert not is_free(pacer)
    del reading
    wait_until(lambda: is_free(pacer), "the release")


def test_decorated_functions_keep_their_kind_and_hold_a_slot_while_they_run(make_pacer):
    pacer = make_pacer("1 at once")
    paced = pacer.acquire(timeout=0)

    @paced
    def add(a, b=0):
        return a + b, is_free(pacer)

    async def aadd(a, b=0):
        await asyncio.sleep(0)
        return a + b, is_free(pacer)

    class Adder:
        async def __call__(self, a, b):
            return await aadd(a, b)

    assert (add.__name__, str(inspect.signature(add))) == ("add", "(a, b=0)")
    assert add(1, b=2) == add(3) == (3, False)
    for function in aadd, Adder():
        assert inspect.iscoroutinefunction(paced(function))
        assert asyncio.run(paced(function)(1, b=2)) == (3, False)
    assert is_free(pacer)


def test_one_acquisition_can_be_entered_many_times(make_pacer):
    pacer = make_pacer("2 at once")
    turn = pacer.acquire(timeout=0)
    with turn:
        with turn:
            assert not is_free(pacer)
        assert is_free(pacer)
    with turn, turn:
        pass


@pytest.mark.parametrize("is_async", [False, True])
def test_it_is_renewed_while_the_block_keeps_its_thread_busy(make_pacer, store, clock, is_async):
    pacer = make_pacer("1 at once", lease=0.06)

    def outlast_the_lease():
        for _ in range(4):
            clock.advance(0.04)
            calls = store.calls
            wait_until(lambda: store.calls >= calls + 3, "a renewal")  # noqa: B023
        assert not is_free(pacer)

    async def main():
        async with pacer.acquire():
            outlast_the_lease()

    before = set(threading.enumerate())
    asyncio.run(main()) if is_async else pacer.acquire()(outlast_the_lease)()
    assert is_free(pacer)
    wait_until(lambda: set(threading.enumerate()) <= before, "the renewing thread to end")


def test_a_call_goes_though_no_thread_can_start_as_in_an_exit_handler(make_pacer, monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't create new thread at interpreter shutdown")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    pacer = make_pacer("1 at once")
    with pacer.acquire():
        assert not is_free(pacer)
    assert is_free(pacer)


def test_threads_and_the_tasks_of_several_loops_are_served_in_order(make_pacer):
    pacer, served = make_pacer("1 at once"), []

    @pacer.acquire(timeout=30)
    async def as_task(number):
        served.append(number)

    ways = [pacer.acquire(timeout=30)(served.append), lambda n: asyncio.run(as_task(n))]
    with ThreadPoolExecutor(8) as threads, pacer.acquire():
        for number in range(8):
            threads.submit(ways[number % 2], number)
            wait_for_line(pacer, number + 1)
    assert served == list(range(8))


@pytest.mark.parametrize("fate", ["resumes", "closes"])
def test_a_waiter_whose_loop_has_stopped_is_passed_over(make_pacer, monkeypatch, fate):
    monkeypatch.setattr("throttle_core._base.lines._STALLED_AFTER", 0.05)
    monkeypatch.setattr("throttle_core._base.lines._RECHECK", 0.02)
    pacer, loop = make_pacer("1 at once"), asyncio.new_event_loop()
    with pacer.acquire():
        tasks = [loop.create_task(call(pacer)) for _ in range(3)]
        loop.run_until_complete(asyncio.sleep(0.01))
        wait_for_line(pacer, 3)
        if fate == "closes":
            loop.close()
    with pacer.acquire(timeout=20):
        pass
    if fate == "resumes":
        loop.run_until_complete(asyncio.wait_for(asyncio.gather(*tasks), 20))
        loop.close()
    del tasks
    gc.collect()
    assert is_free(pacer)


FORK = """
import os, signal, sys, threading, time
from throttle_outbound import Pacer, WaitTimeout

pacer = Pacer("2 at once", name="vendor", store=sys.argv[1])
paced = pacer.acquire(timeout=20)
with paced:
    with paced:
        waiter = threading.Thread(target=paced(int))
        waiter.start()
        while not pacer._gate._lines.get()._lines:
            time.sleep(0.01)
        left, has_left = os.pipe()
        child = os.fork()
        if child:
            os.read(left, 1)
            other = Pacer("2 at once", name="vendor", store=sys.argv[1])
            try:
                other.acquire(timeout=0)(sys.exit)("the child released a slot of its parent")
            except WaitTimeout:
                pass
if child:
    waiter.join()
    sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
signal.alarm(30)  # A child that hangs must not outlive the test.
os.write(has_left, b".")
with paced:
    assert "throttle-outbound" in [each.name for each in threading.enumerate()]
"""


def test_a_forked_child_inherits_no_waiter_slot_or_thread(shared_redis):
    url = f"{shared_redis.url}?timeout=10"
    program = FORK.replace('"vendor"', repr(token_hex(6)))
    subprocess.run([sys.executable, "-c", program, url], check=True, timeout=60)


def test_a_script_that_exits_with_a_slot_releases_it(tmp_path):
    url = f"sqlite:///{tmp_path}/limits.db"
    program = f"""
from throttle_outbound import Pacer
Pacer("1 at once", name="vendor", store={url!r}).acquire().__enter__()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    pacer = Pacer("1 at once", name="vendor", store=url)
    assert is_free(pacer)
    pacer.limiter.close()
