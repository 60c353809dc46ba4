"""The monitor "top" under real servers, and under a million keys. `.ci/run` runs this file.

To save minutes, only gunicorn on Redis has 100,000 light clients and the others have 5,000.
With THROTTLE_FULL_SCALE=1 they all have 100,000.
"""

import gc
import json
import os
import random
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from secrets import token_hex

import pytest

from throttle_core import Limiter, Rule
from throttle_core.serving import Verdict
from throttle_monitor import top
from throttle_monitor._recorder import Recorder

from ..support.processes import ROOT, served, wait_until
from .traffic import A, B, C, WatchedStore, light

LIGHT_IN_ONE_REQUEST = 50


@pytest.mark.parametrize("store_url", ["redis", "sqlite", "postgres"], indirect=True)
@pytest.mark.parametrize("server", ["gunicorn", "uvicorn"])
def test_three_heavy_clients_among_light_ones(server, store_url):
    def get(target, address=None):
        connection = HTTPConnection(url.removeprefix("http://"), timeout=60)
        connection.request("GET", target, headers={"X-Forwarded-For": address} if address else {})
        with connection.getresponse() as response:
            connection.close()
            return address, response.status, response.headers["Worker"]

    is_full = server == "gunicorn" and store_url.startswith("redis")
    crowd = 100_000 if is_full or os.environ.get("THROTTLE_FULL_SCALE") else 5_000
    shares = {A: ("login", 7), B: ("search", 8), C: ("pages", 12)}
    sent = {ip: crowd * share // 1000 for ip, (_, share) in shares.items()}
    refused = {A: sent[A] - 5, B: sent[B] - 15, C: 0}
    options = {"store": store_url, "namespace": token_hex(6)}
    env, reader = {"OPTIONS": json.dumps(options)}, Limiter(**options)
    app = f"tests.monitor.crowded_app:{'wsgi' if server == 'gunicorn' else 'asgi'}"
    step = LIGHT_IN_ONE_REQUEST
    requests = [(f"/?{first}-{first + step}", None) for first in range(0, crowd, step)]
    requests += [(f"/{rule}", ip) for ip, (rule, _) in shares.items() for _ in range(sent[ip])]
    random.Random(0).shuffle(requests)
    arguments = ["--workers", "3", *["--preload"] * (server == "gunicorn")]
    with served(server, app, *arguments, env=env) as (url, output), ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(get, *zip(*requests, strict=True)))
        statuses = Counter((address, status) for address, status, _ in replies)
        assert statuses[None, 200] == crowd // step
        assert {ip: statuses[ip, 429] for ip in sent} == refused
        assert len({worker for *_, worker in replies} - {None}) > 1
        total = sum(refused.values())
        wait_until(lambda: sum(row.refused for row in top(reader)) == total, "every refusal")
        wait_until(lambda: [row.client for row in top(reader)[:3]] == [C, B, A], "the order")
        command = ["throttle", "top", app, "--json"]
        printed = subprocess.check_output(command, cwd=ROOT, env={**os.environ, **env})
        assert "Traceback" not in output()
    reader.close()
    rows = json.loads(printed)["rows"]
    assert [(r["rule"], r["client"], r["refused"], bool(r["banned_until"])) for r in rows[:3]] == [
        ("pages", C, 0, False),
        ("search", B, refused[B], False),
        ("login", A, refused[A], True),
    ]
    assert all(row["requests"] <= sent.get(row["client"], 1) for row in rows)


def test_a_million_keys_leave_memory_and_the_store_bounded(publish, clock):
    limiter = Limiter(store=(store := WatchedStore()), clock=clock)
    recorder, passed, blocks = Recorder(limiter), limiter.hit(Rule("9/hour", name="r"), A), []

    def count(client):
        """With no counter in the store, so that the memory is the monitor's alone."""
        recorder.count(passed, [Verdict("default", client, False, False, None)])

    for tenth in range(10):
        for number in range(100_000 * tenth, 100_000 * (tenth + 1)):
            count(light(number))
            if number % 80 == 0:
                count(A)
        gc.collect()
        blocks.append(sys.getallocatedblocks())
        if tenth >= 5:  # Until then, the thread has not had a turn.
            publish()
    publish()
    assert max(blocks) - min(blocks) < 10_000  # A row is about five blocks.
    assert sum(map(len, store.shared.values())) < 10_000
    assert (top(limiter)[0].client, top(limiter)[0].requests) == (A, 12_500)
