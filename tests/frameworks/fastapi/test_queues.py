"""A view does not start for a client that has hung up while its request was queued."""

import asyncio

import pytest
from fastapi import Depends, FastAPI, Request, Response

from throttle_core import Rule
from throttle_fastapi import Throttle, charge, limit

from ...support.asgi_calls import Caller

PACED = Rule("1/second", name="paced", burst=1, max_delay="5s")
WAYS = ["site", "decorator", "dependency", "charge", "plain route", "middleware"]


def build(way, clock, ran, has_middleware):
    async def view(request: Request):
        if way == "charge":
            await charge(request, PACED)
        ran.append(1)
        return Response(await request.body())

    async def middleware(request, call_next):
        if way == "middleware":
            await charge(request, PACED)
        return await call_next(request)

    app = FastAPI()
    if way == "plain route":
        app.add_route("/", limit(PACED)(view), methods=["GET", "POST"])
    else:
        app.add_api_route(
            "/",
            limit(PACED)(view) if way == "decorator" else view,
            methods=["GET", "POST"],
            dependencies=[Depends(limit(PACED))] * (way == "dependency"),
        )
    if has_middleware or way == "middleware":
        app.middleware("http")(middleware)
    return app, Throttle(app, rules=[PACED] * (way == "site"), clock=clock)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("has_middleware", [False, True])
@pytest.mark.parametrize("body", [b"", b"hello"])
def test_those_who_hang_up_lose_their_turn(fake_time_loop, clock, way, has_middleware, body):
    async def main():
        callers = [Caller(app, chunks=[body]) for _ in range(5)]
        replies = asyncio.gather(*(caller.run() for caller in callers))
        await asyncio.sleep(0.5)
        for caller in callers[1:4]:
            caller.hang_up()
        assert await replies == [200, 499, 499, 499, 200]
        assert asyncio.all_tasks() == {asyncio.current_task()}

    ran, start = [], clock()
    app, _ = build(way, clock, ran, has_middleware)
    fake_time_loop.run(main())
    assert (len(ran), clock() - start) == (2, pytest.approx(4, abs=0.01))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("has_middleware", [False, True])
def test_a_body_that_arrives_during_and_after_the_wait_is_whole(
    fake_time_loop, clock, way, has_middleware
):
    async def main():
        await Caller(app).run()
        caller = Caller(app, chunks=[b"a", b"b"], is_complete=False)
        reply = asyncio.ensure_future(caller.run())
        for chunk in b"c", b"d", b"e":  # The second comes just as the wait ends.
            await asyncio.sleep(0.5)
            caller.upload(chunk, more_body=chunk != b"e")
        assert (await reply, caller.body) == (200, b"abcde")

    app, _ = build(way, clock, [], has_middleware)
    fake_time_loop.run(main())


def test_a_client_that_hangs_up_frees_its_slot_at_once(fake_time_loop, clock):
    async def main():
        await Caller(app).run()
        reply = asyncio.ensure_future((caller := Caller(app)).run())
        await asyncio.sleep(0.2)
        assert not await limiter.apeek(one, "203.0.113.9")
        caller.hang_up()
        assert (await reply, clock() - start) == (499, pytest.approx(0.2, abs=0.01))
        assert await limiter.apeek(one, "203.0.113.9")

    app, one, start = FastAPI(), Rule("1 at once", name="one"), clock()
    limiter = Throttle(app, rules=[one, PACED], clock=clock).limiter
    fake_time_loop.run(main())


def test_the_view_still_learns_of_a_later_hang_up(fake_time_loop, clock):
    async def main():
        await Caller(app, "/none").run()
        reply = asyncio.ensure_future((caller := Caller(app)).run())
        await asyncio.sleep(2.5)
        caller.hang_up()
        assert (await reply, caller.body) == (200, b"[false,false,true]")

    app = FastAPI()
    Throttle(app, rules=PACED, clock=clock)

    @app.get("/")
    async def poll(request: Request):
        return [await asyncio.sleep(1, await request.is_disconnected()) for _ in range(3)]

    fake_time_loop.run(main())
