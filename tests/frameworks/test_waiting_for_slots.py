"""A request waits for a slot in each framework, wherever its limit stands."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import django
import fastapi
import pytest
import trio
from django.http import HttpResponse
from starlette.responses import Response

import throttle_django
import throttle_fastapi
from throttle_core import Rule, everyone
from throttle_core.serving import Waiter

from ..support.asgi_calls import Caller
from ..support.lines import count_waiters, wait_for_waiters
from ..support.loops import until
from ..support.queued_apps import SLOTS, ask, count_most_at_once, queued_server
from ..support.redis_servers import RedisServer
from .apps import Django, DjangoUnderAsgi, FastAPI, Flask
from .django.sites import Connection
from .starlette_app import Starlette

WAYS = ["site", "view", "charge"]
BUSY = Rule("1 at once", name="busy", key=everyone, max_delay="1m")
# Django leaves a request's body to the collector when its handler is cancelled.
pytestmark = pytest.mark.filterwarnings("ignore:Unclosed file <tempfile.Spooled")


@pytest.fixture
def no_polling(monkeypatch):
    """Only a release or a hang-up can end a wait."""
    monkeypatch.setattr(Waiter, "POLL", 3600)


def build(make_app, way, rule=BUSY):
    app = make_app(rules=[rule] * (way == "site"))
    run = (lambda call: call.charge(rule) and 200) if way == "charge" else (lambda call: 200)
    app.add("/", *[app.limit(rule)] * (way == "view"), run=run)
    return app, app.limiter.hit(rule, "*")


def is_free(app):
    return bool(app.limiter.peek(BUSY, "*")) and not count_waiters(app.limiter)


@pytest.mark.usefixtures("no_polling")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("key", [everyone, lambda request: "*"])
def test_a_release_lets_the_waiter_in(make_app, way, key):
    app, held = build(make_app, way, BUSY.replace(key=key))
    with ThreadPoolExecutor(1) as threads:
        reply = threads.submit(app.get)
        wait_for_waiters(app.limiter, 1)
        app.limiter.release(held)
        assert (reply.result(20).status, is_free(app)) == (200, True)


@pytest.mark.parametrize("way", WAYS)
def test_a_wait_that_runs_out_is_an_ordinary_refusal(make_app, way):
    app, held = build(make_app, way, BUSY.replace(max_delay=0.01))
    reply = app.get()
    assert (reply.status, reply.retry_after, reply.figures) == (429, 1, (1, 0, 1))
    assert (app.limiter.release(held), is_free(app)) == (True, True)


@pytest.mark.usefixtures("no_polling")
@pytest.mark.parametrize(
    ("kind", "way", "most"),
    [
        (Flask, "view", 1),
        (Django, "view", 1),
        (DjangoUnderAsgi, "view", 10),
        (FastAPI, "view", 10),
        (Starlette, "site", 10),
        (Starlette, "view", 1),  # The wait of a `def` endpoint takes one of AnyIO's threads.
        (FastAPI, "charge", 1),
    ],
)
def test_fewer_may_wait_where_each_holds_a_thread(open_app, kind, way, most):
    app, held = build(lambda **options: open_app(kind, **options), way)
    with ThreadPoolExecutor(most) as threads:
        replies = [threads.submit(app.get) for _ in range(most)]
        wait_for_waiters(app.limiter, most)
        assert app.get().status == 429
        app.limiter.release(held)
        assert [each.result(20).status for each in replies] == [200] * most
    assert is_free(app)


@pytest.mark.usefixtures("no_polling")
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", [FastAPI, Starlette, DjangoUnderAsgi])
@pytest.mark.parametrize("key", [everyone, lambda request: "*"])
def test_a_client_that_hangs_up_leaves_the_queue(open_app, kind, way, key):
    if kind is DjangoUnderAsgi and django.VERSION < (5, 0):
        pytest.skip("Django 4.2 does not watch its client")

    async def main():
        handler = (connection := Connection(app)).start()
        connection.scope["query_string"] = b""
        await until(lambda: count_waiters(app.limiter))
        connection.hang_up()
        await until(lambda: handler.done() and not count_waiters(app.limiter))
        return connection.statuses

    app, held = build(lambda **options: open_app(kind, **options), way, BUSY.replace(key=key))
    assert asyncio.run(main()) == ([] if kind is DjangoUnderAsgi else [499])
    assert (len(app.reached), app.caught) == (way == "charge", [])
    assert (app.limiter.release(held), is_free(app)) == (True, True)


@pytest.mark.usefixtures("no_polling")
def test_an_async_django_view_under_wsgi_is_woken_too(open_app):
    app = open_app(Django)

    @app.route("/")
    @app.limit(BUSY)
    async def view(request):
        return HttpResponse()

    held = app.limiter.hit(BUSY, "*")
    with ThreadPoolExecutor(1) as threads:
        reply = threads.submit(app.get)
        wait_for_waiters(app.limiter, 1)
        assert app.get().status == 429
        app.limiter.release(held)
        assert reply.result(20).status == 200


@pytest.mark.parametrize("kind", [Starlette, DjangoUnderAsgi])
def test_a_sync_wait_never_blocks_the_loop(open_app, kind):
    app = open_app(kind)
    helper = app.limit(BUSY)(lambda request: None)

    @app.route("/")
    async def view(request):
        throttle_django.charge(request, BUSY) if kind is DjangoUnderAsgi else helper(request)
        return Response()

    app.limiter.hit(BUSY, "*")
    assert "hold up every request" in app.mistake()
    assert not count_waiters(app.limiter)


def test_on_trio_a_waiter_polls(monkeypatch):
    monkeypatch.setattr(Waiter, "POLL", 0.001)
    limiter = throttle_fastapi.Throttle(app := fastapi.FastAPI(), rules=BUSY).limiter
    held, statuses = limiter.hit(BUSY, "*"), []

    async def send():
        statuses.append(await Caller(app).run())

    async def main():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(send)
            while not count_waiters(limiter):  # noqa: ASYNC110
                await trio.sleep(0.001)
            limiter.release(held)

    trio.run(main)
    assert statuses == [404]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("app", "server"),
    [
        ("wsgi", "threads"),
        ("flask", "gevent"),
        ("django_wsgi", "threads"),
        ("asgi", "uvicorn"),
        ("fastapi", "uvicorn"),
        ("django_asgi", "uvicorn"),
    ],
)
def test_the_workers_of_a_real_server_share_the_slots_and_refuse_no_burst(app, server):
    async def send_burst():
        return await asyncio.gather(*(ask(port) for _ in range(2 * SLOTS)))

    with RedisServer() as redis, queued_server(app, server, redis) as port:
        replies = asyncio.run(send_burst())
    assert [each.status for each in replies] == [200] * 2 * SLOTS
    assert count_most_at_once(replies) <= SLOTS
