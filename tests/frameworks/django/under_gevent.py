"""Django under `gunicorn -k gevent --preload`. `.ci/django.sh` runs this."""

from concurrent.futures import ThreadPoolExecutor
from secrets import token_hex

import httpx
import pytest

from ...support.processes import served, wait_until


@pytest.mark.parametrize("kind", ["memory", "sqlite", "cache", "postgres"])
def test_counts_are_exact_and_a_held_slot_stops_no_other_request(
    request, shared_redis, tmp_path, kind
):
    store = {
        "memory": "memory://",
        "sqlite": f"sqlite:///{tmp_path}/limits.db?timeout=10",
        "cache": "django-cache://default?throttle_timeout=10",
    }.get(kind) or request.getfixturevalue("shared_postgres").url + "?throttle_timeout=10"
    env = {"STORE": store, "CACHE": shared_redis.url, "NAME": token_hex(6)}
    app = "tests.frameworks.django.gevent_site"
    with (
        ThreadPoolExecutor(10) as pool,
        served("gunicorn", app, "-k", "gevent", "--preload", env=env) as (url, _),
        httpx.Client(base_url=url, timeout=30, trust_env=False) as client,
    ):
        holder = pool.submit(client.get, "/hold")
        wait_until(lambda: "held" in client.get("/step/look").text, "the slot to be taken")
        statuses = [reply.status_code for reply in pool.map(client.get, ["/count"] * 30)]
        assert sorted(statuses) == [200] * 10 + [429] * 20
        assert client.get("/hold").status_code == 429
        client.get("/step/go")
        assert holder.result().status_code == 200
        wait_until(lambda: client.get("/hold").status_code == 200, "the slot to be released")
