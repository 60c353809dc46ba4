"""`after_dependencies=True` checks a decorator's limit where slowapi does."""

import asyncio
from functools import wraps
from typing import Annotated

import pytest
from fastapi import APIRouter, BackgroundTasks, Depends, FastAPI, Request, Response, WebSocket
from fastapi.testclient import TestClient
from starlette.testclient import WebSocketDenialResponse

from throttle_core import ConfigError
from throttle_fastapi import Throttle, limit

from ...support.asgi_calls import Caller, statuses


def late(*rates, **options):
    return limit(*rates, after_dependencies=True, **options)


def sign_in(request: Request, user: str):
    request.state.user = user


def from_state(request: Request):
    return request.state.user


@pytest.fixture
def app():
    Throttle(app := FastAPI())
    return app


@pytest.mark.parametrize("key", [from_state, Depends(from_state)])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("has_overrides", [False, True])
def test_a_key_reads_what_a_dependency_set_and_a_422_is_free(app, key, is_async, has_overrides):
    def on_a_thread(page: int, _: Annotated[None, Depends(sign_in)]):
        pass

    async def on_the_loop(page: int, _: Annotated[None, Depends(sign_in)]):
        pass

    router = APIRouter()
    router.get("/")(late("1/hour", key=key)(on_the_loop if is_async else on_a_thread))
    app.include_router(router)
    if has_overrides:
        app.dependency_overrides[print] = print
    queries = ["user=a&page=x", "user=a&page=1", "user=b&page=1", "user=a&page=1", "user=a"]
    assert statuses(app, *(f"/?{query}" for query in queries)) == [422, 200, 200, 429, 422]


def test_the_view_and_its_decorators_get_only_its_own_arguments(app):
    def spy(view):
        @wraps(view)
        async def wrapper(**arguments):
            seen.append(sorted(arguments))
            return await view(**arguments)

        return wrapper

    seen = []

    @app.get("/")
    @spy
    @late("1/hour")
    @spy
    async def home(page: int = 1):
        pass

    assert (statuses(app, "/", "/"), seen) == ([200, 429], [["page"]] * 3)
    operation = app.openapi()["paths"]["/"]["get"]
    assert ([each["name"] for each in operation["parameters"]], [*operation["responses"]]) == (
        ["page"],
        ["200", "422", "429"],
    )


@pytest.mark.parametrize("is_above", [False, True])
def test_a_limit_beside_it_keeps_its_own_order(app, is_above):
    first, second = (late("1/hour"), limit("3/hour"))[:: 1 if is_above else -1]

    @app.get("/")
    @first
    @second
    def home(page: int):
        pass

    assert statuses(app, "/", "/?page=1", "/?page=1", "/") == [422, 200, 429, 429]


def test_it_replaces_per_view_which_counts_what_never_reaches_it():
    Throttle(app := FastAPI(), per_view="1/hour")

    @app.get("/")
    @late("2/hour")
    def home(page: int):
        pass

    assert statuses(app, *["/?page=1"] * 3, "/", "/") == [200, 200, 429, 422, 429]


def test_requests_at_once_are_each_counted_for_their_own_user(app):
    async def slow_sign_in(request: Request):
        request.state.user = request.headers["x-user"]
        await asyncio.sleep(0)

    @app.get("/")
    @late("1/hour", key=from_state)
    async def home(_: Annotated[None, Depends(slow_sign_in)]):
        pass

    async def main():
        callers = [Caller(app, headers=[(b"x-user", name)]) for name in (b"a", b"b", b"a", b"c")]
        return await asyncio.gather(*(caller.run() for caller in callers))

    assert asyncio.run(main()) == [200, 200, 429, 200]


def test_a_direct_call_is_not_limited_even_after_a_request(app):
    ran = []

    @app.get("/")
    @late("1/hour")
    async def home(tasks: BackgroundTasks = None):
        ran.append(tasks and tasks.add_task(home))

    async def main():
        assert await Caller(app).run() == 200
        await home()

    asyncio.run(main())
    assert len(ran) == 3


def test_a_websocket_and_a_plain_route(app):
    @app.websocket("/")
    @late("1/hour")
    async def greet(socket: WebSocket):
        await socket.accept()
        await socket.close()

    app.add_route("/plain", late("1/hour")(lambda request: Response()))
    assert statuses(app, "/plain", "/plain") == [200, 429]
    with TestClient(app).websocket_connect("/"):
        pass
    with pytest.raises(WebSocketDenialResponse), TestClient(app).websocket_connect("/"):
        pass


async def stream():
    yield "hello"


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda app: app.get("/", dependencies=[Depends(late("1/s"))])(sign_in), "write @limit"),
        (lambda app: late("1/s")(stream), "is a generator"),
        (lambda app: limit("1/s", after_dependencies="no"), "True or False"),
        (
            lambda app: app.add_route("/", late("1/s", key=Depends(from_state))(lambda r: None)),
            "Depends cannot work",
        ),
    ],
)
def test_a_mistake_names_its_fix(app, mistake, fix):
    with pytest.raises(ConfigError, match=fix):  # noqa: PT012 (at set-up or the first request)
        mistake(app)
        TestClient(app).get("/")
