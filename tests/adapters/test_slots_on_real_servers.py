"""Slots under real servers. benchmarks/at_once.py sends the same crowd with 10,000 requests."""

from contextlib import ExitStack

import pytest

from ..support.busy_apps import SLOTS
from ..support.crowds import (
    SERVERS,
    asking,
    busy_server,
    count_free_slots,
    most_at_once,
    send_crowd,
)
from ..support.processes import served, wait_until
from ..support.redis_servers import RedisServer

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("app", SERVERS)
def test_the_limit_is_reached_and_never_passed_and_no_slot_is_left_held(app):
    with RedisServer() as redis, busy_server(app, redis) as port:
        send_crowd(app, port, 200)
        wait_until(lambda: count_free_slots(redis) == SLOTS, "every slot to be free")
        assert most_at_once(redis) <= SLOTS
        with ExitStack() as clients:
            for count in range(1, SLOTS + 1):
                clients.enter_context(asking(port, "GET /hangs"))
                wait_until(lambda n=count: redis.admin.get("running") == b"%d" % n, "the view")
            assert clients.enter_context(asking(port, "GET /returns")).recv(12) == b"HTTP/1.1 429"


def test_a_killed_workers_slots_come_free_within_the_lease():
    with RedisServer() as redis, ExitStack() as clients:
        with busy_server("asgi", redis, LEASE="1") as port:
            clients.enter_context(asking(port, "GET /hangs"))
            (key,) = wait_until(lambda: redis.admin.keys("*:places"), "the slot")
            first = redis.admin.get(key)
            wait_until(lambda: redis.admin.get(key) not in (first, None), "a renewal")
        assert redis.admin.pttl(key) <= 1000
        wait_until(lambda: count_free_slots(redis) == SLOTS, "the lease to end")


@pytest.mark.parametrize("app", ["wsgi_app", "flask_app", "django_app"])
@pytest.mark.parametrize("worker", ["gthread", "gevent"])
def test_a_slot_is_renewed_until_the_view_ends(app, worker, tmp_path):
    def wait_for_renewal(key):
        before = redis.admin.get(key)
        wait_until(lambda: redis.admin.get(key) not in (before, None), "a renewal")

    arguments = "--preload", "-k", worker, "--threads", 2
    with RedisServer() as redis:
        env = {"STORE": redis.url + "?timeout=10", "MAY_END": str(tmp_path / "end")}
        with served("gunicorn", f"tests.adapters.slow_views:{app}", *arguments, env=env) as (
            url,
            _,
        ):
            port = int(url.rpartition(":")[2])
            with asking(port, "GET /") as first:
                (key,) = wait_until(lambda: redis.admin.keys("*:places"), "the slot")
                for _ in range(4):  # That is longer than the first lease.
                    wait_for_renewal(key)
                with asking(port, "GET /") as second:
                    assert second.recv(12) == b"HTTP/1.1 429"
                (tmp_path / "end").touch()
                assert first.recv(12) == b"HTTP/1.1 200"
