"""URLs, timeouts and table names, right and wrong."""

import os
import subprocess
import sys
import traceback

import pytest

from throttle_core import ConfigError, Limiter
from throttle_postgres import PostgresStore
from throttle_postgres._settings import read_settings

APP = {"user": "app", "host": "db", "dbname": "shop"}


@pytest.mark.parametrize(
    ("url", "parameters"),
    [
        ("postgresql://app@db/shop", APP),
        (" POSTGRES://app@db/shop\n", APP),
        ("postgresql+psycopg2://app@db/shop?", APP),
        ("postgresql://app:p%40s%2Fs@db:6432/shop", {**APP, "password": "p@s/s", "port": "6432"}),
        ("postgresql://app:a?b#c:d@db/shop", {**APP, "password": "a?b#c:d"}),
        ("postgresql://db?password=a@b+c", {"host": "db", "password": "a@b+c"}),
        ("postgresql://app@db/shop?SSLMode=Require", {**APP, "sslmode": "require"}),
        (
            "postgresql+asyncpg://app@db/shop?ssl=true&prepared_statement_cache_size=0",
            {**APP, "sslmode": "require"},
        ),
        ("postgresql+psycopg://app@db/shop?options=-c+a%3Db", {**APP, "options": "-c a=b"}),
        ("postgresql:///shop?host=/run/postgresql", {"dbname": "shop", "host": "/run/postgresql"}),
        ("postgresql://a:1,[::1]:2", {"host": "a,::1", "port": "1,2"}),
        ("postgresql://?target_session_attrs=Read-Write", {"target_session_attrs": "read-write"}),
        ("postgresql://", {}),
        ("postgres://app@db/shop?pgbouncer=true&connection_limit=1&pool_timeout=20", APP),
        ("postgresql+asyncpg://app@db/shop?statement_cache_size=0", APP),
        ("postgres://app@db/shop?ssl=true&sslmode=verify-full", {**APP, "sslmode": "verify-full"}),
        ("postgresql://?host=a:5432&host=b:5433", {"host": "a,b", "port": "5432,5433"}),
        ("postgresql://?host=a&host=[::1]:2&port=1", {"host": "a,::1", "port": "1,2"}),
        ("postgresql://?host=a&host=fe80::1", {"host": "a,fe80::1"}),
        ("postgresql://?host=/cloudsql/shop:eu:db", {"host": "/cloudsql/shop:eu:db"}),
    ],
)
def test_a_url_gives_its_connection_parameters(url, parameters):
    assert read_settings(url, 1, "a").parameters == parameters
    assert isinstance(Limiter(limit="1/s", store=url).store, PostgresStore)


@pytest.mark.parametrize(
    ("query", "table"),
    [
        ("throttle_table=%20Limits.States", "limits.states"),
        ("schema=shop", "shop.a"),
        ("schema=shop&throttle_table=limits.states", "limits.states"),
    ],
)
def test_a_url_can_name_the_table(query, table):
    settings = read_settings(f"postgres://db?{query}", 1, "a")
    assert (settings.parameters, settings.table) == ({"host": "db"}, table)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("app:hunter2@db:port/shop", "port is not"),
        ("app:hunter2@db:70000/shop", "port is not"),
        ("app:hunter2/shop", "port is not"),
        ("app:a@hunter2@db/shop", "percent-encode"),
        ("app:12/hunter2@db/shop", "percent-encode"),
        ("app:12/a?hunter2@db/shop", "percent-encode"),
        ("app:hunter2%zz@db/shop", "percent-encode"),
        ("app:hunter2%ff@db/shop", "percent-encode"),
        ("app:hunter2 b@db/shop", "percent-encode"),
        ("app:hunter2@[::1/shop", "cannot be read"),
        ("db?password=hunter2%00", "cannot be read"),
        ("app:hunter2@db?timout=1", r"unknown option \?timout=: use \?throttle_timeout="),
        ("app:hunter2@db?sslaccept=strict", "unknown option"),
        ("app:hunter2@db?ssl=verify-full&sslmode=disable", "disagree"),
        ("app:hunter2@db?host=a:port", "port is not"),
        ("app:12/b?hunter2=c@db/shop", "percent-encode"),
        ("app:hunter2@db?sslmode=yes", "sslmode= is not one of"),
        ("app:hunter2@db?target_session_attrs=rw", "not one of any, read-write"),
        ("app:hunter2@db?channel_binding=on", "channel_binding= is not one of"),
        ("app:hunter2@db?connect_timeout=5s", "connect_timeout= is not a number"),
        ("app:a/b?hunter2=c@db/shop", "percent-encode"),
        ("app:hunter2@db?port=1&port=2", "twice"),
        ("app:hunter2@db?throttle_timeout=1s", "use seconds"),
        ("app:hunter2@db?throttle_table=", "use a name like"),
    ],
)
def test_a_wrong_url_is_a_config_error_that_hides_the_password(rest, message):
    with pytest.raises(ConfigError, match=message) as raised:
        Limiter(limit="1/s", store=f"postgresql://{rest}")
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


@pytest.mark.parametrize("url", ["mysql://db/shop", "host=db dbname=shop", "", None])
def test_anything_but_a_postgresql_url_is_a_config_error(url):
    with pytest.raises(ConfigError, match='write it like "postgresql://'):
        PostgresStore(url)


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), float("inf"), True])
def test_a_wrong_timeout_is_a_config_error(timeout):
    with pytest.raises(ConfigError, match="seconds above 0"):
        PostgresStore("postgresql://db", timeout=timeout)


@pytest.mark.parametrize("table", ["", "a b", "a-b", 'a"b', "a;b", "1a", "a.b.c", "a" * 64, None])
def test_a_wrong_table_name_is_a_config_error(table):
    with pytest.raises(ConfigError, match="use a name like"):
        PostgresStore("postgresql://db", table=table)


@pytest.mark.parametrize("scheme", ["postgres", "postgresql", "postgresql+asyncpg"])
def test_the_core_names_the_package_when_it_is_missing(monkeypatch, scheme):
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group: [])
    with pytest.raises(ConfigError, match='its "postgres" extra'):
        Limiter(store=f"{scheme}://db")


def test_a_psycopg_that_cannot_be_loaded_is_a_config_error_that_names_the_fix():
    program = "from throttle_core import Limiter; Limiter(store='postgresql://db')"
    env = {**os.environ, "PSYCOPG_IMPL": "missing"}  # The import fails as it does with no libpq.
    done = subprocess.run([sys.executable, "-c", program], env=env, capture_output=True, text=True)
    error = done.stderr.splitlines()[-1]
    assert ("ConfigError" in error, "install psycopg[binary]" in error) == (True, True)


def test_the_repr_hides_the_password():
    store = PostgresStore("postgresql://app:hunter2@db:6432/shop?sslpassword=hunter2")
    assert repr(store) == "<PostgresStore for throttle_states at db:6432/shop>"
