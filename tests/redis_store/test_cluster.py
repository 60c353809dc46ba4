"""A cluster of three."""

import asyncio
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from secrets import token_hex

import pytest
import redis
import redis.asyncio

from throttle_core import Limiter, Rule, everyone
from throttle_redis import RedisStore

from ..support.processes import free_port, wait_until
from ..support.redis_servers import cluster, cluster_command, cluster_url
from ..support.sites import CLIENT, OTHER
from .test_connecting import works


@pytest.fixture
def url(shared_cluster):
    return cluster_url(shared_cluster) + "?timeout=10"


def keys_by_node(nodes, site):
    return [node.admin.keys(site.limiter.options["namespace"] + ":*") for node in nodes]


def test_a_clients_counters_share_a_slot_and_clients_spread(open_site, shared_cluster, url):
    site = open_site(limit="9/second; 99/hour", key=lambda r: "{same}" + r.query, store=url)
    for number in range(60):
        site.get(query=str(number))
    before = sum(node.script_calls() for node in shared_cluster)
    site.get(query="0")
    assert sum(node.script_calls() for node in shared_cluster) == before + 1
    assert min(map(len, keys_by_node(shared_cluster, site))) >= 10
    site.call("clear")
    assert keys_by_node(shared_cluster, site) == [[], [], []]


def test_a_later_slots_refusal_refunds_the_earlier(open_site, shared_cluster, url):
    rules = [Rule("5/minute", name="a"), Rule("2/hour", name="b", key=everyone)]
    site = open_site(rules=rules, store=url)
    assert site.statuses(3) == [200, 200, 429]
    assert site.get(ip=OTHER).retry_after == 3600
    assert site.call("peek", "a", CLIENT).remaining == 3
    assert sum(map(len, keys_by_node(shared_cluster, site))) == 2


def test_a_race_over_two_slots_never_admits_too_many(url):
    rules = [Rule("50/hour", name="a", key=everyone), Rule("10/hour", name="b")]
    limiter = Limiter(rules=rules, store=url, namespace=token_hex(6))

    def spend(client):
        return sum(bool(limiter.hit(["a", "b"], f"10.0.0.{client}")) for _ in range(30))

    with ThreadPoolExecutor(8) as threads:
        admitted = list(threads.map(spend, range(8)))
    assert (max(admitted) <= 10, 40 <= sum(admitted) <= 50) == (True, True)
    assert limiter.peek("a", "any").remaining == 50 - sum(admitted)
    limiter.close()


def test_the_users_own_cluster_clients(shared_cluster):
    port = shared_cluster[0].port
    with redis.RedisCluster("127.0.0.1", port) as client:
        assert works(RedisStore(client, timeout=10))
    assert works(RedisStore(redis.asyncio.RedisCluster("127.0.0.1", port), timeout=10))


def test_a_seed_that_is_down_is_passed_over(shared_cluster):
    assert works(f"redis+cluster://127.0.0.1:{free_port()}, 127.0.0.1:{shared_cluster[0].port}")


def test_a_plain_url_to_a_cluster_says_what_to_write(open_site, shared_cluster, caplog):
    site = open_site(limit="9/minute", store=shared_cluster[0].url)
    assert {site.get(ip=f"203.0.113.{number}").status for number in range(9)} == {200}
    assert "redis+cluster://" in caplog.text


@pytest.fixture(scope="module")
def own_cluster():
    with cluster() as nodes:
        yield nodes


def move_slot(nodes, pattern, meanwhile):
    """Key by key, as redis-cli does it, with requests arriving between the steps."""
    source = next(node for node in nodes if node.admin.keys(pattern))
    target = next(node for node in nodes if node is not source)
    keys = source.admin.keys(pattern)
    slot = cluster_command(source, "KEYSLOT", keys[0])
    source_id, target_id = (cluster_command(node, "MYID") for node in (source, target))
    cluster_command(target, "SETSLOT", slot, "IMPORTING", source_id)
    cluster_command(source, "SETSLOT", slot, "MIGRATING", target_id)
    meanwhile()
    source.admin.migrate("127.0.0.1", target.port, keys[:1], 0, 5000)
    wait_until(
        lambda: source.admin.info("errorstats").keys() & {"errorstat_ASK", "errorstat_TRYAGAIN"},
        "a redirect",
    )
    for key in keys[1:]:
        source.admin.migrate("127.0.0.1", target.port, key, 0, 5000)
    meanwhile()
    assert cluster_command(source, "COUNTKEYSINSLOT", slot) == 0
    for node in sorted(nodes, key=lambda node: node is not target):
        cluster_command(node, "SETSLOT", slot, "NODE", target_id)
    meanwhile()
    assert len(target.admin.keys(pattern)) == len(keys)


@pytest.mark.parametrize("limit", ["999999/hour", "999999/hour; 999999/day"])
def test_a_slot_that_moves_under_load_loses_no_count(own_cluster, limit):
    namespace, done, reasons = token_hex(6), threading.Event(), {"sync": [], "async": []}
    limiter = Limiter(
        limit=limit, store=cluster_url(own_cluster) + "?timeout=10", namespace=namespace
    )
    for node in own_cluster:
        node.admin.flushall()  # The client has this slot in every namespace, so in other tests too.
        node.admin.config_resetstat()

    def load():
        while not done.is_set() and len(reasons["sync"]) < 400_000:
            reasons["sync"].append(limiter.hit("default", CLIENT).reason)

    async def async_load():
        while not done.is_set() and len(reasons["async"]) < 400_000:
            reasons["async"].append((await limiter.ahit("default", CLIENT)).reason)

    def more_requests():
        marks = [(seen, len(seen) + 5) for seen in reasons.values()]
        wait_until(lambda: all(len(seen) > mark for seen, mark in marks), "requests")

    with ThreadPoolExecutor() as threads:
        loads = [threads.submit(load), threads.submit(asyncio.run, async_load())]
        try:
            more_requests()
            move_slot(own_cluster, namespace + "*", more_requests)
        finally:
            done.set()
    assert [each.exception() for each in loads] == [None, None]
    spent = 999999 - limiter.peek("default", CLIENT).remaining
    assert Counter(reasons["sync"] + reasons["async"]) == {"ok": spent}
    assert [node.keys_without_expiry() for node in own_cluster] == [[], [], []]
    limiter.close()


@pytest.mark.slow
def test_a_frozen_node_fails_only_its_own_clients(open_site, own_cluster, clock, caplog):
    url = cluster_url(own_cluster) + "?timeout=0.75"
    site = open_site(limit="2/hour", store=url, key=lambda r: r.query)
    homes = {}
    for number in range(20):
        site.get(query=str(number))
        (home,) = [n for n, keys in enumerate(keys_by_node(own_cluster, site)) if keys]
        homes[home] = str(number)
        site.call("clear")
    own_cluster[0].admin.config_resetstat()
    with own_cluster[0].frozen():
        assert {site.get(query=homes[0]).figures for _ in range(20)} == {None}
        assert [site.get(query=homes[home]).figures for home in (1, 2)] == [(2, 1, 3600)] * 2
    own_cluster[0].admin.script_flush()  # As after a restart: the probe then takes two commands.
    clock.advance(2)
    assert site.get(query=homes[0]).figures is not None
    # Three requests waited, the first on the connection that it had; and one has just connected.
    assert own_cluster[0].admin.info()["total_connections_received"] == 3
    assert [message.startswith("Part of the") for message in caplog.messages] == [True]


def test_a_cluster_that_is_all_down_opens_the_breaker(open_site, own_cluster, caplog):
    site = open_site(limit="9/hour", store=cluster_url(own_cluster) + "?timeout=0.05")
    wait_until(lambda: site.call("clear"), "the map of slots")
    with own_cluster[0].frozen(), own_cluster[1].frozen(), own_cluster[2].frozen():
        assert {site.get(ip=f"203.0.113.{number}").status for number in range(40)} == {200}
    assert caplog.messages[-1].startswith("The rate-limit store is down")


def test_bans_escalate_and_anchors_hold_beside_a_rule_on_another_node(open_site, url, clock):
    billing_day = datetime.fromtimestamp(clock() + 3 * 86_400, UTC)
    rules = [
        Rule("1/second", name="burst", ban=["1m", "1h"]),
        Rule("2/month", name="quota", key=everyone, anchor=billing_day),
    ]
    site = open_site(rules=rules, store=url)
    assert [site.get().retry_after for _ in range(2)] == [None, 60]
    clock.advance(60)
    assert site.get().status == 200
    assert site.get(ip=OTHER).retry_after == 3 * 86_400 - 60
    site.get()
    assert site.call("peek", "burst", CLIENT).retry_after == 3600
    assert site.call("ban", "burst", CLIENT, "1d")
    assert site.call("peek", "burst", CLIENT).retry_after == 86_400
