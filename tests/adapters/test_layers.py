"""Two adapters in front of one app: each counts a request once, and neither disturbs the other."""

import asyncio
from contextlib import suppress

import flask
import httpx
import pytest
import webtest

import throttle_asgi
from throttle_core import Limiter, Rule
from throttle_flask import Refused, Throttle, charge
from throttle_wsgi import ThrottleMiddleware


def test_an_inner_layer_keeps_its_request_while_it_streams():
    app = flask.Flask(__name__)
    Throttle(app, limit="100/minute")
    rows = Rule("2/minute", name="rows", key=lambda request: getattr(request, "user", None))

    @app.get("/")
    def export():
        def stream():
            for _ in range(4):
                try:
                    charge(rows)
                    yield "row "
                except Refused:
                    yield "refused "

        flask.request.user = "ann"
        return flask.stream_with_context(stream())

    app.wsgi_app = ThrottleMiddleware(app.wsgi_app, limit="1000/hour")
    assert webtest.TestApp(app).get("/").text == "row row refused refused "


@pytest.mark.parametrize("inner", ["none", "another limiter", "the same limiter"])
@pytest.mark.parametrize("enters_at", ["outer", "inner"])
def test_a_sub_request_with_a_copied_environ_is_counted(inner, enters_at):
    statuses, limiter = [], Limiter(limit="3/minute")

    def app(environ, start_response):
        for _ in range(4 * (environ["PATH_INFO"] == "/batch")):
            entry = outer if enters_at == "outer" or inner == "none" else middle
            entry({**environ, "PATH_INFO": "/"}, lambda status, _: statuses.append(status[:3]))
        start_response("200 OK", [("Content-Type", "text/plain")])
        return [b""]

    own = limiter if inner == "the same limiter" else Limiter(limit="3/minute")
    middle = app if inner == "none" else ThrottleMiddleware(app, own)
    outer = ThrottleMiddleware(middle, limiter)
    webtest.TestApp(outer).get("/batch")
    assert statuses == ["200", "200", "429", "429"]


def test_count_if_judges_the_outer_status_when_a_limiter_is_installed_twice():
    limiter = Limiter(rules=Rule("2/minute", count_if=lambda status: status == 401))

    async def app(scope, receive, send):
        raise PermissionError

    inner = throttle_asgi.ThrottleMiddleware(app, limiter)

    async def handle_errors(scope, receive, send):
        try:
            await inner(scope, receive, send)
        except PermissionError:
            await send({"type": "http.response.start", "status": 401})
            await send({"type": "http.response.body"})

    async def guess():
        transport = httpx.ASGITransport(throttle_asgi.ThrottleMiddleware(handle_errors, limiter))
        async with httpx.AsyncClient(transport=transport) as client:
            return [(await client.get("http://site/")).status_code for _ in range(3)]

    assert asyncio.run(guess()) == [401, 401, 429]


@pytest.mark.parametrize(("cost", "admitted"), [(0, 3), (2, 2), (4, 3)])
def test_a_hook_that_spends_nothing_does_not_stand_for_the_sites_check(cost, admitted):
    app = flask.Flask(__name__)
    Throttle(app, limit="3/minute")
    app.get("/")(lambda: "")

    @app.before_request
    def try_to_charge():
        with suppress(Refused):
            charge("default", cost=cost)

    statuses = [app.test_client().get("/").status_code for _ in range(6)]
    assert statuses == [200] * admitted + [429] * (6 - admitted)
