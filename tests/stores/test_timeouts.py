"""Every store chooses its timeout in the same way."""

import socket
import sqlite3
from contextlib import closing

import pytest

from throttle_core import Limiter, StoreError
from throttle_postgres import PostgresStore
from throttle_redis import RedisStore
from throttle_sqlite import SQLiteStore


@pytest.fixture
def stalled(tmp_path):
    """URLs at which no call is ever answered."""
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        closing(sqlite3.connect(tmp_path / "a.db")) as lock,
    ):
        SQLiteStore(tmp_path / "a.db").clear("")
        lock.execute("BEGIN IMMEDIATE")
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        urls = {scheme: f"{scheme}://{address}" for scheme in ("redis", "postgres")}
        yield {**urls, "sqlite": f"sqlite:///{tmp_path}/a.db"}


def waited(store):
    with pytest.raises(StoreError) as raised:
        store.delete(["a"])
    return raised.value.waited


@pytest.mark.parametrize("scheme", ["redis", "postgres", "sqlite"])
@pytest.mark.parametrize(
    "query", ["timeout=0.02", "throttle_timeout=0.02", "throttle_timeout=0.02&timeout=9"]
)
def test_a_url_takes_both_spellings_and_ours_wins(stalled, scheme, query):
    assert waited(Limiter(store=f"{stalled[scheme]}?{query}").store) == 0.02


@pytest.mark.parametrize(("scheme", "kind"), [("redis", RedisStore), ("postgres", PostgresStore)])
def test_the_argument_wins_over_the_url(stalled, scheme, kind):
    assert waited(kind(f"{stalled[scheme]}?throttle_timeout=9&timeout=8", timeout=0.02)) == 0.02
