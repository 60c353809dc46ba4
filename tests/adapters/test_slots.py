"""The moment at which each adapter gives a slot back, and how it keeps one until then."""

import asyncio
import threading
import time
from contextlib import suppress
from wsgiref.util import FileWrapper

import pytest

import throttle_asgi
import throttle_wsgi
from throttle_core import Rule

from ..support.loops import until
from ..support.sites import CLIENT
from ..support.stores import FlakyStore
from ..support.timers import FakeTimers

JOINED = Rule("1 at once", name="joined")


@pytest.fixture
def timers(clock, monkeypatch):
    return FakeTimers(clock, monkeypatch)


def is_held(site, rule="default", key=CLIENT):
    return not site.limiter.peek(rule, key)


def serve(site):
    return site({"REQUEST_METHOD": "GET", "REMOTE_ADDR": CLIENT}, lambda *_: None)


def wsgi_site(body, clock, starts_at_once=True, **options):
    def app(environ, start_response):
        start_response("200 OK", [])
        return body(environ["throttle.decision"])

    def lazy_app(environ, start_response):
        yield from app(environ, start_response)

    options = options or {"limit": "1 at once"}
    return throttle_wsgi.ThrottleMiddleware(
        app if starts_at_once else lazy_app, clock=clock, **options
    )


@pytest.mark.parametrize("starts_at_once", [True, False])
@pytest.mark.parametrize("chunks_read", [0, 1, 2])
def test_wsgi_holds_until_the_body_is_closed(clock, starts_at_once, chunks_read):
    site = wsgi_site(lambda _: [b"a", b"b"], clock, starts_at_once)
    body = serve(site)
    assert len([*zip(range(chunks_read), body, strict=False)]) == chunks_read
    assert is_held(site)
    body.close()
    assert not is_held(site)


def test_wsgi_holds_while_a_closed_body_tidies_up(clock):
    def body(_):
        try:
            yield b"a"
        finally:
            seen.append(is_held(site))
            raise OSError

    seen, site = [], wsgi_site(body, clock)
    sent = serve(site)
    next(iter(sent))
    with pytest.raises(OSError):  # noqa: PT011
        sent.close()
    assert (seen, is_held(site)) == ([True], False)


@pytest.mark.parametrize("starts_at_once", [True, False])
@pytest.mark.parametrize("error", [ValueError, SystemExit])
def test_wsgi_gives_back_after_an_exception(clock, starts_at_once, error):
    def body(_):
        raise error

    site = wsgi_site(body, clock, starts_at_once)
    with pytest.raises(error):
        list(serve(site))
    assert not is_held(site)


def test_wsgi_renews_by_time_and_not_for_each_chunk(clock, timers):
    def body(_):
        yield from [b"quick"] * 100
        for _ in range(5):
            timers.advance(100)
            yield b"slow"

    store = FlakyStore()
    site = wsgi_site(body, clock, limit="1 at once", store=store)
    assert len([chunk for chunk in serve(site) if is_held(site)]) == 105
    assert (store.calls - 105, is_held(site)) == (1 + 25 + 1, False)


def test_wsgi_keeps_a_slot_while_it_waits(clock, timers, monkeypatch):
    monkeypatch.setattr(time, "sleep", timers.advance)
    rule = Rule("1 at once; 1/minute", name="default", max_delay="5m", lease=20)
    site, start = wsgi_site(lambda _: [], clock, rules=rule), clock()
    serve(site).close()
    serve(site)
    assert (clock() - start, site.limiter.peek(rule, CLIENT).quotas[1].remaining) == (60, 0)


@pytest.mark.parametrize("starts_at_once", [True, False])
def test_wsgi_renews_while_the_app_runs_and_no_longer(clock, timers, starts_at_once):
    def body(decision):
        timers.advance(15)
        site.limiter.hit(JOINED.replace(lease=3), "ann", within=decision)
        timers.advance(600)
        return [b"%d%d" % (is_held(site), is_held(site, JOINED, "ann"))]

    site = wsgi_site(body, clock, starts_at_once)
    assert (list(serve(site)), is_held(site), timers.pending) == ([b"11"], False, {})


@pytest.mark.parametrize("chunks_read", [0, 1])
def test_wsgi_waits_for_a_slow_client_but_not_for_a_body_that_is_left(clock, timers, chunks_read):
    site = wsgi_site(lambda _: [b"a"] * 9, clock)
    chunks = iter(serve(site))
    for _ in range(5 * chunks_read):
        timers.advance(59)
        assert (next(chunks), is_held(site)) == (b"a", True)
    timers.advance(121)
    assert (is_held(site), timers.pending) == (False, {})


def test_wsgi_starts_no_timer_without_a_slot(clock, timers):
    assert list(serve(wsgi_site(lambda _: [b"a"], clock, False, limit="9/hour"))) == [b"a"]
    assert timers.started == 0


def test_wsgi_serves_though_no_thread_can_start(clock, monkeypatch):
    def start(timer):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Timer, "start", start)
    site = wsgi_site(lambda _: [b"a"], clock)
    assert (list(serve(site)), is_held(site)) == ([b"a"], False)


def test_wsgi_wraps_a_file_only_if_it_holds_a_slot(clock):
    def body(decision):
        if joins:
            site.limiter.hit(JOINED, "ann", within=decision)
        return file

    file, joins, site = FileWrapper(None), False, wsgi_site(body, clock, limit="9/minute")
    assert serve(site) is file
    joins = True
    sent = serve(site)
    assert is_held(site, JOINED, "ann")
    sent.close()
    assert not is_held(site, JOINED, "ann")


def asgi_call(site, kind="http"):
    async def nothing(*_):
        pass

    return site({"type": kind, "path": "/", "client": (CLIENT, 1)}, nothing, nothing)


@pytest.mark.parametrize("kind", ["http", "websocket"])
@pytest.mark.parametrize("ending", ["returns", "raises", "is cancelled", "is cancelled again"])
def test_asgi_holds_while_the_app_runs(store_url, clock, kind, ending, tmp_path):
    async def app(scope, receive, send):
        await site.limiter.ahit(JOINED, "ann", within=scope["throttle.decision"])
        running.set()
        await may_end.wait()
        if ending == "raises":
            raise ValueError

    async def held():
        asked = [("default", CLIENT), (JOINED, "ann")]
        return [not await site.limiter.apeek(*each) for each in asked]

    async def are_free():
        return not any(await held())

    async def main():
        request = asyncio.create_task(asgi_call(site, kind))
        await until(running.is_set)
        assert await held() == [True, True]
        request.cancel() if "cancelled" in ending else may_end.set()
        for _ in range(9 * ("again" in ending)):
            await asyncio.sleep(0)
            request.cancel()
        with suppress(ValueError, asyncio.CancelledError):
            await request
        if "again" in ending:
            await until(are_free)
        assert await are_free()
        await site.limiter.aclose()

    running, may_end = asyncio.Event(), asyncio.Event()
    options = {"store": store_url, "clock": clock, "namespace": tmp_path.name}
    site = throttle_asgi.ThrottleMiddleware(app, limit="1 at once", **options)
    asyncio.run(main())


@pytest.mark.parametrize("taken_by", ["the site", "a task", "a thread"])
def test_asgi_renews_while_the_app_runs_and_no_longer(fake_time_loop, clock, taken_by):
    async def app(scope, receive, send):
        def join():
            site.limiter.hit(JOINED, "ann", within=scope["throttle.decision"])

        if taken_by != "the site":
            join() if taken_by == "a task" else await asyncio.to_thread(join)
        for _ in range(10):
            await asyncio.sleep(59)
            assert is_held(site, *asked)

    async def main():
        await asgi_call(site)
        calls = store.calls
        await asyncio.sleep(600)
        assert (store.calls, len(asyncio.all_tasks())) == (calls, 1)

    is_sites, store = taken_by == "the site", FlakyStore()
    asked, limit = (("default", CLIENT), "1 at once") if is_sites else ((JOINED, "ann"), "9/day")
    site = throttle_asgi.ThrottleMiddleware(app, limit=limit, clock=clock, store=store)
    fake_time_loop.run(main())
    assert not is_held(site, *asked)


def test_asgi_needs_no_asyncio_loop(clock):
    async def app(scope, receive, send):
        assert is_held(site)

    site = throttle_asgi.ThrottleMiddleware(app, limit="1 at once", clock=clock)
    with pytest.raises(StopIteration):
        asgi_call(site).send(None)
    assert not is_held(site)


def test_an_inner_middleware_leaves_the_outer_ones_slot_alone(clock):
    async def asgi_between(*arguments):
        await throttle_asgi.ThrottleMiddleware(nothing, limiter)(*arguments)
        held.append(not limiter.peek("default", CLIENT))

    async def nothing(scope, receive, send):
        pass

    def wsgi_between(*arguments):
        body = list(inner(*arguments))
        held.append(not limiter.peek("default", CLIENT))
        return body

    inner = wsgi_site(lambda _: [b"a"], clock)
    held, limiter = [], inner.limiter
    serve(throttle_wsgi.ThrottleMiddleware(wsgi_between, limiter)).close()
    asyncio.run(asgi_call(throttle_asgi.ThrottleMiddleware(asgi_between, limiter)))
    assert (held, is_held(inner)) == ([True, True], False)
