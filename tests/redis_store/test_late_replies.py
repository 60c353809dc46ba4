"""Redis pauses, calls time out, and it runs them later. No slot may be left that nobody holds.

No lease runs out in these tests.
"""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from secrets import token_hex

import pytest
from redis.crc import key_slot

from throttle_core import Batch, Change, Limiter, Rule, StoreError, everyone
from throttle_redis import RedisStore

from ..support.loops import until
from ..support.processes import wait_until
from ..support.proxy import Proxy
from ..support.redis_servers import cluster, cluster_url

pytestmark = pytest.mark.slow

NOW = 1_800_000_000_000
TAKE = Change("spend-places", "slots", 60_000, 8, 1)
SPEND = Change("spend", "rate", 60_000, 100, 1)
# On a cluster of three, these hash tags are on the first, the second and the third node.
FIRST, SECOND, THIRD = "{b}", "{c}", "{a}"
assert [key_slot(tag.encode()) * 3 // 16384 for tag in (FIRST, SECOND, THIRD)] == [0, 1, 2]


class Caller:
    """Calls the sync methods of a store or limiter, or the async ones on a loop that runs on."""

    def __init__(self, loop):
        self.loop = loop

    def __call__(self, target, name, *arguments):
        if self.loop is None:
            return getattr(target, name)(*arguments)
        call = getattr(target, "a" + name)(*arguments)
        return asyncio.run_coroutine_threadsafe(call, self.loop).result(60)


@pytest.fixture(params=["sync", "async"])
def call(request):
    if request.param == "sync":
        yield Caller(None)
        return
    with asyncio.Runner() as runner, ThreadPoolExecutor(1) as thread:
        loop = runner.get_loop()
        thread.submit(loop.run_forever)
        yield Caller(loop)
        loop.call_soon_threadsafe(loop.stop)


@pytest.fixture(scope="module")
def own_cluster():
    with cluster() as nodes:
        yield nodes


@pytest.fixture
def three_nodes(own_cluster):
    for node in own_cluster:
        node.admin.flushall()
    return own_cluster


@pytest.fixture(params=["one server", "cluster"])
def nodes(request):
    if request.param == "cluster":
        return request.getfixturevalue("three_nodes")
    return [request.getfixturevalue("server")]


@pytest.fixture
def open_store(call):
    stores = []

    def make(url):
        stores.append(store := RedisStore(url if "?" in url else f"{url}?timeout=0.75"))
        for tag in FIRST, SECOND, THIRD:  # This connects, and loads the script.
            call(store, "apply", Batch([tag + "warm"], [SPEND], NOW))
        return store

    yield make
    for store in stores:
        call(store, "close")


def url_of(nodes):
    return cluster_url(nodes) if len(nodes) > 1 else nodes[0].url


def frozen(nodes):
    stack = ExitStack()
    for node in nodes:
        stack.enter_context(node.frozen())
    return stack


def slots_held(node, key):
    state = node.admin.get(key) or b""
    return sum(int.from_bytes(state[at : at + 2]) for at in range(17, len(state), 10))


def units_spent(node, key):
    return (node.admin.get(key) or bytes(11))[9]


def times_out(call, store, batch):
    with pytest.raises(StoreError):
        call(store, "apply", batch)


def test_the_endpoint_is_open_again_as_soon_as_redis_answers(call, nodes, clock):
    rule = Rule("8 at once", name="slots", key=everyone, lease=3600)
    limiter = Limiter(store=url_of(nodes) + "?timeout=0.75", clock=clock, namespace=token_hex(6))

    def hit(_):
        return call(limiter, "hit", rule, "all")

    def is_open():
        clock.advance(2)  # The breaker's pause.
        return call(limiter, "peek", rule, "all").remaining == 8

    call(limiter, "release", hit(0))
    for node in nodes:
        node.admin.config_resetstat()
    with ThreadPoolExecutor(20) as threads, frozen(nodes):
        assert all(decision.degraded for decision in threads.map(hit, range(20)))
    wait_until(lambda: sum(node.script_calls() for node in nodes), "the late calls")
    wait_until(is_open, "all the slots")
    call(limiter, "close")


def test_a_late_call_gives_back_only_its_own_slots_and_its_rates_stand(call, nodes, open_store):
    store, keys = open_store(url_of(nodes)), [FIRST + "slots", FIRST + "rate"]
    batch = Batch(keys, [TAKE, SPEND], NOW)
    call(store, "apply", batch)
    with frozen(nodes):
        times_out(call, store, batch)
    wait_until(lambda: units_spent(nodes[0], keys[1]) == 2, "the late call")
    wait_until(lambda: slots_held(nodes[0], keys[0]) == 1, "its slot")
    assert units_spent(nodes[0], keys[1]) == 2


@pytest.mark.parametrize("why", ["it is refused", "the script is gone"])
def test_a_late_call_that_took_nothing_frees_nothing(call, server, open_store, why):
    store, batch = open_store(server.url), Batch(["slots"], [TAKE], NOW)
    held = 8 if why == "it is refused" else 3
    for _ in range(held):
        call(store, "apply", batch)
    if why == "the script is gone":
        server.admin.script_flush()
    with server.frozen():
        times_out(call, store, batch)
    # A second late call, which does take a slot, shows when the first has been dealt with.
    call(store, "apply", Batch(["rate"], [SPEND], NOW))
    with server.frozen():
        times_out(call, store, Batch(["other", "rate"], [TAKE, SPEND], NOW))
    wait_until(lambda: units_spent(server, "rate") == 2, "the second late call")
    wait_until(lambda: not slots_held(server, "other"), "its slot")
    assert slots_held(server, "slots") == held


def test_releases_that_time_out_are_made_once_whether_or_not_they_were_sent(
    call, nodes, open_store
):
    store, key = open_store(url_of(nodes)), FIRST + "slots"
    outcomes = [call(store, "apply", Batch([key], [TAKE], NOW)) for _ in range(8)]
    with nodes[0].frozen():
        # The first has a connection, the next wait for one, and the last meet a node's breaker.
        for outcome in outcomes[:5]:
            times_out(call, store, outcome.undo())
    wait_until(lambda: slots_held(nodes[0], key) <= 3, "the releases")
    call(store, "close")
    assert slots_held(nodes[0], key) == 3


def test_a_late_release_that_finds_the_script_gone_is_made(call, server, open_store):
    store = open_store(server.url)
    outcome = call(store, "apply", Batch(["slots"], [TAKE], NOW))
    server.admin.script_flush()
    with server.frozen():
        times_out(call, store, outcome.undo())
    wait_until(lambda: not slots_held(server, "slots"), "the release")


def test_a_call_that_had_only_part_of_the_timeout_is_undone(call, server, open_store):
    with Proxy(server.port) as proxy:
        store = open_store(f"redis://127.0.0.1:{proxy.port}?timeout=3")
        server.admin.script_flush()
        proxy.delay = 2.2
        times_out(call, store, Batch(["slots", "rate"], [TAKE, SPEND], NOW))
        proxy.delay = 0
        assert units_spent(server, "rate") == 1
        wait_until(lambda: not slots_held(server, "slots"), "the slot")
        call(store, "close")


def test_a_frozen_node_strands_no_slot_on_the_others(call, three_nodes, open_store):
    store = open_store(cluster_url(three_nodes))
    keys = [FIRST + "slots", SECOND + "slots", THIRD + "slots"]
    batch = Batch(keys, [TAKE] * 3, NOW)

    def held():
        return [slots_held(node, key) for node, key in zip(three_nodes, keys, strict=True)]

    outcome = call(store, "apply", batch)
    with three_nodes[1].frozen():
        times_out(call, store, batch)
        times_out(call, store, outcome.undo())
        wait_until(lambda: not slots_held(three_nodes[2], keys[2]), "the third node")
    wait_until(lambda: held() == [0, 0, 0], "all the slots")


def test_a_cancelled_call_gives_back_its_slots_on_every_node(three_nodes):
    store = RedisStore(cluster_url(three_nodes), timeout=10)
    keys = [FIRST + "slots", SECOND + "slots", SECOND + "rate"]

    async def scenario():
        await store.aapply(Batch(keys, [TAKE, TAKE, SPEND], NOW))
        with three_nodes[1].frozen():
            task = asyncio.create_task(store.aapply(Batch(keys, [TAKE, TAKE, SPEND], NOW)))
            await until(lambda: slots_held(three_nodes[0], keys[0]) == 2)
            await store.aget(keys[:1], NOW)  # Its reply follows the first node's to the task.
            task.cancel()
            await until(lambda: slots_held(three_nodes[0], keys[0]) == 1)
        await until(lambda: units_spent(three_nodes[1], keys[2]) == 2)
        await until(lambda: slots_held(three_nodes[1], keys[1]) == 1)

    asyncio.run(scenario())
    assert units_spent(three_nodes[1], keys[2]) == 2


@pytest.mark.parametrize("turns", range(1, 6))
def test_a_loop_that_ends_with_a_call_under_way_leaves_no_slot(server, turns):
    store, tasks = RedisStore(server.url, timeout=10), []

    async def scenario():
        await store.aapply(Batch(["rate"], [SPEND], NOW))
        tasks.append(asyncio.create_task(store.aapply(Batch(["slots"], [TAKE], NOW))))
        for _ in range(turns):
            await asyncio.sleep(0)
            server.admin.ping()  # So that a reply is there for the loop's next turn.
        tasks[0].cancel()

    asyncio.run(scenario())
    assert slots_held(server, "slots") == (not tasks[0].cancelled())


def test_few_threads_and_connections_wait_for_replies_that_never_come(call, server, monkeypatch):
    monkeypatch.setattr("throttle_redis._sync_driver._MAX_CONNECTIONS", 4)
    monkeypatch.setattr("throttle_redis._async_driver._MAX_RETIRED", 4)
    store, batch = RedisStore(server.url, timeout=0.05), Batch(["slots"], [TAKE], NOW)
    others = set(threading.enumerate())

    def clients():
        return server.admin.info()["connected_clients"] - 1

    def threads():
        return [each.name for each in set(threading.enumerate()) - others]

    server.admin.client_pause(60_000, all=False)  # It answers a PING, but holds every script.
    for _ in range(12):
        times_out(call, store, batch)
    wait_until(lambda: clients() <= 5 and len(threads()) <= 1, "the oldest to close")
    call(store, "close")
    wait_until(lambda: not clients() and not threads(), "all to close")


def test_releases_that_found_no_server_are_sent_when_it_is_back(server, call, clock):
    rule = Rule("3 at once", name="slots")
    limiter = Limiter(store=server.url + "?timeout=10", clock=clock)
    held = [call(limiter, "hit", rule, "all") for _ in range(3)]
    stored = {key: server.admin.dump(key) for key in server.admin.keys()}
    server.kill()
    for decision in held[:2]:
        assert call(limiter, "release", decision) is False
    server.start()
    for key, value in stored.items():  # As a server that keeps its data would have them.
        server.admin.restore(key, 60_000, value)
    clock.advance(2)
    assert [bool(call(limiter, "hit", rule, "all")) for _ in range(3)] == [True, True, False]
    call(limiter, "close")
