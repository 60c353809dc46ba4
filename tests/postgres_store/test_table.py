"""The stored format, the tables that are left alone, and the removal of expired rows."""

import re
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from throttle_core import Batch, Change, StoreError
from throttle_postgres import PostgresStore
from throttle_postgres._table import Table

from ..support.processes import ROOT, wait_until
from .calls import HOUR, NOW, midway, spending, used

FORMAT_1 = """
    CREATE TABLE {0} (
        key text COLLATE "C" PRIMARY KEY, state_v1 bytea NOT NULL, expires timestamptz NOT NULL
    );
    CREATE INDEX ON {0} (expires)
"""


def describe(server, table):
    columns = server.sql(
        "SELECT attname, atttypid, attcollation, attnotnull, relpersistence FROM pg_attribute"
        f" JOIN pg_class ON oid = attrelid WHERE oid = '{table}'::regclass ORDER BY attnum"
    )
    indexes = server.sql(
        f"SELECT indkey, indisprimary FROM pg_index WHERE indrelid = '{table}'::regclass ORDER BY 2"
    )
    return columns, indexes


def test_it_creates_format_1(shared_postgres, open_store, table):
    outcome = open_store().apply(spending("a"))
    shared_postgres.sql(FORMAT_1.format(f"{table}_pinned"))
    assert describe(shared_postgres, table) == describe(shared_postgres, f"{table}_pinned")
    [(key, state, life)] = shared_postgres.sql(
        f"SELECT key, state_v1, expires - now() FROM {table}"
    )
    assert (key, state) == outcome.writes[0][:2]
    assert -60 < life.total_seconds() - outcome.writes[0][2] / 1000 <= 1


def test_it_reads_format_1(shared_postgres, open_store, table):
    shared_postgres.sql(
        FORMAT_1.format(table) + f"; INSERT INTO {table} VALUES"
        r" ('live', '\x00ff', now() + '1 hour'), ('expired', '\x01', now())"
    )
    assert open_store().get(["live", "expired", "absent"], NOW) == [b"\0\xff", None, None]


def test_it_takes_the_locks_of_format_1(shared_postgres, open_store, table):
    seen = []
    query = f"SELECT objid::int, objsubid, mode FROM pg_locks WHERE classid = '{table}'::regclass"
    open_store().apply(
        midway(spending("123456789"), lambda: seen.extend(shared_postgres.sql(query)))
    )
    assert sorted(seen) == [(-1, 2, "ShareLock"), (0xCBF43926 >> 1, 2, "ExclusiveLock")]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("key text PRIMARY KEY, state bytea, expires timestamptz", "is not a throttle table"),
        ("key text PRIMARY KEY, state_v2 bytea, expires timestamptz", "has format 2.*upgrade"),
        ("id text, name bytea, born timestamptz", "is not a throttle table"),
    ],
)
def test_another_table_is_never_written_to(shared_postgres, open_store, table, columns, message):
    store = open_store()
    store.apply(spending("a"))  # The table is swapped while the store is connected.
    shared_postgres.sql(
        f"DROP TABLE {table}; CREATE TABLE {table} ({columns});"
        f"INSERT INTO {table} VALUES ('a', 'theirs', '2001-01-01')"
    )
    before = shared_postgres.sql(f"SELECT * FROM {table}"), describe(shared_postgres, table)
    for attempt in (
        lambda: store.apply(spending("a", "b")),
        lambda: store.get(["a"], NOW),
        lambda: store.delete(["a"]),
        lambda: store.clear(""),
    ):
        with pytest.raises(StoreError, match=message):
            attempt()
    assert shared_postgres.sql(f"SELECT * FROM {table}") == before[0]
    assert describe(shared_postgres, table) == before[1]


def test_a_table_that_is_dropped_is_created_again(shared_postgres, open_store, table):
    store = open_store()
    store.apply(spending("a"))
    shared_postgres.sql(f"DROP TABLE {table}")
    store.apply(spending("a"))
    assert used(store, spending("a")) == 1


def test_a_table_may_have_a_schema_and_a_reserved_name(shared_postgres, table):
    store = PostgresStore(shared_postgres.url, timeout=10, table=f"{table}.Order")
    with pytest.raises(StoreError, match=f'schema "{table}" does not exist'):
        store.apply(spending("a"))
    shared_postgres.sql(f"CREATE SCHEMA {table}")
    store.apply(spending("a"))
    assert shared_postgres.sql(f"SELECT key FROM {table}.order") == [("a",)]


def test_a_role_that_may_not_create_tables_works_after_the_manuals_sql(
    shared_postgres, open_store, table
):
    shared_postgres.sql(
        f"CREATE ROLE {table} LOGIN PASSWORD 'hunter2'; REVOKE CREATE ON SCHEMA public FROM PUBLIC"
    )
    store = open_store(shared_postgres.url.replace("postgres@", f"{table}:hunter2@"))
    with pytest.raises(StoreError, match=r"cannot be created \(permission denied.*stores\.md"):
        store.apply(spending("a"))
    [sql] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/stores.md").read_text(), re.DOTALL)
    shared_postgres.sql(sql.replace("throttle_states", table).replace("my_app", table))
    assert [store.apply(spending("a", limit=1)).admitted for _ in "12"] == [True, False]
    store.delete(["a"])
    store.clear("")
    shared_postgres.sql(FORMAT_1.format(f"{table}_pinned"))
    assert describe(shared_postgres, table) == describe(shared_postgres, f"{table}_pinned")


def test_the_table_stops_growing_under_a_stream_of_new_clients(shared_postgres, open_store, table):
    store, sizes = open_store(), []
    store.apply(spending("lasting"))
    for wave in range(8):
        for client in range(2):
            store.apply(spending(*(f"{wave}:{client}:{rule}" for rule in range(32))))
        store.get([], NOW)  # It follows the sweep.
        sizes += shared_postgres.sql(f"SELECT count(*) FROM {table}")
        shared_postgres.sql(f"UPDATE {table} SET expires = now() WHERE key <> 'lasting'")
    assert sizes == [(65,)] * 8
    assert used(store, spending("lasting")) == 1


def test_a_sweep_reads_a_few_pages_however_many_rows_are_dead(shared_postgres, table):
    shared_postgres.sql(
        FORMAT_1.format(table) + f"; INSERT INTO {table}"
        " SELECT n, convert_to(repeat('x', 99), 'utf8'), now() FROM generate_series(1, 50000) n"
    )
    [sweep] = re.findall("DELETE[^;]*", Table(table, 1).tidy(64, revokes=False))
    with psycopg.connect(shared_postgres.url) as dump:
        dump.execute("SELECT txid_current()")
        shared_postgres.sql(f"DELETE FROM {table}")
        [([plan],)] = shared_postgres.sql(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) {sweep}")
    assert plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"] < 50  # Of 1,000.


def test_a_call_does_not_wait_for_its_sweep_or_fail_with_it(
    shared_postgres, open_store, backends, table, caplog
):
    shared_postgres.sql(
        FORMAT_1.format(table) + f"; CREATE FUNCTION {table}() RETURNS trigger LANGUAGE plpgsql"
        " AS 'BEGIN PERFORM pg_sleep(60); END';"
        f"CREATE TRIGGER slow BEFORE DELETE ON {table} EXECUTE FUNCTION {table}()"
    )
    store = open_store()
    assert store.apply(spending("a")).admitted
    [sweeper] = wait_until(lambda: backends("wait_event = 'PgSleep'"), "the sweep")
    shared_postgres.sql(f"SELECT pg_cancel_backend({sweeper})")
    assert (used(store, spending("a")), "could not be removed" in caplog.text) == (1, True)


def test_the_sweep_passes_over_a_row_that_somebody_is_writing(shared_postgres, open_store, table):
    store = open_store()
    store.apply(spending("renewed"))
    store.get([], NOW)
    shared_postgres.sql(f"UPDATE {table} SET expires = now()")
    with psycopg.connect(shared_postgres.url) as other:
        other.execute(f"UPDATE {table} SET expires = now() + '1 hour'")
        store.apply(spending(*map(str, range(64))))
        store.get([], NOW)  # It follows the sweep.
    assert used(store, spending("renewed")) == 1


def test_a_caller_whose_clock_is_ahead_expires_nobodys_counts(open_store):
    store = open_store()
    store.apply(spending("a"))
    store.apply(Batch(["b"], spending("b").changes, NOW + 1000 * HOUR))
    assert used(store, spending("a")) == 1


def test_the_longest_life_fits(open_store):
    store = open_store()
    store.apply(Batch(["a"], [Change("swap", "", 2**62, swap=(None, b"x"))], NOW))
    assert store.get(["a"], NOW) == [b"x"]


def test_clear_takes_as_many_steps_as_it_needs(shared_postgres, open_store, table):
    store = open_store()
    store.apply(spending("b:1"))
    shared_postgres.sql(
        f"INSERT INTO {table} SELECT 'a:' || n, '', 'infinity' FROM generate_series(1, 2500) n"
    )
    store.clear("a:")
    assert shared_postgres.sql(f"SELECT key FROM {table}") == [("b:1",)]


@pytest.mark.parametrize(("method", "argument"), [("clear", "a"), ("delete", ["a"])])
def test_a_call_under_way_does_not_bring_back_a_forgotten_count(
    open_store, backends, method, argument
):
    store, other = open_store(), open_store()
    store.apply(spending("a"))
    with ThreadPoolExecutor(1) as pool:

        def forget():
            pool.submit(getattr(other, method), argument)
            wait_until(lambda: backends("wait_event = 'advisory'"), "the lock to be waited for")

        store.apply(midway(spending("a"), forget))
    assert store.get(["a"], NOW) == [None]


def test_calls_with_no_keys_do_nothing(open_store):
    store = open_store()
    store.delete([])
    assert (store.get([], NOW), store.apply(spending()).admitted) == ([], True)


def test_the_roles_own_settings_change_nothing(shared_postgres, open_store):
    settings = "standard_conforming_strings%3Doff", "bytea_output%3Descape", "lock_timeout%3D1"
    options = "%20".join(f"-c%20{setting}" for setting in settings)
    store, batch = open_store(f"{shared_postgres.url}?options={options}"), spending("a\\'; --")
    store.apply(batch)
    assert (used(store, batch), used(open_store(), batch)) == (1, 1)
