"""A limiter that is installed twice, and middleware outside ours."""

import pytest
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.testclient import TestClient

from throttle_asgi import ThrottleMiddleware
from throttle_core import Limiter, Rule, wrap

from ..support.sites import CLIENT


def test_one_limiter_in_two_middlewares_charges_once(make_site):
    failures = Rule("5/hour", name="failures", count_if=lambda status: status == 401)
    site = make_site(limit="3/minute", rules=failures)
    site.middleware = wrap(site.middleware, site.limiter)
    replies = [site.get() for _ in range(4)]
    assert [reply.headers.get_list("RateLimit-Remaining") for reply in replies] == [
        *map(list, "2100")
    ]
    assert (replies[-1].status, site.reached[0].remaining) == (429, 2)
    assert site.call("peek", "failures", CLIENT).remaining == 5


@pytest.mark.parametrize(("outer", "inner"), [("2/hour", "9/minute"), ("9/minute", "2/hour")])
def test_of_two_limiters_the_tighter_shows(open_site, clock, outer, inner):
    site = open_site(limit=inner)
    site.middleware = wrap(site.middleware, limit=outer, clock=clock)
    replies = [site.get() for _ in range(3)]
    assert [(reply.status, reply.figures) for reply in replies] == [
        (200, (2, 1, 3600)),
        (200, (2, 0, 3600)),
        (429, (2, 0, 3600)),
    ]


def test_a_rule_that_only_the_mounted_app_matches_still_counts():
    limiter = Limiter(limit="9/hour", rules=Rule("1/hour", path="/login", key=lambda r: r.address))
    inner = ThrottleMiddleware(Starlette(routes=[Route("/login", Response())]), limiter)
    client = TestClient(ThrottleMiddleware(Starlette(routes=[Mount("/v1", inner)]), limiter))
    assert [client.get("/v1/login").status_code for _ in range(2)] == [200, 429]
    assert limiter.peek("default", "testclient").remaining == 7


def test_middleware_outside_ours_sees_what_the_app_put_in_the_scope():
    limited, seen = wrap(Starlette(routes=[Route("/a", Response())]), limit="9/hour"), []

    async def metrics(scope, receive, send):
        await limited(scope, receive, send)
        seen.append((scope["route"].path, scope["throttle.decision"].remaining))

    TestClient(metrics).get("/a")
    assert seen == [("/a", 8)]


def test_an_environ_that_is_used_again_is_another_request():
    def lazy(environ, start_response):
        yield b""

    app, environ = wrap(lazy, limit="2/hour"), {"REQUEST_METHOD": "GET", "REMOTE_ADDR": CLIENT}
    statuses = []
    for _ in range(3):
        app(environ, lambda status, headers: statuses.append(status))
    assert statuses == ["429 Too Many Requests"]
