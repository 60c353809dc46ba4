"""`LoginGuard` in front of the real apps that call `authenticate`. .ci/login.sh runs this."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from typing import NamedTuple

import httpx
import pytest

from ..support.processes import ROOT, served

SITE, RIGHT, WRONG = "tests.login.django_site", "right-horse-battery", "wrong-horse-battery"
MODEL = "django.contrib.auth.backends.ModelBackend"
ALLAUTH = "allauth.account.auth_backends.AuthenticationBackend"
CSRF = "x" * 32
_addresses = (f"198.51.100.{n}" for n in count(1))


class Way(NamedTuple):
    path: str
    body: str
    field: str
    name: str
    right: int
    wrong: int
    backend: str | None = None


WAYS = {
    "admin": Way("/admin/login/", "data", "username", "ann", 302, 200, MODEL),
    "LoginView": Way("/login", "data", "username", "ann", 302, 200, MODEL),
    "aauthenticate": Way("/awaited", "data", "username", "ann", 200, 401, MODEL),
    "allauth": Way("/accounts/login/", "data", "login", "ann@example.com", 302, 200, ALLAUTH),
    "headless browser": Way(
        "/_allauth/browser/v1/auth/login", "json", "email", "ann@example.com", 200, 400, ALLAUTH
    ),
    "headless app": Way("/_allauth/app/v1/auth/login", "json", "username", "ann", 200, 400),
    "DRF token": Way("/token", "json", "username", "ann", 200, 400),
    "DRF Basic": Way("/basic", "auth", "", "ann", 200, 401),
    "Simple JWT": Way("/jwt", "json", "username", "ann", 200, 401),
}


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    env = {"SITE_DB": str(tmp_path_factory.mktemp("login") / "site.db")}
    command = [sys.executable, "-m", SITE, RIGHT]
    subprocess.run(command, cwd=ROOT, env=os.environ | env, check=True)
    return env


@pytest.fixture(scope="module", params=["wsgi", "asgi"])
def url(request, env):
    server, *options = ["gunicorn", "--threads", "10"] if request.param == "wsgi" else ["uvicorn"]
    app = f"{SITE}:{request.param}"
    with served(server, app, "--workers", "2", *options, env=env) as (url, read_log):
        yield url
        log = read_log()
    assert 'rule="login:pair"' in log
    assert [each for each in ("horse-battery", "Traceback") if each in log] == [], log


@pytest.fixture
def log_in(url):
    """Each test has an address of its own, and each attempt a new browser."""
    headers = {"X-Forwarded-For": next(_addresses), "X-CSRFToken": CSRF}

    def log_in(way, password):
        details = {"headers": headers, "cookies": {"csrftoken": CSRF}, "verify": False}
        with httpx.Client(base_url=url, trust_env=False, timeout=60, **details) as client:
            if way.body == "auth":
                reply = client.get(way.path, auth=(way.name, password))
            else:
                reply = client.post(
                    way.path, **{way.body: {way.field: way.name, "password": password}}
                )
            if way.backend and password == RIGHT and reply.status_code == way.right:
                assert client.get("/me").json() == {"user": "ann", "backend": way.backend}
        return reply

    return log_in


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_only_failures_count(log_in, way):
    statuses = [log_in(way, each).status_code for each in (WRONG, WRONG, RIGHT, WRONG, RIGHT)]
    assert statuses == [way.wrong, way.wrong, way.right, way.wrong, way.right]
    assert [log_in(way, WRONG).status_code for _ in range(5)] == [way.wrong] * 5
    refused = log_in(way, RIGHT)
    assert (refused.status_code, 0 < int(refused.headers["Retry-After"]) <= 900) == (429, True)


def test_all_the_ways_share_one_count(log_in):
    ways = [way for way in WAYS.values() if way.name == "ann"]
    assert [log_in(way, WRONG).status_code for way in ways[:5]] == [way.wrong for way in ways[:5]]
    assert {log_in(way, RIGHT).status_code for way in ways} == {429}


@pytest.mark.parametrize(("password", "statuses"), [(RIGHT, {200: 20}), (WRONG, {401: 5, 429: 15})])
def test_twenty_requests_with_basic_authentication_in_parallel(log_in, password, statuses):
    with ThreadPoolExecutor(20) as threads:
        replies = threads.map(log_in, [WAYS["DRF Basic"]] * 20, [password] * 20)
        got = [reply.status_code for reply in replies]
    assert {status: got.count(status) for status in got} == statuses
