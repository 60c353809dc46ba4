"""Slots and waiting: the same in each framework, and then each one's own ways to end a request."""

import asyncio
import gc
import io
import threading
import time
import warnings
from contextlib import suppress

import anyio
import fastapi
import flask
import pytest
from django.http import FileResponse, HttpResponse, StreamingHttpResponse
from django.test import AsyncClient, Client, RequestFactory
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient

import throttle_django
import throttle_fastapi
import throttle_flask
from throttle_core import Rule, everyone

from ..support.loops import until
from ..support.sites import CLIENT
from ..support.timers import FakeTimers
from .apps import Django, DjangoUnderAsgi, FastAPI, Flask

ONE = Rule("1 at once", name="one", key=everyone)
WAYS = ["site", "view", "charge"]
# Django leaves a request's body to the collector when its handler fails or is cancelled.
pytestmark = pytest.mark.filterwarnings("ignore:Unclosed file <tempfile.Spooled")


@pytest.fixture(autouse=True, scope="module")
def collected():
    yield
    with warnings.catch_warnings(action="ignore", category=ResourceWarning):
        gc.collect()


@pytest.fixture
def timers(clock, monkeypatch):
    return FakeTimers(clock, monkeypatch)


def is_held(app):
    return not app.limiter.peek(ONE, "*")


def fail(call):
    raise ValueError


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize(
    ("ending", "status"),
    [(lambda call: 200, 200), (fail, 500), (lambda call: call.charge("later", cost=2), 429)],
)
def test_a_slot_is_held_while_the_view_runs(make_app, way, ending, status):
    def run(call):
        if way == "charge":
            call.charge(ONE)
        held.append(is_held(app))
        return ending(call)

    later = Rule("1/minute", name="later", when=lambda request: False)
    held, app = [], make_app(rules=[later, *[ONE] * (way == "site")])
    app.add("/export", *[app.limit(ONE)] * (way == "view"), run=run)
    assert (app.statuses(3, "/export"), held, is_held(app)) == ([status] * 3, [True] * 3, False)


def test_a_full_view_refuses_and_a_request_with_no_view_keeps_no_slot(make_app):
    app = make_app(limit="1 at once")
    app.add("/export", app.limit("1 at once", name="export", lease="5m"))
    assert [app.get(path).status for path in ("/export", "/nowhere", "/export")] == [200, 404, 200]
    assert app.statuses(2, "/export", headers={"X-Early": "1"}) == [418, 418]
    assert app.limiter.hit("export", CLIENT).lease == 300
    assert (app.get("/export").retry_after, app.get("/nowhere").status) == (1, 404)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("key", [None, lambda request: "asks the app"])
def test_a_queued_request_waits_and_blocks_no_loop(make_app, monkeypatch, way, key):
    async def asleep(seconds, really=asyncio.sleep):
        waits.extend([("async", seconds)] if seconds else [])
        await really(0)

    paced = Rule("2/second", name="paced", burst=1, max_delay=1, key=key)
    waits, app = [], make_app(rules=[paced] * (way == "site"))
    run = (lambda call: call.charge(paced) and 200) if way == "charge" else (lambda call: 200)
    app.add("/", *[app.limit(paced)] * (way == "view"), run=run)
    monkeypatch.setattr(time, "sleep", lambda seconds: waits.append(("sync", seconds)))
    monkeypatch.setattr(asyncio, "sleep", asleep)
    monkeypatch.setattr(anyio, "sleep", asleep)
    assert app.statuses(4) == [200, 200, 200, 429]
    # A sync Django view has a thread of its own.
    on_the_loop = app.is_asgi and (type(app) is not DjangoUnderAsgi or way == "site")
    kind = "async" if on_the_loop else "sync"
    assert waits == [(kind, 0.5), (kind, 1)]


def test_an_async_django_view_waits_on_the_loop(open_app, fake_time_loop, clock):
    app, start = open_app(DjangoUnderAsgi), clock()

    @app.route("/")
    @app.limit("1/minute", max_delay="5m", key=lambda request: "asks the app")
    async def view(request):
        return HttpResponse()

    for _ in range(2):
        fake_time_loop.run(Exchange(app).to_its_end())
    assert clock() - start == pytest.approx(60, abs=0.01)


def call_wsgi(app):
    environ = {"REQUEST_METHOD": "GET", "PATH_INFO": "/", "REMOTE_ADDR": CLIENT}
    server = {"SERVER_NAME": "testserver", "SERVER_PORT": "80", "wsgi.url_scheme": "http"}
    files = {"wsgi.input": io.BytesIO(), "wsgi.file_wrapper": lambda file, *_: file}
    return app.served(environ | server | files, lambda *_: None)


@pytest.mark.parametrize("kind", [Flask, Django])
@pytest.mark.parametrize("way", [*WAYS, "charge in the stream"])
@pytest.mark.parametrize("chunks_read", [0, 2, 9])
def test_a_wsgi_stream_keeps_its_slot_until_it_is_closed(open_app, timers, kind, way, chunks_read):
    def view(*request):
        def chunks():
            if way == "charge in the stream":
                app.package.charge(*request, ONE)
            for _ in range(4):
                timers.advance(400)
                yield b"chunk"

        if way == "charge":
            app.package.charge(*request, ONE)
        if kind is Flask:
            return flask.Response(flask.stream_with_context(chunks()))
        return StreamingHttpResponse(chunks())

    app = open_app(kind, rules=[ONE] * (way == "site"))
    app.route("/")(app.limit(ONE)(view) if way == "view" else view)
    body = call_wsgi(app)
    assert all(is_held(app) for _ in zip(range(chunks_read), body, strict=False))
    assert is_held(app) == (chunks_read == 2 or (not chunks_read and "stream" not in way))
    body.close()
    assert not is_held(app)


@pytest.mark.parametrize("kind", [Flask, Django])
@pytest.mark.parametrize("way", [*WAYS, "none"])
@pytest.mark.parametrize("is_async", [False, True])
def test_wsgi_renews_while_the_view_runs(open_app, timers, kind, way, is_async):
    def view(*request):
        if way == "charge":
            app.package.charge(*request, ONE)
        app.package.get_decision(*request)
        timers.advance(600)
        held.append(is_held(app))
        return "hello" if kind is Flask else HttpResponse()

    async def async_view(*request):
        return view(*request)

    held, app = [], open_app(kind, rules=[ONE] * (way == "site"))
    served = async_view if is_async else view
    app.route("/")(app.limit(ONE)(served) if way == "view" else served)
    assert (app.get().status, held, is_held(app)) == (200, [way != "none"], False)
    assert (timers.pending, timers.started > 0) == ({}, way != "none")


def charges_first(get_response):
    return lambda request: throttle_django.charge(request, ONE) and get_response(request)


def test_django_renews_a_slot_that_outer_middleware_took(open_app, timers):
    app = open_app(Django)
    app.settings["MIDDLEWARE"] = [f"{__name__}.charges_first", "throttle_django.ThrottleMiddleware"]
    app.add("/", run=lambda call: timers.advance(600) or (200 if is_held(app) else 500))
    assert (app.get().status, is_held(app)) == (200, False)


@pytest.mark.parametrize("kind", [Flask, Django])
@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_wsgi_response_that_is_never_closed_loses_its_slot(open_app, timers, kind, is_streamed):
    app = open_app(kind, rules=ONE)
    stream = flask.Response if kind is Flask else StreamingHttpResponse
    whole = flask.Response if kind is Flask else HttpResponse
    app.route("/")(lambda *request: stream(iter([b"a"])) if is_streamed else whole(b"a"))
    body = call_wsgi(app)
    assert is_held(app)
    timers.advance(121)
    assert (is_held(app), timers.pending) == (False, {})
    body.close()


def test_a_slot_is_not_renewed_where_no_response_will_end_it(open_app, timers):
    of_flask, of_django = open_app(Flask), open_app(Django)
    with of_flask.served.test_request_context():
        throttle_flask.charge(ONE)
    assert not is_held(of_django)
    throttle_django.charge(RequestFactory().get("/"), ONE)
    assert (is_held(of_flask), is_held(of_django), timers.started) == (True, True, 0)


@pytest.mark.parametrize("kind", [Flask, Django])
@pytest.mark.parametrize("holds", [True, False])
def test_a_file_keeps_the_servers_wrapper_unless_it_holds_a_slot(open_app, kind, holds):
    file, app = io.BytesIO(b"data"), open_app(kind, rules=[ONE] * holds)
    send = FileResponse if kind is Django else lambda file: flask.send_file(file, "text/plain")
    app.route("/")(lambda *request: send(file))
    body = call_wsgi(app)
    assert (body is file, is_held(app)) == (not holds, holds)
    body.close()
    assert (file.closed, is_held(app)) == (True, False)


def test_the_frameworks_own_test_clients_leave_no_slot_held(open_app):
    of_flask, of_django = open_app(Flask, rules=ONE), open_app(Django, rules=ONE)
    for app in of_flask, of_django:
        app.add("/")
        app.served  # noqa: B018
    kept = [client.get("/") for client in [of_flask.native.test_client(), Client()] * 2]
    kept += [asyncio.run(AsyncClient().get("/")) for _ in range(2)]
    assert [each.status_code for each in kept] == [200] * 6


def test_flasks_error_pages_and_small_files_leave_no_slot_held():
    throttle_flask.Throttle(app := flask.Flask("shop"), rules=ONE)
    app.add_url_rule("/file", view_func=lambda: flask.send_file(io.BytesIO(b"abc"), "text/plain"))
    kept = [app.test_client().get(path) for path in ["/nowhere", "/file"] * 2]
    assert [each.status_code for each in kept] == [404, 200] * 2


def test_a_sync_charge_in_an_async_django_view_draws_a_warning(open_app, caplog):
    async def view(request):
        throttle_django.charge(request, ONE)
        return HttpResponse()

    (app := open_app(DjangoUnderAsgi)).route("/")(view)
    assert (app.statuses(2), caplog.text.count("await acharge()")) == ([200, 200], 1)


def test_flask_in_debug_gives_back_after_an_exception():
    app = flask.Flask("shop")
    app.testing, throttle = True, throttle_flask.Throttle(app, rules=ONE)
    app.add_url_rule("/", view_func=lambda: fail(None))
    with pytest.raises(ValueError):  # noqa: PT011
        app.test_client().get("/")
    assert not is_held(throttle)


def swaps_the_response(get_response):
    return lambda request: HttpResponse(status=304 if get_response(request) else 500)


@pytest.mark.parametrize("kind", [Django, DjangoUnderAsgi])
def test_django_gives_back_though_outer_middleware_swaps_the_response(open_app, kind):
    app = open_app(kind, rules=ONE)
    ours = "throttle_django.ThrottleMiddleware"
    app.settings["MIDDLEWARE"] = [f"{__name__}.swaps_the_response", ours]
    app.add("/")
    assert app.statuses(2) == [304, 304]


class Exchange:
    """One request to an ASGI app, from a client that may hang up."""

    def __init__(self, app):
        self.app, self.incoming = app, asyncio.Queue()
        self.incoming.put_nowait({"type": "http.request"})

    async def to_its_end(self):
        scope = {"type": "http", "method": "GET", "path": "/", "query_string": b""}
        scope |= {"headers": [(b"host", b"testserver")], "client": (CLIENT, 1)}
        await self.app.served(scope, self.incoming.get, self.send)

    async def send(self, message):
        pass


def add_async_view(app, way, is_streamed, work):
    async def chunks():
        await work()
        yield b"chunk"

    async def view(request: fastapi.Request):
        if way == "charge":
            await (throttle_fastapi.charge if is_fastapi else throttle_django.acharge)(request, ONE)
        if is_streamed:
            return (StreamingResponse if is_fastapi else StreamingHttpResponse)(chunks())
        await work()
        return fastapi.Response() if is_fastapi else HttpResponse()

    is_fastapi = type(app) is FastAPI
    app.route("/")(app.limit(ONE)(view) if way == "view" else view)


@pytest.mark.parametrize("kind", [FastAPI, DjangoUnderAsgi])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("is_streamed", [True, False])
@pytest.mark.parametrize("ending", ["returns", "raises", "is cancelled", "hangs up"])
def test_asgi_renews_while_the_view_runs(open_app, fake_time_loop, kind, way, is_streamed, ending):
    async def work():
        await asyncio.sleep(600)
        held.append(is_held(app))
        if ending == "raises":
            raise ValueError
        if ending == "is cancelled":
            tasks[0].cancel()
        if ending == "hangs up":
            exchange.incoming.put_nowait({"type": "http.disconnect"})
        await asyncio.sleep(600)

    async def main():
        tasks.append(asyncio.create_task(exchange.to_its_end()))
        with suppress(Exception, asyncio.CancelledError):
            await tasks[0]

    held, tasks, app = [], [], open_app(kind, rules=[ONE] * (way == "site"))
    add_async_view(app, way, is_streamed, work)
    exchange = Exchange(app)
    fake_time_loop.run(main())
    assert (held, is_held(app)) == ([True], False)


@pytest.mark.parametrize("kind", [FastAPI, DjangoUnderAsgi])
@pytest.mark.parametrize("way", ["site", "view"])
@pytest.mark.parametrize("ending", ["is cancelled", "hangs up"])
def test_a_sync_view_keeps_its_slot_after_its_client_has_gone(open_app, kind, way, ending):
    def run(call):
        running.set()
        may_end.wait(0.6)  # Django 4.2 blocks its loop until the view ends.
        held.append(is_held(app))

    async def main():
        request = asyncio.create_task((exchange := Exchange(app)).to_its_end())
        assert await asyncio.to_thread(running.wait, 30)
        if ending == "is cancelled":
            request.cancel()
        exchange.incoming.put_nowait({"type": "http.disconnect"})
        await asyncio.wait([request], timeout=0.3)
        may_end.set()
        await until(lambda: held and not is_held(app))

    running, may_end, held = threading.Event(), threading.Event(), []
    app = open_app(kind, rules=[ONE] * (way == "site"))
    app.add("/", *[app.limit(ONE)] * (way == "view"), run=run)
    if kind is FastAPI:  # With no middleware of its own, which would shield the thread.
        app.throttle = throttle_fastapi.Throttle(app.native, **app.options)
        app.served = app.native
    asyncio.run(main())
    assert held == [True]


def test_a_websocket_holds_its_slot_until_it_closes():
    app = fastapi.FastAPI()
    throttle = throttle_fastapi.Throttle(app)

    @app.websocket("/", dependencies=[fastapi.Depends(throttle_fastapi.limit(ONE))])
    async def echo(socket: fastapi.WebSocket):
        await socket.accept()
        async for text in socket.iter_text():
            await socket.send_text(text)

    with TestClient(app).websocket_connect("/") as socket:
        socket.send_text("hello")
        assert (socket.receive_text(), is_held(throttle)) == ("hello", True)
    assert not is_held(throttle)
