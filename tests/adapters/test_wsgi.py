"""What the WSGI adapter must leave intact."""

import io
import sys
from wsgiref.util import FileWrapper

import flask
import pytest
from werkzeug.test import create_environ

from throttle_core import ConfigError, Limiter, Rule, header
from throttle_wsgi import ThrottleMiddleware

FAILURES = Rule("5/minute", name="failures", count_if=lambda status: status == 401)


def call(app, **environ):
    """The body, unread, and each call of start_response."""
    started = []

    def start_response(*arguments):
        started.append(arguments)
        return started.append

    return app({"REQUEST_METHOD": "GET", "REMOTE_ADDR": "a", **environ}, start_response), started


def answering(body, headers=()):
    def app(environ, start_response):
        start_response("200 OK", headers or [])
        return body

    return app


def seen_by_callbacks(**environ):
    seen = []
    call(ThrottleMiddleware(answering([]), limit="1/s", key=seen.append), **environ)
    return seen[0]


@pytest.mark.parametrize("rules", [[], [FAILURES]])
def test_the_apps_iterable_is_returned_untouched(rules):
    wrapper = FileWrapper(io.BytesIO(b"file"))
    assert call(ThrottleMiddleware(answering(wrapper), limit="1/s", rules=rules))[0] is wrapper


@pytest.mark.parametrize("rules", [[], [FAILURES]])
def test_a_generator_streams_and_is_closed(rules):
    events = []

    def app(environ, start_response):
        start_response("200 OK", [])
        try:
            yield b"first"
            events.append("ran ahead")
        finally:
            events.append("closed")

    body, started = call(ThrottleMiddleware(app, limit="1/s", rules=rules))
    chunks = iter(body)
    assert (next(chunks), events) == (b"first", [])
    assert ("RateLimit-Limit", "1") in started[0][1]
    body.close()
    assert events == ["closed"]


def test_a_generator_that_raises_before_it_starts_counts_as_500():
    def app(environ, start_response):
        yield 1 / 0

    middleware = ThrottleMiddleware(app, rules=[FAILURES])
    with pytest.raises(ZeroDivisionError):
        list(call(middleware)[0])
    assert middleware.limiter.peek(FAILURES, "a").remaining == 5


def test_exc_info_is_forwarded_and_write_is_the_servers():
    def app(environ, start_response):
        start_response("200 OK", [])
        try:
            raise KeyError
        except KeyError:
            start_response("500 Oops", [], sys.exc_info())(b"written")
        return []

    _, (first, second, written) = call(ThrottleMiddleware(app, limit="5/s"))
    assert (len(first), second[2][0], written) == (2, KeyError, b"written")
    assert ("RateLimit-Remaining", "4") in second[1]


def test_the_apps_header_list_is_not_changed():
    headers = [("Content-Type", "text/plain")]
    call(ThrottleMiddleware(answering([], headers), limit="1/s"))
    assert headers == [("Content-Type", "text/plain")]


def test_a_refusal_starts_before_the_call_returns_and_leaves_the_body_unread():
    app, body = ThrottleMiddleware(answering([]), limit="1/minute"), io.BytesIO(b"upload")
    statuses = [call(app, **{"wsgi.input": body})[1][0][0] for _ in range(2)]
    assert (statuses, body.tell()) == (["200 OK", "429 Too Many Requests"], 0)


def test_the_request_as_callbacks_see_it():
    request = seen_by_callbacks(
        SCRIPT_NAME="/mount",
        PATH_INFO="/caf\xc3\xa9/%41/\xff",
        QUERY_STRING="a=%20",
        HTTP_X_API_KEY="k",
        CONTENT_TYPE="text/plain",
        CONTENT_LENGTH="",
    )
    assert (request.path, request.query) == ("/café/%41/\ufffd", "a=%20")
    assert dict(request.headers) == {"x-api-key": "k", "content-type": "text/plain"}
    assert request.headers["X-API-Key"] == request.raw["HTTP_X_API_KEY"]


@pytest.mark.parametrize("peer", ["", "localhost", None])
def test_each_servers_word_for_a_unix_socket(peer):
    request = seen_by_callbacks(REMOTE_ADDR=peer, HTTP_X_FORWARDED_FOR="198.51.100.7")
    assert (request.remote_addr, request.ip, request.path) == (None, "198.51.100.7", "/")


def test_mistakes_in_wrapping():
    async def asgi_app(scope, receive, send):
        pass

    with pytest.raises(ConfigError, match="from throttle_asgi"):
        ThrottleMiddleware(asgi_app, limit="1/s")
    with pytest.raises(ConfigError, match="not both: move period into Limiter"):
        ThrottleMiddleware(answering([]), Limiter(limit="1/s"), period=5)
    with pytest.raises(ConfigError, match='keywords like limit="100/minute"'):
        ThrottleMiddleware(answering([]), "1/s")


def test_flask_run_cannot_serve_the_app_inside_without_its_limit(monkeypatch):
    monkeypatch.setenv("FLASK_RUN_FROM_CLI", "true")
    inner = flask.Flask(__name__)
    inner.testing = True
    assert call(ThrottleMiddleware(inner, limit="9/s"), **create_environ())[1][0][0][:3] == "404"
    with pytest.raises(ConfigError, match="nothing is limited"):
        inner.test_client().get("/")


def test_an_environ_with_a_type_keeps_its_headers():
    """wsgiref copies the process's environment variables into each environ."""
    rule = Rule("1/minute", key=header("X-API-Key"))
    app = ThrottleMiddleware(answering([b""]), rules=rule)
    started = [call(app, type="http", HTTP_X_API_KEY="ann")[1] for _ in range(2)]
    assert [each[0][0][:3] for each in started] == ["200", "429"]


def test_a_slot_that_a_generator_takes_is_released():
    slot = Rule("1 at once", name="slot")

    def app(environ, start_response):
        start_response("200 OK", [])
        decision = environ["throttle.decision"]
        return (b"%d" % limited.limiter.hit(slot, within=decision).allowed for _ in "a")

    limited = ThrottleMiddleware(app, limit="9/minute")
    assert [list(call(limited)[0]) for _ in range(2)] == [[b"1"], [b"1"]]
