"""Many callers at once: counts stay exact, and load is not taken for an outage."""

import asyncio
import gc
import multiprocessing
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from throttle_core import Batch, Change, Limiter, StoreError
from throttle_postgres import PostgresStore, _worker
from throttle_postgres._connection import Connection

from ..support.processes import free_port, wait_until
from ..support.proxy import Proxy
from .calls import NOW, midway, spending, used

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def round_trips(monkeypatch):
    sent, run = [], Connection.run

    def record(self, sql):
        if "TABLESAMPLE" not in sql:  # A sweep comes after the answers.
            sent.append(sql)
        return run(self, sql)

    monkeypatch.setattr(Connection, "run", record)
    return sent


@pytest.mark.parametrize("isolation", ["read\\%20committed", "serializable"])
def test_8_processes_start_together_and_charge_in_opposite_orders(
    shared_postgres, open_store, isolation
):
    forks = multiprocessing.get_context("fork")
    start, admitted = forks.Barrier(8), forks.Array("i", 8)
    options = f"options=-c%20default_transaction_isolation%3D{isolation}"
    store = open_store(f"{shared_postgres.url}?{options}")

    def race(number):
        batch = spending(*["a", "b", "c"][:: 1 if number % 2 else -1], limit=100)
        start.wait(30)
        admitted[number] = sum(store.apply(batch).admitted for _ in range(25))

    workers = [forks.Process(target=race, args=[number], daemon=True) for number in range(8)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(60)
    assert [worker.exitcode for worker in workers] == [0] * 8
    assert [sum(admitted), *(used(store, spending(key)) for key in "abc")] == [100] * 4


@pytest.mark.parametrize("connections", [1, 64])
def test_a_flood_on_one_key_is_no_outage(shared_postgres, open_store, connections):
    with Proxy(shared_postgres.port, delay=0.002) as proxy:
        url = f"postgresql://postgres@127.0.0.1:{proxy.port}/postgres"
        stores = [open_store(url) for _ in range(connections)]
        limiters = [Limiter(limit="100/day", store=store, clock=lambda: 1e9) for store in stores]

        def hit(caller):
            return [limiters[caller % connections].hit("default", "a").reason for _ in range(2)]

        with ThreadPoolExecutor(64) as callers:
            reasons = [reason for each in callers.map(hit, range(64)) for reason in each]
    assert (reasons.count("ok"), reasons.count("limited")) == (100, 28)


def test_a_call_takes_two_round_trips_and_a_read_one(open_store, round_trips, call):
    store = open_store()
    store.apply(spending("a"))
    round_trips.clear()
    call(store, spending("a", "new", "newer"))
    assert len(round_trips) == 2
    store.get(["a"], NOW)
    assert len(round_trips) == 3


def run_together(store, *calls):
    """Queues the calls while the store's thread is busy, and returns their results or errors."""

    async def run():
        is_busy, are_queued = threading.Event(), threading.Event()
        batch = midway(spending("busy"), lambda: is_busy.set() or are_queued.wait(30))
        first = asyncio.create_task(store.aapply(batch))
        assert await asyncio.to_thread(is_busy.wait, 30)
        results = asyncio.gather(*calls, return_exceptions=True)
        await asyncio.sleep(0)
        are_queued.set()
        await first
        return await results

    return asyncio.run(run())


@pytest.mark.parametrize(("keys", "transactions"), [(1, 1), (64, 1), (200, 4)])
def test_calls_that_wait_together_share_transactions(open_store, round_trips, keys, transactions):
    store = open_store()
    store.apply(spending("busy"))
    round_trips.clear()
    calls = [store.aapply(spending(str(n % keys), limit=1)) for n in range(200)]
    assert sum(outcome.admitted for outcome in run_together(store, *calls)) == keys
    assert len(round_trips) == 2 + 2 * transactions


def test_calls_that_share_a_transaction_run_in_order_and_fail_alone(open_store):
    store, batch = open_store(), spending("a", "b", limit=1)
    first, _, seen, error, second, _ = run_together(
        store,
        store.aapply(batch),
        store.adelete(["a", "b"]),
        store.aget(["a"], NOW),
        store.aapply(Batch(["a"], [Change("spend-later", "rule", 1)], NOW)),
        store.aapply(batch),
        store.adelete(["b"]),
    )
    assert (first.admitted, seen, second.admitted) == (True, [None], True)
    assert (type(error), "unknown kind" in str(error)) == (StoreError, True)
    assert [used(store, spending(key)) for key in "ab"] == [1, 0]


def test_a_child_leaves_its_parents_connection_alone(open_store, backends):
    store = open_store()
    store.apply(spending("a"))
    before = backends()

    def count_and_close():
        store.apply(spending("a"))
        store.close()
        gc.collect()

    child = multiprocessing.get_context("fork").Process(target=count_and_close, daemon=True)

    def fork_with_a_transaction_open():
        child.start()
        wait_until(lambda: backends("wait_event = 'advisory'"), "the child")

    store.apply(midway(spending("a"), fork_with_a_transaction_open))
    child.join(60)
    assert (child.exitcode, used(store, spending("a"))) == (0, 3)
    wait_until(lambda: backends() == before, "the child's connection to close")


@pytest.mark.parametrize("how", ["closed", "idle", "dropped"])
def test_the_connection_and_the_thread_end(shared_postgres, table, backends, monkeypatch, how):
    others = set(threading.enumerate())
    store = PostgresStore(f"{shared_postgres.url}?application_name={table}", timeout=10)
    store.get(["a"], NOW)
    [thread], [_] = set(threading.enumerate()) - others, backends()
    if how == "closed":
        store.close()
    elif how == "idle":
        monkeypatch.setattr(_worker, "_SECONDS_IDLE_BEFORE_CLOSING", 0.01)
        store.get(["a"], NOW)
    else:
        del store
    wait_until(lambda: not thread.is_alive() and not backends(), "them to end")


def test_a_failure_leaves_no_cycle_that_holds_the_caller():
    class Request:
        pass

    def view(request):
        try:
            store.apply(spending("a"))
        except StoreError:
            return weakref.ref(request)

    store = PostgresStore(f"postgresql://127.0.0.1:{free_port()}", timeout=10)
    gc.disable()
    try:
        request = view(Request())
        assert request() is None
    finally:
        gc.enable()
