"""Attempts that race across real workers, on each shared store. .ci/login.sh runs this."""

import os
import subprocess
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count

import httpx
import pytest

from ..support.processes import ROOT, served, wait_until

RIGHT, WRONG, HOME = "right-horse-battery", "wrong-horse-battery", "198.51.100.7"
NAME = "ann.unguessable@example.com"


@contextmanager
def serving(kind, store):
    # With sync workers, no two attempts that are in flight together are in one process.
    server = "gunicorn" if kind == "wsgi" else "uvicorn"
    app, env = f"tests.login.apps:{kind}", {"THROTTLE_STORE": store, "THROTTLE_NAMESPACE": kind}
    options = ["--workers", "8", "--preload"] if kind == "wsgi" else ["--workers", "2"]
    with (
        served(server, app, *options, env=env) as (url, read_log),
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):

        def log_in(name=NAME, address=HOME, password=WRONG):
            headers = {"X-Forwarded-For": address, "Connection": "close"}
            return client.post("/login", json={"name": name, "password": password}, headers=headers)

        def throttle(command, *words):
            where = [] if store else ["--server", url]
            command = ["throttle", command, app, *words, *where]
            output = subprocess.check_output(command, cwd=ROOT, env=os.environ | env, text=True)
            return " ".join(output.split())

        numbers, workers = count(), set()

        def has_met_two_workers():
            replies = race(log_in, [(f"early{next(numbers)}", HOME, RIGHT) for _ in range(4)])
            workers.update(reply.text for reply in replies)
            return len(workers) > 1

        wait_until(has_met_two_workers, "a second worker")
        yield log_in, throttle
        log = read_log()
    assert 'rule="login:pair"' in log
    secrets = ("horse-battery", "unguessable", "Traceback", "store is down")
    assert [each for each in secrets if each in log] == [], log


def race(log_in, attempts):
    with ThreadPoolExecutor(len(attempts)) as threads:
        return list(threads.map(lambda each: log_in(*each), attempts))


def tally(log_in, attempts):
    return Counter(reply.status_code for reply in race(log_in, attempts))


@pytest.mark.parametrize(
    ("kind", "store"),
    [("wsgi", "default"), ("asgi", "redis"), ("wsgi", "postgres"), ("asgi", "sqlite")],
)
def test_racing_guesses_get_the_limit_and_right_passwords_all_pass(request, tmp_path, kind, store):
    url = {
        "default": lambda: "",
        "redis": lambda: request.getfixturevalue("shared_redis").url + "?timeout=10",
        "postgres": lambda: request.getfixturevalue("shared_postgres").url + "?throttle_timeout=10",
        "sqlite": lambda: f"sqlite:///{tmp_path}/limits.db?timeout=10",
    }[store]()
    with serving(kind, url) as (log_in, _):
        assert tally(log_in, [(NAME, HOME, RIGHT)] * 20) == {200: 20}
        assert tally(log_in, [(NAME, "192.0.2.1")] * 30) == {401: 5, 429: 25}
        assert tally(log_in, [(f"user{n}", "192.0.2.2") for n in range(30)]) == {401: 8, 429: 22}
        assert tally(log_in, [(NAME, f"203.0.113.{n}") for n in range(30)]) == {401: 7, 429: 23}
        assert tally(log_in, [(NAME, HOME, RIGHT)] * 20) == {200: 20}
    if store == "sqlite":
        stored = b"".join(file.read_bytes() for file in tmp_path.iterdir())
        assert [word in stored for word in (b"familiar", b"unguessable", b"horse")] == [1, 0, 0]


def test_the_command_reads_resets_and_overrides_the_rules_by_bare_key():
    with serving("wsgi", "") as (log_in, throttle):
        assert tally(log_in, [()] * 6) == {401: 5, 429: 1}
        assert "would be refused" in throttle("status", "login:pair", NAME, HOME)
        assert f"{NAME} 12/hour 7 " in throttle("status", "login:account", NAME)
        assert f"{HOME} 8 per 15 minutes 3 " in throttle("status", "login:address", HOME)
        throttle("reset", "login:pair", NAME.upper(), HOME)
        wait_until(lambda: log_in().status_code == 401, "the workers to let the client in")
        throttle("override", "login:address", "6/15m", "--key", HOME, "--for", "1h")
        assert "would be refused" in throttle("status", "login:address", HOME, "--address")
        assert "login:pair" in throttle("rules")
