"""The URLs django-cache:// and django-db://, which find a store in the project's settings."""

import asyncio
import sys
from contextlib import ExitStack
from secrets import token_hex
from urllib.parse import quote

import pytest
from django.conf import settings
from django.core import mail
from django.core.cache import caches
from django.core.checks import run_checks
from django.db import connections, transaction
from django.test import override_settings
from django.test.utils import setup_test_environment, teardown_test_environment
from django.views.debug import ExceptionReporter

from throttle_core import Limiter, MemoryStore
from throttle_core.testing import StoreConformance
from throttle_django import get_limiter
from throttle_django._stores import ProjectStore

from ...support.redis_servers import RedisServer, sentinel_set
from .projects import assert_tests_use_memory
from .sites import OURS

CACHE, DB = "django-cache://limits", "django-db://limits"
REDIS, DJANGO_REDIS = "django.core.cache.backends.redis.RedisCache", "django_redis.cache.RedisCache"
POSTGRES, SQLITE = "django.db.backends.postgresql", "django.db.backends.sqlite3"
PASSWORD = "hunter2 @/+%&="


@pytest.fixture
def configure(django_ready, monkeypatch):
    """Sets THROTTLE's store, and adds a cache or a database whose alias is "limits"."""
    with ExitStack() as stack:

        def configure(store, **backend):
            if "BACKEND" in backend:
                monkeypatch.setitem(caches.settings, "limits", backend)
            if "ENGINE" in backend:
                filled_in = connections.configure_settings({"default": backend})["default"]
                monkeypatch.setitem(connections.settings, "limits", filled_in)
            options = {"limit": "5/day", "store": store, "namespace": token_hex(6)}
            stack.enter_context(override_settings(THROTTLE=options, MIDDLEWARE=[OURS]))

        yield configure


def assert_counts_in(url):
    ours = get_limiter()
    other = Limiter(**{**ours.options, "store": url})

    async def hit():
        decision = await ours.ahit("default", "a")
        await ours.aclose()
        return decision

    assert [ours.hit("default", "a").remaining, asyncio.run(hit()).remaining] == [4, 3]
    assert other.peek("default", "a").remaining == 3
    assert (ours.reset("default", "a"), other.peek("default", "a").remaining) == (True, 5)
    assert (find_errors(), "hunter2" in repr(ours.store)) == ([], False)
    other.close()


def find_errors():
    return [message for message in run_checks(tags=["throttle"]) if message.is_serious()]


@pytest.fixture(scope="module")
def guarded_redis():
    with RedisServer(password=PASSWORD) as server:
        yield server


@pytest.mark.parametrize(("backend", "option"), [(REDIS, "password"), (DJANGO_REDIS, "PASSWORD")])
def test_a_redis_cache(configure, guarded_redis, backend, option):
    primary, replica = f"redis://127.0.0.1:{guarded_redis.port}/3", "redis://127.0.0.1:1/3"
    configure(
        " Django-Cache://limits/?Throttle_Timeout=10 ",
        BACKEND=backend,
        LOCATION=[primary, replica],
        OPTIONS={option: PASSWORD},
    )
    assert_counts_in(f"{primary}?timeout=10&password={quote(PASSWORD, safe='')}")


def test_django_redis_with_sentinel(configure):
    with sentinel_set() as (primary, _, sentinel):
        options = {
            "CLIENT_CLASS": "django_redis.client.SentinelClient",
            "CONNECTION_FACTORY": "django_redis.pool.SentinelConnectionFactory",
            "SENTINELS": [("127.0.0.1", sentinel.port)],
        }
        url = f"{CACHE}?timeout=10"
        configure(url, BACKEND=DJANGO_REDIS, LOCATION="redis://limits/0", OPTIONS=options)
        assert_counts_in(f"{primary.url}?timeout=10")


def test_a_postgresql_database(configure, shared_postgres):
    name = f"r{token_hex(6)}"
    shared_postgres.sql(
        f"CREATE ROLE {name}_owner; CREATE SCHEMA {name} AUTHORIZATION {name}_owner;"
        f"CREATE ROLE {name} LOGIN NOINHERIT PASSWORD '{PASSWORD}' IN ROLE {name}_owner"
    )
    configure(
        f"{DB}?throttle_timeout=10&throttle_table=counts",
        ENGINE=POSTGRES,
        NAME="postgres",
        USER=name,
        PASSWORD=PASSWORD,
        HOST="127.0.0.1",
        PORT=shared_postgres.port,
        OPTIONS={
            "options": f"-c search_path={name}",
            "assume_role": f"{name}_owner",
            "isolation_level": 4,
            "server_side_binding": True,
            "prepare_threshold": 5,
            "connect_timeout": 30,
        },
    )
    assert_counts_in(f"{shared_postgres.url}?throttle_timeout=10&throttle_table={name}.counts")
    try:
        with transaction.atomic("limits"):
            get_limiter().hit("default", "b")
            transaction.set_rollback(True, "limits")
    finally:
        connections["limits"].close()
        del connections["limits"]
    assert get_limiter().peek("default", "b").remaining == 4


@pytest.mark.parametrize("spell", [lambda path: path, lambda path: path.as_uri() + "?mode=rwc"])
def test_a_sqlite_database(configure, tmp_path, spell):
    url = f"{DB}?throttle_timeout=10&throttle_table=counts"
    configure(url, ENGINE=SQLITE, NAME=spell(tmp_path / "my 100%.sqlite3"))
    assert_counts_in(f"sqlite:///{tmp_path}/my%20100%25.throttle.sqlite3")
    assert not (tmp_path / "my 100%.sqlite3").exists()


@pytest.mark.parametrize(
    ("store", "backend"),
    [
        ("django-cache://", {}),
        (CACHE, {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"}),
        (CACHE, {"BACKEND": "django.core.cache.backends.dummy.DummyCache"}),
        (DB, {"ENGINE": SQLITE, "NAME": ":memory:"}),
        (DB, {"ENGINE": SQLITE, "NAME": "file:a?mode=memory&cache=shared"}),
    ],
)
def test_a_backend_that_is_not_shared_gives_the_default_store(configure, store, backend):
    configure(store, **backend)
    assert (get_limiter().options["store"], find_errors()) == (None, [])


SHARDED = {"CLIENT_CLASS": "django_redis.client.ShardClient"}


@pytest.mark.parametrize(
    ("store", "backend", "fix"),
    [
        (CACHE, {}, "CACHES has no 'limits': use one of 'default'"),
        (DB, {}, "DATABASES has no 'limits': use one of 'default'"),
        ("django-db://app:hunter2@db/shop", {}, "use one of 'default'"),
        ("django-db://app:x?hunter2@db/shop", {}, "use one of 'default'"),
        ("django-db://default?hunter2", {}, "an unknown option"),
        ("django_db://default", {}, 'write "django-db://default"'),
        ("django-database://default", {}, 'write "django-db://default"'),
        ("django-cache", {}, '"django-cache://default"'),
        ("django-cache://default?wait=1", {}, "it takes ?throttle_timeout="),
        ("django-db://default?throttle_timeout=soon", {}, "use seconds above 0"),
        (CACHE, {"BACKEND": "django.core.cache.backends.db.DatabaseCache"}, "django-db://default"),
        (CACHE, {"BACKEND": "django.core.cache.backends.memcached.PyMemcacheCache"}, "redis://"),
        (CACHE, {"BACKEND": "no.such.Cache"}, "redis://"),
        (CACHE, {"BACKEND": REDIS, "LOCATION": ":hunter2@127.0.0.1"}, "fix its LOCATION"),
        (CACHE, {"BACKEND": DJANGO_REDIS, "LOCATION": "redis://", "OPTIONS": SHARDED}, "redis://"),
        (DB, {"ENGINE": "django.db.backends.mysql", "NAME": "shop"}, "postgresql://"),
        (DB, {"ENGINE": "django.db.backends.dummy"}, "is not PostgreSQL or SQLite"),
        (DB, {"ENGINE": POSTGRES, "PASSWORD": PASSWORD}, "supply the NAME"),
        (f"{DB}?throttle_table=a-b", {"ENGINE": POSTGRES, "NAME": "shop"}, "use a name like"),
    ],
)
def test_a_mistake_is_a_check_error_that_names_the_fix(configure, store, backend, fix):
    configure(store, **backend)
    [error] = find_errors()
    assert (error.id, fix in error.msg, "hunter2" in error.msg) == ("throttle.E002", True, False)


@pytest.mark.parametrize(
    ("store", "backend", "package"),
    [
        (CACHE, {"BACKEND": REDIS, "LOCATION": "redis://127.0.0.1"}, "redis"),
        (DB, {"ENGINE": POSTGRES, "NAME": "shop"}, "postgres"),
        (DB, {"ENGINE": SQLITE, "NAME": "db.sqlite3"}, "sqlite"),
    ],
)
def test_a_missing_package_is_named(configure, monkeypatch, store, backend, package):
    monkeypatch.setitem(sys.modules, f"throttle_{package}", None)
    configure(store, **backend)
    [error] = find_errors()
    assert f'its "{package}" extra' in error.msg


@pytest.mark.parametrize("url", ["redis://:hunter2@{}/0", "redis://{}/0?password=hunter2"])
def test_the_debug_page_and_error_mails_hide_the_stores_password(configure, shared_redis, url):
    configure(url := url.format(f"127.0.0.1:{shared_redis.port}"))
    get_limiter()
    report = ExceptionReporter(None, None, None, None)
    for text in report.get_traceback_html(), report.get_traceback_text():
        assert ("5/day" in text, "hunter2" in text) == (True, False)
    assert settings.THROTTLE["store"] == url


class TestProjectStore(StoreConformance):
    histories = 1

    @pytest.fixture
    def store(self):
        return ProjectStore(MemoryStore())


def test_the_test_environment_gives_memory(configure, tmp_path):
    configure(DB, ENGINE=SQLITE, NAME=tmp_path / "db.sqlite3")
    setup_test_environment()
    try:
        assert type(get_limiter().store) is MemoryStore
    finally:
        teardown_test_environment()


def test_an_outbox_is_not_taken_for_the_test_environment(configure, monkeypatch, tmp_path):
    monkeypatch.setattr(mail, "outbox", [], raising=False)
    configure(DB, ENGINE=SQLITE, NAME=tmp_path / "db.sqlite3")
    assert_counts_in(f"sqlite:///{tmp_path}/db.throttle.sqlite3")


@pytest.mark.slow
@pytest.mark.parametrize("store", ["django-cache://default", "django-db://default"])
def test_the_runner_gets_memory_even_from_a_limiter_made_before_it(tmp_path, shared_redis, store):
    assert_tests_use_memory(tmp_path, shared_redis, store, "django", "test")
