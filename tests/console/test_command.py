"""`throttle console`, and its server."""

import re
import socket
import subprocess
import sys
from threading import Thread

import httpx
import pytest

from throttle_console import ConsoleServer
from throttle_core import Limiter
from throttle_core.views import Site

from ..support.processes import free_port, listening, running, wait_until
from ..tools.conftest import app, throttle  # noqa: F401

BLOCK = {"do": "block", "duration": "1h"}


@pytest.fixture
def served():
    limiter = Limiter(limit="3/minute", controls=True, store="memory://")
    with ConsoleServer(Site({"limiter": limiter}), operator="ada") as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        with httpx.Client(base_url=server.url, trust_env=False, timeout=30, verify=False) as client:
            yield server, client, limiter
        server.shutdown()


def test_it_listens_on_loopback_and_needs_its_token(served, capfd):
    server, client, _ = served
    assert server.socket.getsockname()[0] == "127.0.0.1"
    root, token = server.url.rstrip("/").rsplit("/", 1)
    assert len(token) == 32
    for path in "/", "/rules", f"/{token[:-1]}/", f"/{token}x/rules", "/é/", "/console.css":
        assert client.get(root + path).status_code == 403
    assert client.get(f"{root}/{token}", follow_redirects=True).url == server.url
    assert client.get("rules").status_code == 200
    assert token not in "".join(capfd.readouterr())


def test_it_checks_the_host(served):
    hosts = ["localhost:9999", "LOCALHOST", "[::1]:80", "other.example", "localhost.other.example"]
    statuses = [served[1].get("", headers={"Host": host}).status_code for host in hosts]
    assert statuses == [200, 200, 200, 403, 403]


def test_it_takes_a_post_only_from_its_own_origin(served):
    server, client, limiter = served

    def post(port, **form):
        headers = {"Origin": f"http://127.0.0.1:{port}"}
        return client.post("client?id=203.0.113.9", data=form, headers=headers).status_code

    assert post(server.server_port + 1, **BLOCK) == 403
    assert post(server.server_port, **BLOCK, note="x" * 17_000) == 413
    assert limiter.controls.list() == []
    assert post(server.server_port, **BLOCK) == 303
    assert [(each.address, each.by) for each in limiter.controls.list()] == [("203.0.113.9", "ada")]


def test_the_commands_mistakes(app, throttle, tmp_path, monkeypatch):  # noqa: F811
    module = app(f"""
        in_memory = Limiter(limit="1/hour", store="memory://")
        unserved = Limiter(limit="1/hour")
        shared = Limiter(limit="1/hour", store="sqlite:///{tmp_path}/limits.db")
    """)
    assert "out of reach" in throttle("console", f"{module}:in_memory").complaint
    assert "no running server" in throttle("console", f"{module}:unserved").complaint
    assert "no rule is named" in throttle("console", f"{module}:shared", "--rule", "x").complaint
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        assert "cannot listen" in throttle("console", f"{module}:shared", "--port", port).complaint
    monkeypatch.setitem(sys.modules, "throttle_console", None)
    assert '"console" extra' in throttle("console", f"{module}:shared").complaint


@pytest.mark.slow
def test_it_follows_a_server_that_restarts_and_asks_for_plans_in_flasks_context(tmp_path):
    (tmp_path / "restarting.py").write_text(
        "import flask, throttle_flask\n"
        "app = flask.Flask(__name__)\n"
        "throttle_flask.Throttle(app, limit='9/hour')\n"
        "from throttle_core import Rule, from_key, header\n"
        "rates = from_key(lambda key: flask.current_app.name and '7/day')\n"
        "plan = Rule(rates, key=header('X-Id'), name='plan')\n"
    )
    port, console_port = free_port(), free_port()
    gunicorn = [sys.executable, "-m", "gunicorn", "--no-control-socket", "restarting:app"]
    gunicorn += ["--bind", f"127.0.0.1:{port}"]
    command = ["throttle", "console", "restarting:app", "--port", str(console_port), "--read-only"]
    command += ["--rule", "restarting:plan"]

    def get(url):
        return httpx.get(url, trust_env=False, timeout=30).text

    with running(gunicorn, port, cwd=tmp_path):
        for _ in range(3):
            get(f"http://127.0.0.1:{port}/")
        console = subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True)
        printed = re.search(rf"http://127.0.0.1:{console_port}/\S+", console.stdout.readline())
        first = printed and get(url := f"{printed[0]}client?id=127.0.0.1")
    with console:
        try:
            assert "<b>3</b> of 9/hour" in first
            assert "Reset: default" not in first
            wait_until(lambda: not listening(port), "the server's end")
            wait_until(lambda: f"{port} has ended" in get(url), "the console to see that")
            with running(gunicorn, port, cwd=tmp_path):
                get(f"http://127.0.0.1:{port}/")
                wait_until(lambda: "<b>1</b> of 9/hour" in get(url), "the new counts")
                assert "<b>0</b> of 7/day" in get(f"{printed[0]}client?id=acme")
        finally:
            console.terminate()
