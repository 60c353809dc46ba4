"""A request is freed as soon as it would be without throttle, with no help from the collector."""

import asyncio
import gc
import weakref
from contextlib import suppress

import pytest
from fastapi import Depends, FastAPI, Request, Response

from throttle_core import Rule
from throttle_fastapi import Throttle, charge, get_decision, limit

from ...support.asgi_calls import Caller

OPTIONS = {
    "plain": {},
    "by key": {"key": lambda request: request.params.get("id") or request.headers.get("x-user")},
    "judged": {"count_if": lambda status: status < 600},
    "queued": {"burst": 1, "max_delay": "1h"},
}


class Body(bytes):
    """It stands for a large body, and the test can see when it is freed."""

    alive = 0

    def __init__(self, _):
        Body.alive += 1

    def __del__(self):
        Body.alive -= 1


@pytest.fixture(autouse=True)
def no_collector():
    gc.collect(1)
    gc.disable()
    yield
    gc.enable()


def count_kept(app, loop, path="/7"):
    """Send three requests, and return their statuses and how many of their bodies are alive."""

    async def send():
        caller = Caller(app, path, chunks=[b"{}"])
        caller.scope["state"] = {"in the scope": Body(b"")}
        with suppress(ZeroDivisionError):
            await caller.run()
        await asyncio.sleep(0.01)
        return caller.sent[0]["status"]

    before = Body.alive
    return [loop.run(send()) for _ in range(3)], Body.alive - before


def build(view, decorator=lambda view: view, **route):
    app = FastAPI()
    app.post("/{id}", **route)(decorator(view))
    return app


async def keep_the_body(request: Request):
    request.kept = Body(await request.body())
    return Response()


@pytest.mark.parametrize("way", ["site", "per_view", "decorator", "late", "dependency", "charge"])
@pytest.mark.parametrize("options", [*OPTIONS, "slots"])
def test_allowed_and_refused_requests_are_freed(fake_time_loop, clock, way, options):
    async def view(request: Request):
        response = await keep_the_body(request)
        if way == "charge":
            await charge(request, rule)
        get_decision(request).quotas  # noqa: B018
        return response

    rates = "2/hour; 1 at once" if options == "slots" else "2/hour"
    name = None if way == "per_view" else "a"
    rule = Rule(rates, name=name, **OPTIONS.get(options, {}))
    decorators = {"decorator": limit(rule), "late": limit(rule, after_dependencies=True)}
    app = build(
        view,
        decorators.get(way, lambda view: view),
        dependencies=[Depends(limit(rule))] * (way == "dependency"),
    )
    of_site = {"site": {"rules": rule}, "per_view": {"per_view": rule}}.get(way, {})
    Throttle(app, clock=clock, **of_site)
    last = 200 if options == "queued" else 429
    assert count_kept(app, fake_time_loop) == ([200, 200, last], 0)


@pytest.mark.parametrize("path", ["/7", "/no/route"])
def test_a_request_that_fails_is_kept_no_longer_than_without_throttle(fake_time_loop, clock, path):
    async def view(request: Request):
        await keep_the_body(request)
        raise ZeroDivisionError

    Throttle(app := build(view, limit("9/hour; 1 at once")), limit="9/hour", clock=clock)
    assert count_kept(app, fake_time_loop, path) == count_kept(build(view), fake_time_loop, path)


@pytest.mark.parametrize("way", ["decorator", "dependency"])
def test_a_limit_that_is_built_in_each_request_is_forgotten(fake_time_loop, clock, way):
    async def view(request: Request):
        each = limit("2/hour", name="built")
        built.update([each, each.view_limit])
        await (each(keep_the_body)(request) if way == "decorator" else each(connection=request))

    built = weakref.WeakSet()
    Throttle(app := build(view), clock=clock)
    assert count_kept(app, fake_time_loop)[0] == [200, 200, 429]
    for _ in range(10):
        count_kept(app, fake_time_loop)
    gc.collect()
    assert len(built) <= 1  # The limiter remembers the latest rule of each name.
