"""A request's body is freed as soon as it would be without throttle, with no garbage collection."""

import asyncio
import gc
import io
import weakref

import flask
import pytest
from werkzeug.test import create_environ

import throttle_asgi
import throttle_flask
import throttle_wsgi
from throttle_core import Rule

RULES = {
    "rate": Rule("2/hour", name="a"),
    "key": Rule("2/hour", name="a", key=lambda request: request.headers.get("x-user", "ann")),
    "count_if": Rule("2/hour", name="a", count_if=lambda status: True, ban="1h"),
    "slots": Rule("2/hour; 1 at once", name="a"),
}
each_rule = pytest.mark.parametrize("rule", RULES.values(), ids=RULES)


class Body(io.BytesIO):
    pass


@pytest.fixture(autouse=True)
def no_collector():
    gc.disable()
    yield
    gc.enable()


def serve_wsgi(app):
    """The status, and whether the body is still in memory."""
    environ, statuses = {**create_environ(method="POST"), "wsgi.input": Body()}, []
    body = weakref.ref(environ["wsgi.input"])
    response = app(environ, lambda status, headers: statuses.append(int(status[:3])))
    list(response)
    getattr(response, "close", list)()
    del environ, response
    return statuses[0], body() is not None


FREED = [(200, False), (200, False), (429, False)]


@each_rule
def test_the_wsgi_middleware(rule):
    def app(environ, start_response):
        start_response("200 OK", [])
        return [b"hello"]

    limited = throttle_wsgi.ThrottleMiddleware(app, rules=rule)
    assert [serve_wsgi(limited) for _ in range(3)] == FREED


@each_rule
@pytest.mark.parametrize("reads", [False, True], ids=["unread", "read"])
@pytest.mark.parametrize("where", ["site", "view", "both"])
def test_flask(rule, where, reads):
    app, view = flask.Flask("shop"), lambda: str(reads and throttle_flask.get_decision().allowed)
    options = {"site": {"rules": rule}, "view": {}, "both": {"limit": "9/hour"}}[where]
    throttle_flask.Throttle(app, **options)
    app.post("/")(view if where == "site" else throttle_flask.limit(rule)(view))
    assert [serve_wsgi(app) for _ in range(3)] == FREED


def test_a_login():
    app = flask.Flask("shop")
    throttle_flask.Throttle(app, login={"pair": "2/hour"})
    app.post("/")(lambda: repr(throttle_flask.login_attempt("ann")))
    assert [serve_wsgi(app) for _ in range(3)] == FREED


@each_rule
def test_the_asgi_middleware(rule):
    async def app(scope, receive, send):
        await send({"type": "http.response.start", "status": 200})

    limited = throttle_asgi.ThrottleMiddleware(app, rules=rule)

    async def serve():
        async def send(message):
            statuses.append(message.get("status"))

        scope, statuses = {"type": "http", "path": "/", "state": Body()}, []
        body = weakref.ref(scope["state"])
        await limited(scope, None, send)
        del scope
        await asyncio.sleep(0)
        return statuses[0], body() is not None

    assert [asyncio.run(serve()) for _ in range(3)] == FREED
