"""Each store under gevent, which patches after the app's import, and under Trio."""

import sqlite3
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import httpx
import pytest
import redis

from ..redis_store.conftest import tls  # noqa: F401
from ..support.processes import free_port, running, served, wait_until


@pytest.fixture(params=["redis", "postgres", "sqlite"])
def store(request, tmp_path):
    """A URL that ends in `timeout=`, and a context in which the store does not answer."""
    if request.param != "sqlite":
        server = request.getfixturevalue(f"shared_{request.param}")
        if request.param == "redis":
            server.admin.flushall()
        else:
            server.sql("DROP TABLE IF EXISTS throttle_states")
        return f"{server.url}?timeout=", server.frozen

    @contextmanager
    def locked():
        with closing(sqlite3.connect(tmp_path / "a.db", timeout=30)) as lock:
            lock.execute("BEGIN EXCLUSIVE")
            yield

    return f"sqlite:///{tmp_path}/a.db?timeout=", locked


@contextmanager
def under_gevent(store_url):
    arguments = "-k", "gevent", "--preload"
    with served("gunicorn", "tests.stores.served:wsgi", *arguments, env={"STORE": store_url}) as (
        url,
        _,
    ):
        yield lambda path: httpx.get(url + path, timeout=20, trust_env=False).text


@pytest.mark.parametrize("is_connected", [False, True])
def test_a_gevent_worker_serves_others_while_a_call_waits(store, is_connected):
    url, stalled = store
    with under_gevent(url + "60") as get, ThreadPoolExecutor(1) as thread:
        assert get("/" if is_connected else "/ping") in ("ok", "pong")
        with stalled():
            waiting = thread.submit(get, "/")
            assert {get("/ping") for _ in range(20)} == {"pong"}
            assert not waiting.done()
        assert waiting.result() == "ok"
        assert [get("/async"), get("/async"), get("/ping")] == ["ok", "ok", "pong"]


def test_a_gevent_worker_outlives_timeouts_and_gets_its_slot_back(store):
    url, stalled = store
    with under_gevent(url + "1") as get:
        wait_until(lambda: get("/") == "ok", "the store")
        with stalled():
            assert [get("/"), get("/ping")] == ["store_error", "pong"]
        wait_until(lambda: get("/") == "ok", "the slot")


def test_a_gevent_worker_replaces_a_closed_connection_to_redis_over_tls(tls):  # noqa: F811
    url = "rediss://127.0.0.1:{}?ssl_ca_certs={}".format(*tls)
    with under_gevent(url + "&timeout=60") as get, redis.Redis.from_url(url) as admin:
        for _ in range(3):
            assert get("/") == "ok"
            assert admin.client_kill_filter(_type="normal", skipme=True) == 1


def test_under_trio_the_first_request_raises_an_error_that_names_the_cause(store):
    port = free_port()
    command = [sys.executable, "-m", "hypercorn", "-k", "trio", "-b", f"127.0.0.1:{port}"]
    with running([*command, "tests.stores.served:asgi"], port, {"STORE": store[0] + "9"}) as output:
        reply = httpx.get(f"http://127.0.0.1:{port}", timeout=30, trust_env=False)
        assert reply.status_code == 500
        wait_until(lambda: "need asyncio, not Trio" in output(), "the error")
        assert "ConfigError" in output()
