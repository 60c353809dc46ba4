"""A limit that FastAPI cannot see still limits, or else is an error."""

import asyncio
from functools import wraps
from typing import Annotated

import pytest
from fastapi import APIRouter, BackgroundTasks, Depends, FastAPI, Request, WebSocket
from fastapi.testclient import TestClient
from starlette.testclient import WebSocketDenialResponse

from throttle_core import ConfigError, param
from throttle_fastapi import Throttle, limit

from ...support.asgi_calls import Caller, statuses


@pytest.fixture
def app(clock):
    Throttle(app := FastAPI(), clock=clock)
    return app


def on_a_thread(id: int):
    return id


async def on_the_loop(id: int):
    return id


def awaiting(view):
    async def wrapper(id: int):
        return await view(id)

    return wrapper


def calling(view):
    def wrapper(id: int):
        return view(id)

    return wrapper


def calling_on_the_loop(view):
    async def wrapper(id: int):
        return view(id)

    return wrapper


def calling_in_asyncios_pool(view):
    async def wrapper(id: int):
        return await asyncio.to_thread(view, id)

    return wrapper


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("hide", "view"),
    [
        (awaiting, on_the_loop),
        (calling, on_a_thread),
        (calling_on_the_loop, on_a_thread),
        (calling_in_asyncios_pool, on_a_thread),
    ],
)
def test_a_limit_below_a_decorator_without_wraps(app, hide, view, is_late):
    router = APIRouter()
    router.get("/{id}")(hide(limit("2/hour", key=param("id"), after_dependencies=is_late)(view)))
    app.include_router(router, prefix="/items")
    paths = [f"/items/{id}" for id in ("7", "07", "7", "8")]
    assert statuses(app, *paths) == [200, 200, 429, 200]


def test_a_hidden_limit_gives_its_slot_back(app):
    app.get("/{id}")(calling_in_asyncios_pool(limit("1 at once")(on_a_thread)))
    assert statuses(app, "/7", "/7") == [200, 200]


def test_a_hidden_limit_on_a_websocket(app):
    hidden = limit("1/hour")(on_the_loop)

    @app.websocket("/")
    async def talk(socket: WebSocket):
        await hidden(7)
        await socket.accept()
        await socket.close()

    with TestClient(app).websocket_connect("/"):
        pass
    with pytest.raises(WebSocketDenialResponse), TestClient(app).websocket_connect("/"):
        pass


def test_a_hidden_limit_with_a_depends_names_its_fix(app):
    app.get("/{id}")(awaiting(limit("1/hour", key=Depends(on_a_thread))(on_the_loop)))
    with pytest.raises(ConfigError, match=r"@limit above any decorator .* functools.wraps"):
        TestClient(app).get("/7")


def test_a_hidden_limit_never_waits_on_the_event_loop(app):
    queued = limit("1/second", burst=1, max_delay="5s")
    app.get("/{id}")(calling_on_the_loop(queued(on_a_thread)))
    assert statuses(app, "/7") == [200]
    with pytest.raises(ConfigError, match="make it `async def`"):
        TestClient(app).get("/7")


@pytest.mark.parametrize("is_in_background", [False, True])
def test_a_helper_that_takes_no_request_is_charged_for_each_call(app, is_in_background):
    sent = []

    @limit("3/hour")
    async def send_sms():
        sent.append("hello")

    @app.get("/")
    async def home(tasks: BackgroundTasks):
        for _ in range(2):
            if is_in_background:
                tasks.add_task(send_sms)
            else:
                await send_sms()

    statuses(app, "/", "/", "/")
    assert len(sent) == 3


@pytest.mark.parametrize("has_overrides", [False, True])
@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize("key", [None, Depends(lambda: "ann")])
def test_a_helper_that_is_also_a_dependency_is_charged_for_each_call(
    app, key, is_late, has_overrides
):
    sent = []

    @limit("7/hour", key=key, after_dependencies=is_late)
    async def send_sms():
        sent.append("hello")

    @app.get("/", dependencies=[Depends(send_sms), Depends(send_sms, use_cache=False)])
    async def home():
        await send_sms()

    if has_overrides:
        app.dependency_overrides[on_a_thread] = on_the_loop
    assert statuses(app, "/", "/", "/", "/") == [200, 200, 429, 429]
    assert len(sent) == 7


@pytest.mark.parametrize("is_late", [False, True])
def test_a_helper_in_an_executor_needs_the_request_or_warns_once(app, caplog, is_late):
    helper = limit("1/hour", after_dependencies=is_late)(lambda request: None)

    @app.get("/{passes}")
    async def home(request: Request, passes: bool):
        await asyncio.get_running_loop().run_in_executor(None, helper, request if passes else None)

    assert statuses(app, "/yes", "/yes") == [200, 429]
    assert "not checked" not in caplog.text
    assert statuses(app, "/no", "/no") == [200, 200]
    assert caplog.text.count("instead of run_in_executor") == 1


def test_an_endpoint_that_a_decorator_moves_to_an_executor_is_limited(app, caplog):
    limited = limit("1/hour")(on_a_thread)

    @wraps(limited)
    async def moved(id):
        return await asyncio.get_running_loop().run_in_executor(None, limited, id)

    app.get("/{id}")(moved)
    assert statuses(app, "/7", "/7") == [200, 429]
    assert "not checked" not in caplog.text


@pytest.mark.parametrize("is_late", [False, True])
def test_an_endpoint_may_call_another_whose_limit_has_a_depends(app, caplog, is_late):
    @app.get("/one")
    @limit("1/hour", key=Depends(lambda: "ann"), after_dependencies=is_late)
    async def one():
        return 1

    @app.get("/other")
    async def other():
        return await one()

    assert statuses(app, "/other", "/other", "/one", "/one") == [200, 200, 200, 429]
    assert caplog.text.count("one was called by other code than FastAPI's") == 1


def test_a_call_outside_any_request_is_free(app):
    limited, has_ended, tasks = limit("1/hour")(on_the_loop), asyncio.Event(), []

    async def outlive_the_request():
        await has_ended.wait()
        return [await limited(7), await limited(8)]

    @app.get("/")
    async def home():
        tasks.append(asyncio.create_task(outlive_the_request()))

    async def main():
        assert await Caller(app).run() == 200
        has_ended.set()
        return [*await tasks[0], await limited(9)]

    assert asyncio.run(main()) == [7, 8, 9]


FREE_PLAN = limit("1/hour")


def made_anew():
    return limit("1/hour")


async def looked_up():
    return FREE_PLAN


def yielded():
    yield FREE_PLAN


def wrapped():
    return Depends(FREE_PLAN)


def nested(_: Annotated[object, Depends(looked_up)]):
    pass


@pytest.mark.parametrize("dependency", [made_anew, looked_up, yielded, wrapped, nested])
@pytest.mark.parametrize("way", ["route", "parameter", "override"])
def test_a_dependency_that_returns_a_limit_names_its_fix(app, dependency, way):
    ran = []
    if way == "parameter":
        app.get("/")(lambda _=Depends(dependency): ran.append(1))  # noqa: B008
    elif way == "route":
        app.get("/", dependencies=[Depends(dependency)])(lambda: ran.append(1))
    else:
        app.get("/", dependencies=[Depends(on_a_thread)])(lambda: ran.append(1))
        app.dependency_overrides[on_a_thread] = dependency
    with pytest.raises(ConfigError, match=r"returns a limit.*limit\(Depends\(rates\)\)"):
        TestClient(app).get("/")
    assert not ran


def test_rates_that_turn_out_to_be_a_limit_are_an_error(app):
    app.get("/", dependencies=[Depends(limit(Depends(looked_up)))])(lambda: None)
    with pytest.raises(ConfigError):
        TestClient(app).get("/")
