"""Each fault, under both adapters: no exception reaches the app, and counts are exact after."""

import socket
import threading
from contextlib import ExitStack, suppress

import pytest

from throttle_core import Rule, StoreError
from throttle_redis import RedisStore

from ..postgres_store.calls import call_async, call_sync, spending
from ..support.processes import free_port, wait_until
from ..support.redis_servers import RedisServer
from ..support.sites import OTHER


@pytest.fixture
def site(open_site, server, request):
    site = open_site(limit="3/minute", store=server.url + getattr(request, "param", ""))
    assert site.get().figures == (3, 2, 60)
    return site


@pytest.fixture
def recovered(site, server, clock):
    def check():
        clock.advance(2)  # The breaker's pause.
        assert site.statuses(4, ip=OTHER) == [200, 200, 200, 429]
        assert server.keys_without_expiry() == []

    return check


def passes_uncounted(site, count=5):
    return {(reply.status, reply.figures) for reply in [site.get() for _ in range(count)]} == {
        (200, None)
    }


def test_a_request_is_one_call_whatever_its_rules(open_site, server):
    rules = [Rule("9/second; 99/hour", ban=60), Rule("9/day", key=lambda r: "k", name="other")]
    site = open_site(limit="9/minute", rules=rules, store=server.url)
    site.get()
    server.admin.config_resetstat()
    site.statuses(5)
    assert (server.script_calls(), server.admin.info()["total_connections_received"]) == (5, 0)
    assert (len(server.admin.keys()), server.keys_without_expiry()) == (4, [])


@pytest.mark.slow
@pytest.mark.parametrize("site", ["?timeout=1"], indirect=True)
def test_frozen(site, server, clock, recovered, caplog):
    server.admin.config_resetstat()
    with server.frozen():
        assert passes_uncounted(site, 20)
        clock.advance(2)  # The breaker's pause.
        assert passes_uncounted(site, 20)
    # Three failures and one probe waited. The first had a connection, and each other made one.
    wait_until(lambda: server.admin.info()["total_connections_received"] >= 3, "the backlog")
    assert server.admin.info()["total_connections_received"] == 3
    recovered()
    assert [message.split()[4] for message in caplog.messages] == ["down,", "back"]


def test_killed_and_restarted_empty(site, server, recovered, caplog):
    server.kill()
    assert passes_uncounted(site)
    assert f"Redis at 127.0.0.1:{server.port}" in caplog.text
    server.start()
    recovered()


def test_a_connection_that_was_closed_while_idle_costs_no_request(site, server):
    server.admin.client_kill_filter(_type="normal", skipme=True)
    server.admin.ping()
    assert site.get().figures == (3, 1, 60)


def test_script_flush(site, server, recovered):
    server.admin.script_flush()
    assert site.get().figures == (3, 1, 60)
    recovered()


def test_out_of_memory(site, server, recovered, caplog):
    server.admin.config_set("maxmemory", 1)
    assert (site.get().status, site.reached[-1].degraded, site.get().figures[1]) == (200, True, 1)
    assert "it is out of memory" in caplog.text
    server.admin.config_set("maxmemory", 0)
    recovered()


def test_a_read_only_replica(site, server, recovered, caplog):
    server.admin.replicaof("127.0.0.1", free_port())
    assert passes_uncounted(site)
    assert "it is a read-only replica" in caplog.text
    server.admin.replicaof("NO", "ONE")
    recovered()


def test_a_reply_slower_than_the_timeout_is_charged_once(open_site, server):
    with SlowProxy(server.port) as proxy:
        site = open_site(limit="9/minute", store=f"redis://127.0.0.1:{proxy.port}?timeout=1")
        site.get()
        proxy.flowing.clear()
        assert passes_uncounted(site, 1)
        proxy.flowing.set()
        # The late reply said 7, and must not be taken for this one's.
        assert site.get().figures == (9, 6, 60)


@pytest.mark.parametrize(
    "command",
    [("SET", "text"), ("SET", "x" * 25), ("SET", "123456789"), ("RPUSH", "a"), ("HSET", "a", "b")],
)
def test_a_foreign_value_under_our_key_is_replaced(site, server, command):
    (key,) = server.admin.keys()
    server.admin.delete(key)
    server.admin.execute_command(command[0], key, *command[1:])
    assert site.call("peek", None, site.reached[0].request).remaining == 3
    assert site.statuses(4) == [200, 200, 200, 429]
    assert server.keys_without_expiry() == []


@pytest.mark.parametrize(("policy", "statuses"), [("deny", [503, 503]), ("local", [200, 429])])
def test_the_other_policies_with_redis_down_from_the_start(open_site, policy, statuses):
    url = f"redis://127.0.0.1:{free_port()}"
    assert open_site(limit="1/minute", store=url, on_store_error=policy).statuses(2) == statuses


@pytest.mark.parametrize(
    ("credentials", "said"),
    [
        (":hunter2@", "password or user name is wrong"),
        ("", "password or user name is wrong or missing"),
        ("noscripts:hunter2@", "its ACL refuses this user"),
        ("nowrites:hunter2@", "its ACL refuses this user"),
        ("nokeys:hunter2@", "its ACL refuses this user"),
    ],
)
def test_a_refusal_to_let_us_in_says_so_and_hides_the_password(
    open_site, caplog, credentials, said
):
    users = ["noscripts ~* +@all -@scripting", "nowrites ~* +@all -set", "nokeys ~other:* +@all"]
    with RedisServer(*(f"user {user} on >hunter2" for user in users), password="right") as server:
        site = open_site(limit="1/minute", store=f"redis://{credentials}127.0.0.1:{server.port}")
        assert passes_uncounted(site)
    assert [said in message for message in caplog.messages] == [True]
    assert "hunter2" not in caplog.text + repr(site.limiter.store)


class SlowProxy(ExitStack):
    """Passes commands on at once, and replies only while `flowing` is set."""

    def __init__(self, redis_port):
        super().__init__()
        self.flowing = threading.Event()
        self.flowing.set()
        self._listener = self.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=[redis_port], daemon=True).start()

    def _accept(self, redis_port):
        for _ in range(2):  # The connection that times out, and the one after it.
            near = self.enter_context(self._listener.accept()[0])
            far = self.enter_context(socket.create_connection(("127.0.0.1", redis_port)))
            for ends in [(near, far, bool), (far, near, self.flowing.wait)]:
                threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink, wait):
        with suppress(OSError):
            while data := source.recv(65536):
                wait()
                sink.sendall(data)


@pytest.mark.parametrize("call", [call_sync, call_async])
@pytest.mark.parametrize(
    ("setting", "is_full"),
    [("maxmemory", True), ("maxclients", True), ("min-replicas-to-write", False)],
)
def test_only_a_lack_of_memory_or_connections_is_full(server, call, setting, is_full):
    server.admin.config_set(setting, 1)
    store = RedisStore(server.url, timeout=10)
    with pytest.raises(StoreError) as raised:
        call(store, spending("a"))
    store.close()
    assert raised.value.full is is_full
