"""A slow or distant Redis, and one broken connection.

No test here times a call. One that kept to its deadline shows it by having given up on an answer
that was sure to come. A call that should succeed is repeated until it does, or has time to spare.
"""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from redis.credentials import CredentialProvider

from throttle_core import Limiter, Rule
from throttle_redis import RedisStore
from throttle_tools._probing import store_failure

from ..support.processes import wait_until
from ..support.proxy import Proxy
from ..support.redis_servers import RedisServer
from ..support.sites import CLIENT

RULE = Rule("1000/hour", name="rule")


def counting_resumes(site, clock):
    def is_counted():
        clock.advance(1)  # The breaker's pause.
        return site.get().figures

    return wait_until(is_counted, "a request that is counted")


def test_a_handshake_longer_than_the_timeout_serves_later_requests(open_site, clock):
    with RedisServer(password="secret") as server, Proxy(server.port, delay=0.1) as proxy:
        url = f"redis://:secret@127.0.0.1:{proxy.port}/2?client_name=limits&timeout=0.25"
        site = open_site(limit="9999/hour", store=url)
        assert counting_resumes(site, clock)[0] == 9999
        site.call("close")


def test_so_does_a_distant_tls_handshake(open_site, clock, tls):
    port, ca = tls
    with Proxy(port, delay=0.1) as proxy:
        url = f"rediss://127.0.0.1:{proxy.port}/2?ssl_ca_certs={ca}&client_name=a&timeout=0.25"
        site = open_site(limit="9999/hour", store=url)
        assert counting_resumes(site, clock)[0] == 9999
        site.call("close")


def test_and_a_slow_credential_provider(open_site, clock):
    may_answer = threading.Event()

    class Slow(CredentialProvider):
        def get_credentials(self):
            may_answer.wait(30)
            return ("secret",)

    with RedisServer(password="secret") as server:
        client = redis.Redis("127.0.0.1", server.port, credential_provider=Slow())
        site = open_site(limit="99/hour", store=RedisStore(client, timeout=0.25))
        assert site.get().figures is None
        may_answer.set()
        counting_resumes(site, clock)


def test_a_reply_that_trickles_is_given_up_on(open_site, server, clock):
    with Proxy(server.port) as proxy:
        site = open_site(limit="9999/day", store=f"redis://127.0.0.1:{proxy.port}?timeout=0.25")
        before = counting_resumes(site, clock)[1]
        proxy.trickle = 0.2
        assert site.get().figures is None
        proxy.trickle = 0
        assert counting_resumes(site, clock)[1] <= before - 2
        site.call("close")


@pytest.mark.slow
def test_two_steps_share_one_deadline_and_running_out_is_no_outage(open_site, server, caplog):
    delays = []

    class Staged(Proxy):
        delay = property(lambda self: delays.pop(0) if delays else 0, lambda self, value: None)

    with Staged(server.port) as proxy:
        site = open_site(limit="9/hour", store=f"redis://127.0.0.1:{proxy.port}?timeout=3")
        site.get()
        delays += [1.8, 60]
        server.admin.script_flush()
        assert site.get().figures is None
        assert ["longer than 3.0 s in all" in message for message in caplog.messages] == [True]
        assert caplog.messages[0].startswith("Part of")
        proxy.reset()
        site.call("close")


def test_threads_that_queue_for_a_slow_connection_give_up_in_time(server):
    start = threading.Barrier(100)

    def call(_):
        start.wait(30)
        return limiter.hit(RULE, "ann").reason

    with Proxy(server.port, delay=0.2) as proxy, ThreadPoolExecutor(100) as threads:
        limiter = Limiter(store=f"redis://127.0.0.1:{proxy.port}?timeout=0.25")
        assert "store_error" in set(threads.map(call, range(100)))
        proxy.delay = 0
        wait_until(lambda: not limiter.hit(RULE, "ann").degraded, "counting")
        limiter.close()


def test_an_async_call_does_not_wait_behind_a_reply_that_is_on_its_way(server):
    async def overlapping():
        await limiter.ahit(RULE, "ann")
        proxy.delay, calls = 60, []
        server.admin.config_resetstat()
        for sent in 1, 2:
            calls.append(asyncio.create_task(limiter.ahit(RULE, "ann")))
            await asyncio.to_thread(wait_until, lambda n=sent: server.script_calls() == n, "a call")
        assert not calls[0].done()
        proxy.reset()
        await asyncio.gather(*calls)

    with Proxy(server.port) as proxy:
        limiter = Limiter(store=f"redis://127.0.0.1:{proxy.port}?timeout=10")
        asyncio.run(overlapping())


@pytest.mark.parametrize("kind", ["one server", "cluster"])
def test_one_reset_connection_is_one_failure(request, server, clock, kind):
    node = request.getfixturevalue("shared_cluster")[0] if kind == "cluster" else server
    if kind == "cluster":
        client = redis.RedisCluster.from_url(node.url)
        client.nodes_manager.address_remap = lambda at: (
            at[0],
            proxy.port if at[1] == node.port else at[1],
        )
    with Proxy(node.port) as proxy:
        store = RedisStore(
            client if kind == "cluster" else f"redis://127.0.0.1:{proxy.port}", timeout=10
        )
        limiter = Limiter(store=store, clock=clock, namespace=f"reset{proxy.port}")

        async def scenario():
            for key in range(30):
                await limiter.ahit(RULE, key)
            proxy.delay = 60
            proxy.requests_seen.clear()
            calls = asyncio.gather(*(limiter.ahit(RULE, key % 30) for key in range(50)))
            assert await asyncio.to_thread(proxy.requests_seen.wait, 30)
            proxy.reset()
            proxy.delay = 0
            failed = sum(decision.degraded for decision in await calls)
            return failed, [(await limiter.ahit(RULE, key)).reason for key in range(30)]

        failed, after = asyncio.run(scenario())
    assert (failed > 3, set(after)) == (True, {"ok"})


@pytest.mark.slow
def test_a_frozen_sentinel_costs_no_request(open_site, server, monkeypatch):
    # The step after a timeout gets a whole timeout, since a fifth is too little on a busy machine.
    monkeypatch.setattr("throttle_redis._sync_driver.AFTER_A_TIMEOUT", 1)
    monkeypatch.setattr("throttle_redis._async_driver._TICKS_AFTER_A_TIMEOUT", 25)
    with RedisServer(
        f"sentinel monitor limits 127.0.0.1 {server.port} 1", sentinel=True
    ) as sentinel:
        url = f"redis+sentinel://127.0.0.1:{sentinel.port}/limits?timeout=1.5"
        site = open_site(limit="9/hour", store=url)
        site.get()
        with sentinel.frozen():
            assert site.call("clear")  # This asks the Sentinel first.
            site.limiter.store._topology._doubt()
            assert site.get().figures[1] == 8
        assert site.call("peek", "default", CLIENT).remaining == 8


def test_the_command_waits_for_a_distant_store():
    with RedisServer(password="secret") as server, Proxy(server.port, delay=0.1) as proxy:
        limiter = Limiter(store=f"redis://:secret@127.0.0.1:{proxy.port}/2?timeout=0.25")
        assert store_failure(limiter, writing=True) == ""
