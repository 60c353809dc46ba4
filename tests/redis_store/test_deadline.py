"""A slow or distant Redis, and one broken connection, at the default timeout of 0.25 s.

No test here times a call. One that kept to its deadline shows it by having given up on an answer
that was sure to come.
"""

import asyncio
import threading
from collections import Counter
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

    return wait_until(is_counted, "a request that is counted", seconds=15)


def test_a_handshake_longer_than_the_timeout_serves_later_requests(open_site, clock):
    with RedisServer(password="secret") as server, Proxy(server.port, delay=0.16) as proxy:
        url = f"redis://:secret@127.0.0.1:{proxy.port}/2?client_name=limits"
        site = open_site(limit="99/hour", store=url)
        assert site.get().figures is None
        counting_resumes(site, clock)
        counting_resumes(site, clock)
        assert proxy.connections <= 4
        site.call("close")


def test_so_does_a_distant_tls_handshake(open_site, clock, tls):
    port, ca = tls
    with Proxy(port, delay=0.13) as proxy:
        site = open_site(
            limit="99/hour", store=f"rediss://127.0.0.1:{proxy.port}?ssl_ca_certs={ca}"
        )
        assert site.get().figures is None
        counting_resumes(site, clock)
        site.call("close")


def test_and_a_slow_credential_provider(open_site, clock):
    may_answer = threading.Event()

    class Slow(CredentialProvider):
        def get_credentials(self):
            may_answer.wait(30)
            return ("secret",)

    with RedisServer(password="secret") as server:
        client = redis.Redis("127.0.0.1", server.port, credential_provider=Slow())
        site = open_site(limit="99/hour", store=RedisStore(client))
        assert site.get().figures is None
        may_answer.set()
        counting_resumes(site, clock)


def test_a_reply_that_trickles_is_given_up_on(open_site, server):
    with Proxy(server.port) as proxy:
        site = open_site(limit="9/hour", store=f"redis://127.0.0.1:{proxy.port}")
        site.get()
        proxy.trickle = 0.1
        assert site.get().figures is None
        proxy.trickle = 0
        assert site.get().figures[1] == 6
        site.call("close")


def test_two_steps_share_one_deadline_and_keep_their_connection(open_site, server, caplog):
    with Proxy(server.port) as proxy:
        site = open_site(limit="9/hour", store=f"redis://127.0.0.1:{proxy.port}?timeout=1")
        site.get()
        proxy.delay = 0.7
        server.admin.script_flush()
        assert site.get().figures is None
        proxy.delay = 0
        assert wait_until(lambda: site.get().figures, "an answer")[1] <= 6
        assert "store is down, so on_store_error applies:" not in caplog.text
        site.call("close")


def test_threads_that_queue_for_a_slow_connection_give_up_in_time(server):
    start = threading.Barrier(100)

    def call(_):
        start.wait()
        return limiter.hit(RULE, "ann").reason

    with Proxy(server.port, delay=0.1) as proxy, ThreadPoolExecutor(100) as threads:
        limiter = Limiter(store=f"redis://127.0.0.1:{proxy.port}")
        assert Counter(threads.map(call, range(100)))["store_error"] > 50
        wait_until(lambda: not limiter.hit(RULE, "ann").degraded, "counting")
        limiter.close()


def test_a_pause_of_the_process_before_it_sends_fails_no_call(server):
    class Paused(redis.Connection):
        def send_packed_command(self, command, *others, **options):
            if b"EVAL" in command[0]:
                threading.Event().wait(0.3)  # As when a large heap is collected.
            super().send_packed_command(command, *others, **options)

    with Proxy(server.port, delay=0.005) as proxy:
        Limiter(store=server.url).hit(RULE, "ann")
        pool = redis.ConnectionPool(Paused, host="127.0.0.1", port=proxy.port)
        limiter = Limiter(store=RedisStore(redis.Redis(connection_pool=pool)))
        assert limiter.hit(RULE, "ann").remaining == 998
        limiter.close()


def test_an_async_call_does_not_wait_behind_a_reply_that_is_on_its_way(server):
    async def overlapping():
        await limiter.ahit(RULE, "ann")
        proxy.delay = 0.7
        proxy.requests_seen.clear()
        first = asyncio.create_task(limiter.ahit(RULE, "ann"))
        await asyncio.to_thread(proxy.requests_seen.wait)
        return [(await limiter.ahit(RULE, "ann")).remaining, (await first).remaining]

    with Proxy(server.port) as proxy:
        limiter = Limiter(store=f"redis://127.0.0.1:{proxy.port}?timeout=1")
        assert asyncio.run(overlapping()) == [997, 998]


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
            await asyncio.to_thread(proxy.requests_seen.wait)
            proxy.reset()
            proxy.delay = 0
            failed = sum(decision.degraded for decision in await calls)
            return failed, [(await limiter.ahit(RULE, key)).reason for key in range(30)]

        failed, after = asyncio.run(scenario())
    assert (failed > 3, set(after)) == (True, {"ok"})


def test_a_frozen_sentinel_costs_no_request(open_site, server):
    with RedisServer(
        f"sentinel monitor limits 127.0.0.1 {server.port} 1", sentinel=True
    ) as sentinel:
        site = open_site(limit="9/hour", store=f"redis+sentinel://127.0.0.1:{sentinel.port}/limits")
        site.get()
        with sentinel.frozen():
            assert site.call("clear")  # This asks the Sentinel first.
            site.limiter.store._topology._doubt()
            assert site.get().figures[1] == 8
        assert site.call("peek", "default", CLIENT).remaining == 8


def test_the_command_waits_for_a_distant_store():
    with RedisServer(password="secret") as server, Proxy(server.port, delay=0.16) as proxy:
        limiter = Limiter(store=f"redis://:secret@127.0.0.1:{proxy.port}/2")
        assert store_failure(limiter, writing=True) == ""
