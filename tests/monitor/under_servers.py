"""The monitors under real servers that patch, fork and recycle. `.ci/monitor.sh` runs this file."""

import json
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from secrets import token_hex

import httpx
import pytest
from prometheus_client import CollectorRegistry
from prometheus_client.multiprocess import MultiProcessCollector

from throttle_core import Limiter
from throttle_monitor import top

from ..support.processes import ROOT, served, wait_until
from .test_metrics import read_prometheus
from .traffic import A

APP = "tests.monitor.crowded_app"
GEVENT = ["--worker-class", "gevent", "--preload"]


def log_in(url):
    connection = HTTPConnection(url.removeprefix("http://"), timeout=30)
    connection.request("GET", "/login", headers={"X-Forwarded-For": A})
    with connection.getresponse() as response:
        connection.close()
        return response.status


def wait_for_row(options, requests):
    reader = Limiter(**{**options, "monitor": None})
    expected = [(A, requests, requests - 5)]
    try:
        wait_until(
            lambda: [(row.client, row.requests, row.refused) for row in top(reader)] == expected,
            "every request to be published",
        )
    finally:
        reader.close()


@pytest.mark.parametrize("store_url", ["redis", "sqlite"], indirect=True)
def test_gevent_patches_after_the_app_is_imported(store_url, tmp_path):
    monitors = ["top", "prometheus", "opentelemetry"]
    options = {"store": store_url, "namespace": token_hex(6), "monitor": monitors}
    (folder := tmp_path / "metrics").mkdir()
    env = {"OPTIONS": json.dumps(options), "PROMETHEUS_MULTIPROC_DIR": str(folder)}
    with (
        served("gunicorn", f"{APP}:wsgi", "--workers", "2", *GEVENT, env=env) as (url, output),
        ThreadPoolExecutor(8) as pool,
    ):
        for total in 40, 80:
            assert set(pool.map(log_in, [url] * 40)) <= {200, 429}
            wait_for_row(options, total)
        assert "Traceback" not in output()
    MultiProcessCollector(registry := CollectorRegistry(), str(folder))
    series = read_prometheus(options["namespace"], registry)
    assert (series["decisions", "login", "ok"], sum(series.values())) == (5, 80)


@pytest.mark.parametrize(
    ("store_url", "arguments"),
    [("redis", []), ("redis", GEVENT), ("sqlite", ["--preload"]), ("postgres", ["--preload"])],
    indirect=["store_url"],
)
def test_a_recycled_worker_publishes_before_it_ends(store_url, arguments):
    options = {"store": store_url, "namespace": token_hex(6)}
    recycling = ["--workers", "2", "--max-requests", "10", *arguments]
    env = {"OPTIONS": json.dumps(options)}
    with served("gunicorn", f"{APP}:wsgi", *recycling, env=env) as (url, output):
        assert [log_in(url) for _ in range(60)].count(200) == 5
        wait_for_row(options, 60)
        assert "Autorestarting" in output()
        assert "Traceback" not in output()


def test_the_default_store_keeps_the_day_and_the_history_of_recycled_workers():
    def throttle(command, *arguments):
        server = "--server", url.removeprefix("http://")
        line = ["throttle", command, f"{APP}:wsgi", *arguments, *server]
        return subprocess.check_output(line, cwd=ROOT, env={**os.environ, **env}, text=True)

    def list_rows():
        rows = json.loads(throttle("top", "--since", "24h", "--json"))["rows"]
        return [(row["requests"], row["refused"], bool(row["banned_until"])) for row in rows]

    env, recycling = {"OPTIONS": "{}"}, ["--workers", "3", "--max-requests", "5", "--preload"]
    with served("gunicorn", f"{APP}:wsgi", *recycling, env=env) as (url, output):
        assert [log_in(url) for _ in range(60)].count(200) == 5
        wait_until(
            lambda: httpx.get(f"{url}/totals", trust_env=False).json() == [5, 55, 0, 0],
            "every request to be published",
        )
        assert list_rows() == [(60, 55, True)]
        throttle("reset", "login", A, "--note", "ticket 7")
        assert f"reset login for {A} (ticket 7)" in throttle("controls", "--history")
        assert list_rows() == [(60, 55, False)]
        assert "Traceback" not in output()
