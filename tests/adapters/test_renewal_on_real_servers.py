"""A slow view's slot is renewed in a forked worker, under threads and under gevent."""

import pytest

from ..support.crowds import asking
from ..support.processes import served, wait_until
from ..support.redis_servers import RedisServer

pytestmark = pytest.mark.slow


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
