"""The README's two apps, and the demo."""

import re
import subprocess
import sys

import httpx
from starlette.testclient import TestClient

from examples import fastapi_app, flask_app

from ..support.processes import ROOT

DEMO = [sys.executable, "-u", "-m", "scripts.demo"]


def test_both_apps_allow_five():
    for client in (flask_app.app.test_client(), TestClient(fastapi_app.app)):
        assert [client.get("/").status_code for _ in range(6)] == [200] * 5 + [429]


def test_the_demo_shows_200s_turn_into_429s():
    output = subprocess.check_output(DEMO, cwd=ROOT, text=True)
    rows = re.findall(r"^(\d{3}) .*Remaining: (\d)", output, re.MULTILINE)
    assert rows == [*(("200", left) for left in "43210"), ("429", "0"), ("429", "0")]
    assert "Retry-After: " in output


def test_the_demo_can_stay_up():
    with subprocess.Popen([*DEMO, "--serve"], cwd=ROOT, text=True, stdout=subprocess.PIPE) as demo:
        try:
            url = next(line for line in demo.stdout if "curl" in line).split()[-1]
            assert httpx.get(url, trust_env=False).headers["RateLimit-Remaining"] == "4"
        finally:
            demo.kill()


def test_the_readmes_429_is_the_real_one(clock, monkeypatch):
    monkeypatch.setattr(flask_app.throttle.limiter, "clock", clock)
    client = flask_app.app.test_client()
    *_, sixth = [client.get("/", environ_base={"REMOTE_ADDR": "192.0.2.1"}) for _ in range(6)]
    (shown,) = re.findall(r"```http\n(.*?)\n```", (ROOT / "README.md").read_text(), re.DOTALL)
    status, *headers, _, body = shown.splitlines()
    assert (status, body) == (f"HTTP/1.1 {sixth.status}", sixth.text)
    assert set(headers) <= {f"{name}: {value}" for name, value in sixth.headers}
