"""A PostgreSQL that is up but full, which a client can bring about."""

import psycopg
import pytest

from throttle_core import StoreError

from ..support.postgres_servers import pgbouncer
from ..support.processes import wait_until
from .calls import spending, wait_for_answer


def error_from(store):
    with pytest.raises(StoreError) as raised:
        store.apply(spending("a"))
    return raised.value


def test_a_role_is_out_of_connections(shared_postgres, open_store, table):
    shared_postgres.sql(f"CREATE ROLE {table} LOGIN PASSWORD 'a' CONNECTION LIMIT 0")
    assert error_from(open_store(shared_postgres.url.replace("postgres@", f"{table}:a@"))).full
    assert not error_from(open_store(shared_postgres.url.replace("postgres@", f"{table}:b@"))).full


@pytest.mark.parametrize(("condition", "is_full"), [("disk_full", True), ("io_error", False)])
def test_the_disk_is_full(shared_postgres, open_store, table, condition, is_full):
    store = wait_for_answer(open_store())
    shared_postgres.sql(
        f"CREATE FUNCTION {table}() RETURNS trigger LANGUAGE plpgsql"
        f" AS 'BEGIN RAISE {condition}; END';"
        f"CREATE TRIGGER fail BEFORE INSERT ON {table} EXECUTE FUNCTION {table}()"
    )
    assert error_from(store).full is is_full


def test_pgbouncer_takes_no_more_clients(shared_postgres, open_store):
    with pgbouncer(shared_postgres, "max_client_conn = 1") as url, psycopg.connect(url):
        assert error_from(open_store(url)).full


def test_the_app_has_used_up_pgbouncers_pool(shared_postgres, open_store):
    with pgbouncer(shared_postgres) as url:
        store = wait_for_answer(open_store(url, timeout=0.2))
        with psycopg.connect(url) as one, psycopg.connect(url) as other:
            one.execute("SELECT 1"), other.execute("SELECT 1")
            wait_until(lambda: error_from(store).full, "a new connection")
        wait_for_answer(store)


def test_a_frozen_server_is_not_full(shared_postgres, open_store):
    store = wait_for_answer(open_store(timeout=0.2))
    with shared_postgres.frozen():
        assert [error_from(store).full for _ in range(2)] == [False, False]
