"""Faults that need neither a server of their own nor much waiting. The others are in outages.py."""

import asyncio
import multiprocessing
import signal
import socket
import threading
import time
from contextlib import nullcontext

import pytest

from throttle_core import Limiter, StoreError
from throttle_postgres._connection import Connection

from ..support.postgres_servers import pgbouncer
from ..support.processes import wait_until
from .calls import midway, spending, used, wait_for_answer


def test_a_frozen_server_costs_a_call_its_timeout(shared_postgres, open_store, call):
    connected, new = wait_for_answer(open_store(timeout=0.2)), open_store(timeout=0.2)
    with shared_postgres.frozen():
        for store in connected, new:
            with pytest.raises(StoreError, match=r"did not answer within 0\.2 s") as raised:
                call(store, spending("a"))
            assert raised.value.waited == 0.2
    # Neither call had read its key, so neither is charged later.
    wait_for_answer(connected), wait_for_answer(new)
    assert used(open_store(), spending("a")) == 0


def test_the_timeout_covers_a_name_lookup(shared_postgres, open_store, call, monkeypatch):
    answers, look_up = threading.Event(), socket.getaddrinfo

    def hang(host, *arguments, **options):
        answers.wait(30)
        return look_up("127.0.0.1", *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", hang)
    store = open_store(shared_postgres.url.replace("127.0.0.1", "localhost"), timeout=0.2)
    with pytest.raises(StoreError, match="did not answer"):
        call(store, spending("a"))
    answers.set()
    wait_for_answer(store)


def test_a_connection_that_was_closed_while_idle_costs_no_call(
    shared_postgres, open_store, backends, call
):
    store = open_store()
    call(store, spending("a"))
    shared_postgres.sql(f"SELECT pg_terminate_backend({backends()[0]})")
    wait_until(lambda: not backends(), "the connection to end")
    call(store, spending("a"))
    assert used(store, spending("a")) == 2


@pytest.mark.parametrize("is_pooled", [False, True], ids=["direct", "pgbouncer"])
@pytest.mark.parametrize(
    "is_noticed",
    [True, pytest.param(False, marks=pytest.mark.slow)],
    ids=["before the commit", "by the commit"],
)
def test_a_transaction_that_the_server_ends_during_a_stall_is_tried_again(
    shared_postgres, open_store, backends, monkeypatch, call, is_pooled, is_noticed
):
    def stall():
        wait_until(lambda: not backends("state = 'idle in transaction'"), "the server to give up")

    # The server's patience is cut short for the first transaction, and the caller's is not.
    # For the commit to meet the server's last words, they must not arrive with the read's reply.
    run = Connection.run
    patience = [f"idle_in_transaction_session_timeout = {1 if is_noticed else 2000};"]

    def run_impatiently(self, sql):
        usual = "idle_in_transaction_session_timeout = 5000;"
        return run(self, sql.replace(usual, patience.pop()) if patience and usual in sql else sql)

    with pgbouncer(shared_postgres) if is_pooled else nullcontext(shared_postgres.url) as url:
        store = open_store(url)
        used(wait_for_answer(store), spending("a"))
        monkeypatch.setattr(Connection, "run", run_impatiently)
        if not is_noticed:
            monkeypatch.setattr(Connection, "is_lost", False)
        assert call(store, midway(spending("a"), stall)).admitted
        assert (used(store, spending("a")), patience) == (1, [])


@pytest.mark.slow
def test_the_host_that_answered_is_tried_first(shared_postgres, open_store):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"host=127.0.0.1:{silent.getsockname()[1]}&host=127.0.0.1:{shared_postgres.port}"
        store = open_store(f"postgresql://postgres@/postgres?{hosts}&connect_timeout=2")
        for _ in range(2):
            assert store.apply(spending("a")).admitted
            store.close()  # As after an idle minute.
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_a_blocked_event_loop_holds_no_lock_and_is_no_outage(open_store):
    store, other = wait_for_answer(open_store(timeout=0.5)), open_store()

    async def block():
        task = asyncio.create_task(store.aapply(spending("a")))
        await asyncio.sleep(0)
        wait_until(lambda: used(other, spending("a")), "the call")
        other.apply(spending("a"))
        time.sleep(0.5)  # noqa: ASYNC251
        return await task

    assert asyncio.run(block()).admitted


@pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")
@pytest.mark.parametrize("fate", [signal.SIGSTOP, signal.SIGKILL], ids=["stalls", "dies"])
def test_a_client_that_stops_with_a_lock_does_not_block_the_others(open_store, fate):
    forks, store = multiprocessing.get_context("fork"), wait_for_answer(open_store(timeout=1))
    has_the_lock = forks.Semaphore(0)
    batch = midway(spending("a"), lambda: has_the_lock.release() or signal.raise_signal(fate))
    child = forks.Process(target=store.apply, args=[batch])
    child.start()
    try:
        assert has_the_lock.acquire(timeout=30)
        other = open_store()
        other.apply(spending("a"))
        assert used(other, spending("a")) == 1
    finally:
        child.kill()
        child.join()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("postgres@", "app:hunter2@", 'password authentication failed for user "app"'),
        ("/postgres?", "/absent?password=hunter2&", 'database "absent" does not exist'),
        ("?", "?options=-c%20default_transaction_read_only%3Don&", "read-only transaction"),
    ],
)
def test_the_log_names_the_cause_and_no_password(shared_postgres, caplog, old, new, cause):
    limiter = Limiter(limit="1/s", store=shared_postgres.url_of_new_table().replace(old, new))
    assert limiter.hit("default", "a").degraded
    assert f"PostgreSQL at 127.0.0.1:{shared_postgres.port}/" in caplog.text
    assert (cause in caplog.text, "hunter2" in caplog.text) == (True, False)
