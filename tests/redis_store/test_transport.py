"""The store's own use of the sockets that redis-py connects."""

import asyncio
import gc
import os
import socket
import subprocess
import sys
import threading
import weakref
from contextlib import suppress

import pytest
import redis

from throttle_core import Batch, Change, StoreError
from throttle_redis import RedisStore
from throttle_redis._resp import IncompleteReply, read_replies

from ..support.proxy import Proxy

NOW = 1_800_000_000_000
SPEND = Batch(["key"], [Change("spend", "rule", 60_000, 5, 1)], NOW)


class SyncCalls:
    def call(self, store, name, *arguments):
        return getattr(store, name)(*arguments)


class AsyncCalls(asyncio.Runner):
    """The loop does not run between calls, so it sees nothing that happens meanwhile."""

    def call(self, store, name, *arguments):
        return self.run(getattr(store, "a" + name)(*arguments))


@pytest.fixture(params=["sync", "asyncio", "uvloop"])
def call(request):
    if request.param == "sync":
        yield SyncCalls().call
        return
    module = pytest.importorskip(request.param)
    with AsyncCalls(loop_factory=module.new_event_loop) as calls:
        yield calls.call


@pytest.fixture(params=["tcp", "tls"])
def url(request):
    if request.param == "tcp":
        return request.getfixturevalue("server").url + "?timeout=10"
    return "rediss://127.0.0.1:{}?timeout=10&ssl_ca_certs={}".format(
        *request.getfixturevalue("tls")
    )


def test_a_reply_is_read_only_when_all_of_it_has_come():
    data = b"+OK\r\n*4\r\n$4\r\na\r\nb\r\n$-1\r\n:-1\r\n*1\r\n$0\r\n\r\n*-1\r\n"
    assert read_replies(data, 0, 3) == ([b"OK", [b"a\r\nb", None, -1, [b""]], None], len(data))
    for length in range(len(data)):
        with pytest.raises(IncompleteReply):
            read_replies(data[:length], 0, 3)


def test_commands_and_replies_larger_than_a_sockets_buffers(call, url):
    store, state = RedisStore(url), os.urandom(6_000_000)
    call(store, "apply", Batch(["big"], [Change("swap", "", 60_000, swap=(None, state))], NOW))
    assert call(store, "get", ["none", "big"], NOW) == [None, state]
    call(store, "close")


def test_an_idle_connection_that_was_closed_is_replaced(call, url):
    store = RedisStore(url)
    with redis.Redis.from_url(url.replace("timeout=10", "protocol=2")) as admin:
        for _ in range(3):
            assert call(store, "apply", SPEND).admitted
            assert admin.client_kill_filter(_type="normal", skipme=True) == 1
            admin.ping()
    call(store, "close")


def test_a_server_that_is_not_redis_is_named(call):
    def answer():
        with listener.accept()[0] as peer:
            peer.recv(65536)
            peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        store = RedisStore(f"redis://127.0.0.1:{listener.getsockname()[1]}", timeout=10)
        with pytest.raises(StoreError, match=r"Redis protocol: b'HTTP/1\.1 400"):
            call(store, "apply", SPEND)


def test_a_pause_of_the_process_at_the_socket_fails_no_call(server):
    class PausedSocket(socket.socket):
        def send(self, data):
            threading.Event().wait(1.1 * (b"EVAL" in data))  # As when a large heap is collected.
            return super().send(data)

    class Paused(redis.Connection):
        def _connect(self):
            return PausedSocket(fileno=super()._connect().detach())

    direct = RedisStore(server.url)
    direct.apply(SPEND)
    direct.close()
    with Proxy(server.port, delay=0.005) as proxy:
        pool = redis.ConnectionPool(Paused, host="127.0.0.1", port=proxy.port)
        store = RedisStore(redis.Redis(connection_pool=pool), timeout=1)
        assert store.apply(SPEND).admitted
        store.close()


def test_async_calls_make_no_task(server):
    async def count_tasks():
        await store.aapply(SPEND)
        made = []
        loop = asyncio.get_running_loop()
        loop.set_task_factory(lambda loop, work, **how: made.append(work) or asyncio.Task(work))
        for _ in range(10):
            await store.aapply(SPEND)
        return len(made), len(asyncio.all_tasks())

    store = RedisStore(server.url, timeout=10)
    assert asyncio.run(count_tasks()) == (0, 1)


@pytest.mark.parametrize("is_async", [False, True])
def test_an_error_reply_does_not_keep_the_request_alive(server, is_async):
    class Request:
        pass

    async def handle(request):
        with suppress(StoreError):
            await store.aapply(SPEND) if is_async else store.apply(SPEND)

    async def is_freed():
        await store.aget(["key"], NOW) if is_async else store.get(["key"], NOW)
        reference = weakref.ref(request := Request())
        await handle(request)
        del request
        await asyncio.sleep(0)
        return reference() is None

    store = RedisStore(server.url, timeout=10)
    server.admin.config_set("maxmemory", 1)
    gc.disable()
    try:
        assert asyncio.run(is_freed())
    finally:
        gc.enable()
        store.close()


FORKING = """
import asyncio, ctypes, os, sys
from throttle_redis import RedisStore

store, runner = RedisStore(sys.argv[1], timeout=10), asyncio.Runner()
store.get(["key"], 0), runner.run(store.aget(["key"], 0))
if not ctypes.PyDLL(None).fork():
    store.get(["key"], 0), asyncio.run(store.aget(["key"], 0))
    store.close()
    os._exit(0)
assert os.wait()[1] == 0
store.get(["key"], 0), runner.run(store.aget(["key"], 0))
runner.close()
"""


def test_a_child_forked_from_c_makes_its_own_connections_and_leaves_its_parents(server):
    server.admin.config_resetstat()
    subprocess.run([sys.executable, "-c", FORKING, server.url], check=True, timeout=60)
    assert server.admin.info()["total_connections_received"] == 4
