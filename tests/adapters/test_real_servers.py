"""gunicorn, uvicorn and nginx, as processes."""

import getpass
import grp
import json
import os
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from secrets import token_hex

import httpx
import pytest
import websockets.sync.client
from websockets.exceptions import InvalidStatus

from ..support.processes import ROOT, free_port, program, running, served

WSGI, ASGI = "tests.support.served_apps:wsgi", "tests.support.served_apps:asgi"


def options(**given):
    return {"OPTIONS": json.dumps({"namespace": token_hex(6), **given})}


def burst(urls):
    with httpx.Client(trust_env=False, timeout=30) as client, ThreadPoolExecutor(16) as threads:
        return list(threads.map(client.get, urls))


def test_gunicorn_and_uvicorn_on_one_redis_admit_exactly_the_limit(shared_redis):
    env = options(limit="100/hour", store=shared_redis.url + "?timeout=10")
    with (
        served("gunicorn", WSGI, "--preload", "--workers=2", "--threads=4", env=env) as (one, _),
        served("uvicorn", ASGI, env=env) as (other, _),
    ):
        burst([one, other])  # Both are up, so that they really race.
        replies = burst([one, other] * 100)
    assert Counter(reply.status_code for reply in replies) == {200: 98, 429: 102}
    passed = [reply for reply in replies if reply.is_success]
    assert sorted(int(reply.headers["RateLimit-Remaining"]) for reply in passed) == list(range(98))
    assert len({reply.url for reply in passed}) == 2


def test_four_preloaded_workers_on_sqlite_admit_exactly_the_limit(tmp_path):
    env = options(limit="50/hour", store=f"sqlite:///{tmp_path}/limits.db")
    with served("gunicorn", WSGI, "--preload", "--workers=4", env=env) as (url, output):
        assert Counter(reply.status_code for reply in burst([url] * 150)) == {200: 50, 429: 100}
        assert "store" not in output()


@pytest.mark.parametrize(("server", "app"), [("gunicorn", WSGI), ("uvicorn", ASGI)])
def test_a_site_starts_and_serves_with_redis_down(server, app):
    env = options(limit="1/hour", store=f"redis://:hunter2@127.0.0.1:{free_port()}")
    with served(server, app, env=env) as (url, output):
        assert {reply.status_code for reply in burst([url] * 20)} == {200}
        assert (output().count("store is down"), output().count("hunter2")) == (1, 0)


def test_a_websocket_handshake_gets_a_real_429():
    with served("uvicorn", ASGI, env=options(limit="1/hour")) as (url, _):
        url = url.replace("http", "ws")
        with websockets.sync.client.connect(url, proxy=None) as accepted:
            assert accepted.response.headers["RateLimit-Remaining"] == "0"
        with (
            pytest.raises(InvalidStatus) as refused,
            websockets.sync.client.connect(url, proxy=None),
        ):
            pass
    assert refused.value.response.status_code == 429
    assert int(refused.value.response.headers["Retry-After"]) > 3500


@pytest.mark.parametrize(("server", "app"), [("gunicorn", WSGI), ("uvicorn", ASGI)])
def test_the_documented_nginx_set_up_names_the_client(server, app, tmp_path):
    location = re.search(
        r"```nginx\n(.*?)```", (ROOT / "docs/production.md").read_text(), re.DOTALL
    )[1]
    port = free_port()
    with served(server, app, env=options(limit="9/hour")) as (url, _):
        folders = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (tmp_path / "nginx.conf").write_text(
            # As root it would look for a group named "nobody", which not every system has.
            f"user {getpass.getuser()} {grp.getgrgid(os.getgid()).gr_name};"
            "daemon off; master_process off; pid pid; events {} http { access_log off;"
            + "".join(f"{name}_temp_path {name};" for name in folders)
            + f"server {{ listen 127.0.0.1:{port};"
            + location.replace("http://127.0.0.1:8000", url)
            + "}}"
        )
        nginx = [program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "stderr"]
        transport = httpx.HTTPTransport(local_address="127.0.0.9")
        with running(nginx, port), httpx.Client(transport=transport, trust_env=False) as client:
            forged = {"X-Forwarded-For": "203.0.113.1", "Forwarded": "for=203.0.113.1"}
            assert client.get(f"http://127.0.0.1:{port}", headers=forged).text == "127.0.0.9"
