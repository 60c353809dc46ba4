"""A wrapped app is limited under its framework's own command, or does not start."""

import re
import subprocess
import sys
from pathlib import Path

import fastapi
import httpx
import pytest
from litestar import Litestar, asgi, get
from litestar.middleware import DefineMiddleware
from litestar.testing import TestClient as LitestarClient
from starlette.responses import Response
from starlette.testclient import TestClient

from throttle_asgi import ThrottleMiddleware
from throttle_core import ConfigError, Limiter, wrap

from ..support.processes import ROOT, free_port, running

COMMANDS = {
    "fastapi": "fastapi run app.py",
    "litestar": "litestar run",
    "quart": "quart --app app run",
    "sanic": "sanic app:api",
    "sanic, given the wrapper": "sanic app:app",
    "uvicorn": "uvicorn app:app",
}
WRAPPED = {
    "fastapi": "from fastapi import FastAPI\napi = FastAPI()",
    "litestar": "from litestar import Litestar\napi = Litestar()",
    "quart": "from quart import Quart\napi = Quart(__name__)",
    "sanic": "from sanic import Sanic\napi = Sanic('shop')\napi.static('/', '.')",
}


def write_command(name, port):
    program, *arguments = COMMANDS[name].split()
    return [
        Path(sys.executable).with_name(program),
        *arguments,
        "--host=127.0.0.1",
        f"--port={port}",
    ]


def write_wrapped(framework, inner="api"):
    return f"""{WRAPPED[framework]}
from starlette.middleware.gzip import GZipMiddleware
from throttle_asgi import ThrottleMiddleware
app = ThrottleMiddleware({inner}, limit="1/minute")
"""


def assert_is_limited(source, command, folder):
    (folder / "app.py").write_text(source)
    port = free_port()
    with running(write_command(command, port), port, cwd=folder):
        url = f"http://127.0.0.1:{port}"
        first, second = (
            httpx.get(url + path, trust_env=False, timeout=60) for path in ("/", "/other")
        )
    assert (first.headers["RateLimit-Remaining"], second.status_code) == ("0", 429)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("framework", "command"), [("litestar", "litestar"), ("quart", "quart"), ("sanic", "uvicorn")]
)
def test_the_manuals_set_up(framework, command, tmp_path):
    manual = (ROOT / "docs/reference.md").read_text()
    source = re.search(f"```python\n(from {framework} import.*?)```", manual, re.DOTALL)[1]
    assert_is_limited(source, command, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["fastapi", "litestar", "quart"])
def test_the_wrapper_itself_starts(framework, tmp_path, monkeypatch):
    monkeypatch.setenv("LITESTAR_APP", "app:api")
    assert_is_limited(write_wrapped(framework), "uvicorn", tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "inner", "fix"),
    [
        ("fastapi", "api", "throttle_fastapi.Throttle"),
        ("fastapi", "GZipMiddleware(api)", "throttle_fastapi.Throttle"),
        ("litestar", "api", "app.asgi_handler ="),
        ("quart", "api", "app.asgi_app ="),
        ("sanic", "api", "with uvicorn"),
        ("sanic, given the wrapper", "api", "with uvicorn"),
    ],
)
def test_a_command_that_passes_over_the_wrapper_stops_with_the_fix(command, inner, fix, tmp_path):
    (tmp_path / "app.py").write_text(write_wrapped(command.partition(",")[0], inner))
    words = write_command(command, free_port())
    # Sanic kills its whole process group when a worker fails to start.
    done = subprocess.run(
        words, cwd=tmp_path, capture_output=True, text=True, timeout=60, start_new_session=True
    )
    assert fix in " ".join((done.stdout + done.stderr).split())


@get(["/", "/other"])
async def hello() -> str:
    return "hello"


def in_litestar(*middleware, handler=hello):
    return Litestar([handler], middleware=middleware, logging_config=None)


def statuses(app, *paths):
    with LitestarClient(app) as client:
        return [client.get(path).status_code for path in paths]


def test_a_test_client_may_start_the_app_alone():
    api, other = fastapi.FastAPI(), in_litestar()
    for each in api, other:
        ThrottleMiddleware(each, limit="1/hour")
    with TestClient(api) as client:
        assert [client.get("/").status_code for _ in range(2)] == [404, 404]
    assert statuses(other, "/", "/") == [200, 200]
    with TestClient(ThrottleMiddleware(api, limit="1/hour")) as client:  # It has started before.
        assert [client.get("/").status_code for _ in range(2)] == [404, 429]


@pytest.mark.parametrize("middleware", [ThrottleMiddleware, wrap])
def test_options_in_litestars_middleware_list_name_the_fix(middleware):
    with pytest.raises(ConfigError, match=r"limiter=Limiter\("):
        in_litestar(DefineMiddleware(middleware, limit="1/hour"))


def test_they_do_so_at_the_first_request_if_a_function_hides_the_route(caplog):
    def hide(app):
        async def call(scope, receive, send):
            await app(scope, receive, send)

        return call

    app = in_litestar(DefineMiddleware(ThrottleMiddleware, limit="1/hour"), hide)
    assert statuses(app, "/") == [500]
    assert "limiter=Limiter(" in caplog.text


def test_one_limiter_in_litestars_middleware_list_counts_the_whole_site():
    app = in_litestar(DefineMiddleware(ThrottleMiddleware, limiter=Limiter(limit="1/hour")))
    assert statuses(app, "/", "/other") == [200, 429]


def test_a_wrapped_app_may_be_mounted_in_litestar():
    inner = ThrottleMiddleware(Response(), limit="1/hour")

    @asgi("/inner", is_mount=True, copy_scope=True)
    async def mounted(scope: dict, receive: object, send: object) -> None:
        await inner(scope, receive, send)

    assert statuses(in_litestar(handler=mounted), "/inner/a", "/inner/b") == [200, 429]
