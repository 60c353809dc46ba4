"""What the ASGI adapter must leave intact."""

import asyncio
import subprocess
import sys

import fastapi
import flask
import pytest
from starlette.applications import Starlette
from starlette.responses import PlainTextResponse
from starlette.routing import Mount, Route
from starlette.testclient import TestClient

from throttle_asgi import ThrottleMiddleware
from throttle_core import ConfigError, Rule

START = {"type": "http.response.start", "status": 200}
CONNECT = {"type": "websocket.connect"}


def call(app, incoming=(), **scope):
    sent, incoming = [], iter(incoming)

    async def receive():
        return next(incoming)

    async def send(message):
        sent.append(message)

    asyncio.run(app({"type": "http", "path": "/", "client": ("a", 1), **scope}, receive, send))
    return sent


def sending(*messages):
    async def app(scope, receive, send):
        for message in messages:
            await send(message)

    return app


def seen_by_callbacks(**scope):
    seen = []
    call(ThrottleMiddleware(sending(), limit="1/s", key=seen.append), **scope)
    return seen[0]


def test_messages_stream_through_and_the_apps_own_are_not_changed():
    start = {**START, "headers": [(b"a", b"b")], "trailers": True}
    rest = [{"type": "http.response.body", "more_body": True}, {"type": "http.response.trailers"}]
    sent = call(ThrottleMiddleware(sending(start, *rest), limit="5/minute"))
    assert sent[0] == {
        **start,
        "headers": [
            (b"a", b"b"),
            (b"ratelimit-limit", b"5"),
            (b"ratelimit-remaining", b"4"),
            (b"ratelimit-reset", b"60"),
        ],
    }
    assert (start["headers"], sent[1:]) == ([(b"a", b"b")], rest)


def test_the_scope_is_handed_on_as_it_is():
    seen = []

    async def app(scope, receive, send):
        seen.append(scope)

    http, lifespan = {"type": "http", "path": "/", "client": ("a", 1)}, {"type": "lifespan"}
    for scope in (http, lifespan):
        asyncio.run(ThrottleMiddleware(app, limit="1/s")(scope, None, None))
    assert (seen[0] is http, "throttle.decision" in http) == (True, True)
    assert seen[1] is lifespan


@pytest.mark.parametrize(
    ("path", "expected"),
    [("/api/login", "/login"), ("/login", "/login"), ("/apix", "/apix"), ("/api", "/")],
)
def test_the_path_is_relative_to_the_mount_point(path, expected):
    assert seen_by_callbacks(path=path, root_path="/api").path == expected


def test_repeated_header_lines_are_joined_in_order():
    lines = [(b"X-Forwarded-For", b"203.0.113.1"), (b"x-forwarded-for", b"198.51.100.7")]
    cookies = [(b"cookie", b"a=\xff"), (b"cookie", b"b=2")]
    request = seen_by_callbacks(headers=lines + cookies, client=("10.0.0.1", 1))
    assert request.ip == "198.51.100.7"
    assert dict(request.headers) == {
        "x-forwarded-for": "203.0.113.1,198.51.100.7",
        "cookie": "a=ÿ; b=2",
    }


@pytest.mark.parametrize("client", [None, ("", "0")])
def test_each_servers_word_for_a_unix_socket(client):
    request = seen_by_callbacks(client=client, headers=[(b"x-forwarded-for", b"198.51.100.7")])
    assert (request.remote_addr, request.ip) == (None, "198.51.100.7")


def test_a_handshake_counts_as_get_and_is_closed_where_a_429_cannot_be_sent():
    app = ThrottleMiddleware(
        sending({"type": "websocket.accept"}), rules=Rule("1/m", methods="GET")
    )
    accepted, closed = (call(app, [CONNECT], type="websocket")[0] for _ in range(2))
    assert (b"ratelimit-remaining", b"0") in accepted["headers"]
    assert closed["type"] == "websocket.close"


@pytest.mark.parametrize(("messages", "remaining"), [(["close"], 4), (["accept", "close"], 5)])
def test_a_handshake_that_the_app_turns_down_counts_as_403(messages, remaining):
    rule = Rule("5/minute", count_if=lambda status: status == 403)
    app = ThrottleMiddleware(sending(*({"type": f"websocket.{m}"} for m in messages)), rules=rule)
    call(app, type="websocket")
    assert app.limiter.peek(rule, "a").remaining == remaining


def test_add_middleware_in_a_mounted_starlette_app(shared_redis):
    inner = Starlette(routes=[Route("/login", lambda request: PlainTextResponse("ok"))])
    rules = [Rule("2/minute", path="/login")]
    inner.add_middleware(ThrottleMiddleware, rules=rules, store=shared_redis.url + "?timeout=10")
    # This client starts a new event loop for each request.
    client = TestClient(Starlette(routes=[Mount("/v1", inner)]))
    assert [client.get("/v1/login").status_code for _ in range(3)] == [200, 200, 429]


def test_a_wsgi_app_is_sent_to_the_other_adapter():
    with pytest.raises(ConfigError, match="from throttle_wsgi"):
        ThrottleMiddleware(flask.Flask(__name__), limit="1/s")


@pytest.mark.filterwarnings("ignore:The `root_path` parameter is deprecated")
def test_fastapis_own_root_path_is_no_way_round_a_rule():
    api = fastapi.FastAPI(root_path="/api")
    api.get("/login")(lambda: "ok")
    client = TestClient(ThrottleMiddleware(api, rules=Rule("1/minute", path="/login")))
    assert [client.get(path).status_code for path in ("/api/login", "/login")] == [200, 429]


def test_listing_the_headers_reads_the_lines_once():
    class Lines(list):
        passes = 0

        def __iter__(self):
            self.passes += 1
            return super().__iter__()

    lines = Lines((b"h%d" % number, b"") for number in range(100))
    assert (len(dict(seen_by_callbacks(headers=lines).headers.items())), lines.passes) == (100, 1)


def test_djangos_own_script_name_is_no_way_round_a_rule():
    program = """
import httpx, asyncio
from django.conf import settings
from django.core.asgi import get_asgi_application
from throttle_core import Rule, wrap
urlpatterns = []
settings.configure(ROOT_URLCONF=__name__, FORCE_SCRIPT_NAME="/shop")
app = wrap(get_asgi_application(), rules=Rule("1/hour", path="/login"))
client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://a")
print([asyncio.run(client.get(path)).status_code for path in ("/shop/login", "/shoplogin")][1])
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "429\n"
