"""The README's two apps, and the demo.

Every test that serves the Flask app is in this file, so that none runs beside the demo, whose
`throttle status` must find a single server.
"""

import re
import subprocess
import sys

import httpx
import pytest
from starlette.testclient import TestClient

from examples import fastapi_app, flask_app

from ..support.processes import ROOT, listening
from .test_real_servers import client_of, serving

DEMO = [sys.executable, "-u", "-m", "scripts.demo"]


def test_both_apps_allow_five():
    for client in (flask_app.app.test_client(), TestClient(fastapi_app.app)):
        assert [client.get("/").status_code for _ in range(6)] == [200] * 5 + [429]


def test_the_demos_four_workers_admit_exactly_the_limit():
    output = subprocess.check_output(DEMO, cwd=ROOT, text=True)
    rows = re.findall(r"^worker (\d+)  (\d{3}) .*Remaining: (\d)", output, re.MULTILINE)
    assert [row[1:] for row in rows] == [("200", left) for left in "43210"] + [("429", "0")] * 3
    assert len({worker for worker, _, _ in rows}) == 4
    assert "4 workers answered, and 5 requests got through." in output
    assert re.search(r"^default +127.0.0.1 +300/minute +29\d ", output, re.MULTILINE)


@pytest.mark.slow
def test_the_demo_can_stay_up_and_stops_its_server():
    with subprocess.Popen([*DEMO, "--serve"], cwd=ROOT, text=True, stdout=subprocess.PIPE) as demo:
        try:
            url = next(line for line in demo.stdout if "curl" in line).split()[-1]
            assert httpx.get(url, trust_env=False).headers["RateLimit-Remaining"] == "4"
        finally:
            demo.terminate()
    assert not listening(httpx.URL(url).port)


def test_the_readmes_429_is_the_real_one(clock, monkeypatch):
    monkeypatch.setattr(flask_app.throttle.limiter, "clock", clock)
    client = flask_app.app.test_client()
    *_, sixth = [client.get("/", environ_base={"REMOTE_ADDR": "192.0.2.1"}) for _ in range(6)]
    (shown,) = re.findall(r"```http\n(.*?)\n```", (ROOT / "README.md").read_text(), re.DOTALL)
    status, *headers, _, body = shown.splitlines()
    assert (status, body) == (f"HTTP/1.1 {sixth.status}", sixth.text)
    assert set(headers) <= {f"{name}: {value}" for name, value in sixth.headers}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server", "app"),
    [("flask run", "examples.flask_app"), ("fastapi dev", "examples/fastapi_app.py")],
)
def test_the_readmes_apps_are_limited(server, app):
    with serving(server, app, {}) as url, client_of(url) as client:
        assert [client.get("/").status_code for _ in range(6)] == [200] * 5 + [429]
