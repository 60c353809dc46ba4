"""Each example under its framework's own command, and with two workers that share a Redis."""

import os
import subprocess
import sys
from contextlib import contextmanager

import httpx
import pytest

from ..support.processes import ROOT, free_port, running, served
from ..support.redis_servers import RedisServer

pytestmark = pytest.mark.slow

ORIGIN = "https://app.example.com"
SET_UP_DJANGO = """
import django
django.setup()
from django.contrib.auth.models import Group, User
from django.core.management import call_command
call_command("migrate", verbosity=0)
call_command("check", fail_level="WARNING")
User.objects.create_user("user@example.com", password="correct horse")
pro = User.objects.create_user("pro@example.com", password="correct horse")
pro.groups.add(Group.objects.create(name="pro"))
"""
COMMANDS = {
    "flask run": "flask --app {} run --port {}",
    "fastapi run": "fastapi run {} --host 127.0.0.1 --port {}",
    "fastapi dev": "fastapi dev {} --no-reload --port {}",
    "runserver": "django runserver --settings {} --noreload 127.0.0.1:{}",
}


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    env = {
        "SITE_DB": str(tmp_path_factory.mktemp("django") / "site.db"),
        "DJANGO_SETTINGS_MODULE": "examples.django_site.settings",
    }
    subprocess.run(
        [sys.executable, "-c", SET_UP_DJANGO], cwd=ROOT, env=os.environ | env, check=True
    )
    return env


@contextmanager
def serving(server, app, env):
    if server in COMMANDS:
        port = free_port()
        with running(
            [sys.executable, "-m", *COMMANDS[server].format(app, port).split()], port, env
        ):
            yield f"http://127.0.0.1:{port}"
    else:
        with RedisServer() as redis:
            shared = {**env, "THROTTLE_STORE": redis.url + "?timeout=10"}
            with served(server, app, "--workers", "2", env=shared) as (url, _):
                yield url


def client_of(url):
    # A connection for each request, so that both workers get some.
    headers = {"Origin": ORIGIN, "Connection": "close"}
    return httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=30)


@pytest.mark.parametrize(
    ("server", "app"),
    [
        ("flask run", "examples.login"),
        ("gunicorn", "examples.login:app"),
        ("fastapi run", "examples/fastapi_login.py"),
        ("uvicorn", "examples.fastapi_login:app"),
        ("runserver", "examples.django_site.settings"),
        ("gunicorn", "examples.django_site.wsgi"),
        ("uvicorn", "examples.django_site.asgi:application"),
    ],
)
def test_the_example_does_all_that_it_says(env, server, app):
    def log_in(email, password="correct horse"):
        reply = client.post("/login", data={"email": email, "password": password})
        if reply.is_success:
            client.headers["X-API-Key"] = reply.json().get("api_key", "")
        return reply

    def shout(words):
        body = {"json" if "fastapi_login" in app else "data": {"text": "hey " * words}}
        return client.post("/shout", **body)

    with serving(server, app, env) as url, client_of(url) as client:
        assert log_in("user@example.com").status_code == 200
        assert [shout(1).status_code for _ in range(12)] == [200] * 10 + [429] * 2
        assert log_in("pro@example.com").status_code == 200
        assert [shout(1).status_code for _ in range(12)] == [200] * 12
        assert (
            shout(1_000_000 * ("fastapi_login" in app) + 900).status_code,
            shout(1).status_code,
        ) == (
            200,
            429,
        )

        guesses = [log_in(" USER@example.com", "wrong").status_code for _ in range(5)]
        assert (guesses, log_in("pro@example.com").status_code) == ([401] * 5, 200)
        refused = log_in("user@example.com")
        assert (refused.status_code, refused.json()["message"]) == (429, "Please slow down.")
        assert 800 < int(refused.headers["Retry-After"]) <= 900
        assert refused.headers["Access-Control-Allow-Origin"] == ORIGIN

        health = client.get("/health")
        assert (health.status_code, "RateLimit-Limit" in health.headers) == (200, False)
