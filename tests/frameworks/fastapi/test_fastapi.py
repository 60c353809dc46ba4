"""What is FastAPI's own: dependencies, routers, mounts, WebSockets and OpenAPI."""

from __future__ import annotations

import asyncio
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, Header, Request, Response, WebSocket
from fastapi.middleware.cors import CORSMiddleware
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.openapi.utils import get_openapi
from fastapi.responses import StreamingResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel
from starlette.endpoints import HTTPEndpoint
from starlette.testclient import TestClient, WebSocketDenialResponse
from starlette.websockets import WebSocketDisconnect

from throttle_core import ConfigError, Decision, Limiter, MemoryStore, Rule, param
from throttle_fastapi import Refused, Throttle, charge, exempt, get_decision, get_limiter, limit


@pytest.fixture
def app():
    return FastAPI()


def statuses(app, *requests, **details):
    """Each is a path, or a method and a path."""
    client = TestClient(app)
    pairs = [["GET", *request.split()][-2:] for request in requests]
    return [client.request(method, path, **details).status_code for method, path in pairs]


def add(target, path, *decorators, **options):
    async def endpoint():
        return "hello"

    endpoint.__qualname__ = path.strip("/")
    for decorator in reversed(decorators):
        endpoint = decorator(endpoint)
    target.get(path, **options)(endpoint)


def user_id(x_user: Annotated[str, Header()] = "") -> str:
    return x_user


class Item(BaseModel):
    name: str


def test_key_cost_and_rates_may_be_dependencies_which_can_be_overridden(app):
    calls = []

    async def rates(user: str = Depends(user_id)):
        calls.append(user)
        return "10/hour" if user == "pro" else "4/hour"

    def size(n: int = 1):
        return n

    metered = limit(Depends(rates), key=Depends(user_id), cost=Depends(size))
    Throttle(app)

    @app.get("/")
    def home(decision: Decision = Depends(metered), again=Depends(rates)):  # noqa: B008
        return decision.remaining

    client = TestClient(app)
    users = ["pro", "ann", "", "pro"]
    assert [client.get("/?n=3", headers={"X-User": u}).json() for u in users] == [7, 1, 1, 4]
    assert calls == users
    app.dependency_overrides[user_id] = lambda: "ann"
    assert statuses(app, "/", "/") == [200, 429]
    app.dependency_overrides[metered] = lambda: Limiter().hit(Rule("1/s", name="free"), 1)
    assert statuses(app, "/") == [200]


def test_a_decorator_runs_before_the_endpoints_dependencies_and_keeps_its_parameters(app):
    ran = []
    Throttle(app)

    @app.post("/items/{id}")
    @limit("9/hour")
    @limit("2/hour", key=Depends(user_id))
    def make(id: int, item: Item, _=Depends(lambda: ran.append(1))) -> Item:  # noqa: B008
        return Item(name=f"{item.name}{id}")

    client = TestClient(app)
    replies = [client.post("/items/1", json=body) for body in ({"name": "a"}, {}, {})]
    assert [reply.status_code for reply in replies] == [200, 422, 429]
    assert (replies[0].json(), ran) == ({"name": "a1"}, [1, 1])
    operation = app.openapi()["paths"]["/items/{id}"]["post"]
    assert sorted(each["name"] for each in operation["parameters"]) == ["id", "x-user"]
    assert make(2, Item(name="b")).name == "b2"


def test_a_param_is_read_as_the_endpoint_converts_it(app):
    Throttle(app)

    @app.get("/items/{id}", dependencies=[Depends(limit("1/hour", key=param("id")))])
    async def item(id: int):
        return id

    spellings = ["7", "007", "+7", "7.0", "8", "x", "x"]
    assert statuses(app, *(f"/items/{id}" for id in spellings)) == [200, *[429] * 3, 200, 422, 429]


def test_a_routers_or_apps_limit_counts_each_route_apart_unless_it_is_named():
    app = FastAPI(dependencies=[Depends(limit("9/hour"))])
    api, inner = APIRouter(dependencies=[Depends(limit("1/hour"))]), APIRouter()
    shared = APIRouter()
    for router, path in (api, "/a"), (inner, "/b"), (shared, "/c"), (shared, "/d"):
        add(router, path)
    for path in "/e", "/f":
        api.get(path)(lambda: "one name")
    api.include_router(inner, prefix="/in")
    app.include_router(api, prefix="/api")
    app.include_router(shared, dependencies=[Depends(limit("1/hour", name="shared"))])
    throttle = Throttle(app, per_view="1/day")
    assert statuses(app, *["/api/a", "/api/in/b", "/api/e", "/api/f"] * 2) == [200] * 4 + [429] * 4
    assert statuses(app, "/c", "/d") == [200, 429]
    assert throttle.limiter.peek(f"{__name__}.a", "testclient").remaining == 7


def test_the_route_that_serves_a_request_decides_whether_it_is_exempt(app, tmp_path):
    (tmp_path / "a.css").write_text("")
    router, sub = APIRouter(), FastAPI()
    add(app, "/pages/secret")
    add(router, "/pages/{name}", exempt)
    add(sub, "/health", exempt)
    app.include_router(router)
    app.mount("/sub", GZipMiddleware(sub))
    app.mount("/static", exempt(StaticFiles(directory=tmp_path)))
    Throttle(app, limit="1/hour")
    assert statuses(app, *["/pages/about", "/sub/health", "/static/a.css"] * 2) == [200] * 6
    counted = ["/pages/secret", "/pages/secret", "POST /pages/about", "/sub/none"]
    assert statuses(app, *counted) == [200, 429, 429, 429]


def test_a_mounted_app_is_limited_through_its_own_middleware_and_the_sites_handler(app):
    sub = FastAPI()
    sub.add_middleware(CORSMiddleware, allow_origins=["*"])
    add(sub, "/view", limit("1/hour"))
    add(sub, "/site")
    app.mount("/v1", sub)
    app.add_exception_handler(Refused, lambda request, error: Response("Slow down", 429))
    Throttle(app, rules=Rule("1/hour", path="/v1/site"))
    for path in "/v1/view", "/v1/site":
        reply = [TestClient(app).get(path, headers={"Origin": "a"}) for _ in range(2)][-1]
        assert (reply.text, reply.headers["Access-Control-Allow-Origin"]) == ("Slow down", "*")
        assert "429" in sub.openapi()["paths"][path[3:]]["get"]["responses"]


@pytest.mark.parametrize("shares_the_limiter", [True, False])
def test_a_mounted_app_may_have_a_throttle_of_its_own(app, shares_the_limiter):
    add(sub := FastAPI(), "/a", limit("9/hour"))
    app.mount("/sub", sub)
    limiter = Throttle(app, limit="2/hour").limiter
    Throttle(sub, limiter if shares_the_limiter else Limiter(limit="5/hour"))
    replies = [TestClient(app).get("/sub/a") for _ in range(3)]
    figures = [(reply.status_code, reply.headers["RateLimit-Remaining"]) for reply in replies]
    assert figures == [(200, "1"), (200, "0"), (429, "0")]


@pytest.mark.filterwarnings("ignore:The `root_path` parameter is deprecated")
def test_paths_are_relative_to_the_root_path():
    add(app := FastAPI(root_path="/api"), "/login")
    Throttle(app, rules=Rule("1/hour", path="/login"))
    assert statuses(app, "/api/login", "/login") == [200, 429]


def test_a_route_that_is_added_late_is_limited(app):
    Throttle(app, per_view="1/hour")
    assert statuses(app, "/late") == [404]
    add(app, "/late")
    assert statuses(app, "/late", "/late") == [200, 429]


def test_starlettes_own_routes_and_classes(app):
    @limit("3/hour")
    class Items(HTTPEndpoint):
        @limit("1/hour")
        def post(self, request):
            return Response()

        async def get(self, request):
            return Response()

    class Greeter:
        @limit("1/hour")
        async def greet(self, name: str):
            return name

    app.add_route("/items", Items)
    app.add_route("/plain", limit("1/hour")(lambda request: Response()))
    app.get("/greet")(Greeter().greet)
    Throttle(app)
    assert statuses(app, "POST /items", "POST /items", "/items", "/items") == [200, 429, 200, 429]
    assert statuses(app, *["/plain", "/greet?name=a"] * 2) == [200, 200, 429, 429]


def test_a_stream_has_headers_and_settles_at_its_end(app):
    Throttle(app)

    @app.get("/")
    @limit("100/hour", name="tokens", cost=40)
    async def stream(request: Request):
        async def chunks():
            yield "hello"
            await get_limiter(request).asettle(get_decision(request), 5, rule="tokens")

        return StreamingResponse(chunks())

    replies = [TestClient(app).get("/") for _ in range(2)]
    assert [reply.headers["RateLimit-Remaining"] for reply in replies] == ["60", "55"]


@pytest.fixture
def chat(app):
    app.add_exception_handler(429, lambda connection, error: Response("Slow down", 429))
    Throttle(app)

    @app.websocket("/", dependencies=[Depends(limit("1/hour"))])
    async def talk(socket: WebSocket):
        await socket.accept()
        async for text in socket.iter_text():
            await charge(socket, Rule("2/hour", name="messages"))
            await socket.send_text(text)

    return app


def test_a_handshake_gets_a_real_429_and_an_open_socket_is_closed_with_1008(chat):
    with TestClient(chat).websocket_connect("/") as socket:
        assert (b"ratelimit-remaining", b"0") in socket.extra_headers
        for text in "abc":
            socket.send_text(text)
        assert [socket.receive_text(), socket.receive_text()] == ["a", "b"]
        with pytest.raises(WebSocketDisconnect) as closed:
            socket.receive_text()
    assert closed.value.code == 1008
    with pytest.raises(WebSocketDenialResponse) as denied, TestClient(chat).websocket_connect("/"):
        pass
    assert (denied.value.text, "Retry-After" in denied.value.headers) == ("Slow down", True)


def test_a_server_that_cannot_send_that_429_closes_the_handshake(chat):
    async def plain_server(scope, receive, send):
        await chat({**scope, "extensions": {}}, receive, send)

    with TestClient(plain_server).websocket_connect("/"):
        pass
    with (
        pytest.raises(WebSocketDisconnect) as closed,
        TestClient(plain_server).websocket_connect("/"),
    ):
        pass
    assert closed.value.code == 1008


@pytest.mark.parametrize("has_its_own_schema", [False, True])
def test_only_limited_operations_show_a_429(app, has_its_own_schema):
    router = APIRouter()
    add(router, "/own", limit("1/hour"))
    add(router, "/worded", limit("1/hour"), responses={429: {"description": "Mine"}})
    add(router, "/trial", limit("1/hour", dry_run=True))
    add(router, "/posts", limit("1/hour", methods="POST"))
    add(router, "/ruled/{id}")
    add(router, "/ruled/free/of", exempt)
    Throttle(app, rules=Rule("1/hour", path="/api/ruled/*"))
    app.include_router(router, prefix="/api")
    if has_its_own_schema:
        app.openapi = lambda: get_openapi(title="Mine", version="1", routes=app.routes)
    paths = TestClient(app).get("/openapi.json").json()["paths"]
    found = {path: each["get"]["responses"].get("429") for path, each in paths.items()}
    assert {path: response["description"] for path, response in found.items() if response} == {
        "/api/own": "Too Many Requests",
        "/api/worded": "Mine",
        "/api/ruled/{id}": "Too Many Requests",
    }


def test_no_blocking_call_is_made(app):
    class AsyncOnly(MemoryStore):
        def apply(self, batch):
            raise AssertionError

        async def aapply(self, batch):
            await asyncio.sleep(0)
            return MemoryStore.apply(self, batch)

    Throttle(app, limit="9/hour", store=AsyncOnly())
    app.get("/")(limit("1/hour", count_if=lambda status: status == 429)(lambda: "hello"))
    assert statuses(app, "/", "/", "/none") == [200, 200, 404]


def test_middleware_may_charge(app):
    @app.middleware("http")
    async def metered(request, call_next):
        await charge(request, Rule("1/hour", name="all"))
        return await call_next(request)

    Throttle(app)
    assert statuses(app, "/", "/") == [404, 429]


def above_the_route(app):
    add(FastAPI(), "/a", limit("1/hour"), app.get("/"))


def test_a_limit_between_two_routes_logs_one_warning(app, caplog):
    @app.get("/a")
    @limit("1/hour")
    @app.get("/")
    def home():
        pass

    Throttle(app)
    assert statuses(app, "/a", "/a", "/") == [200, 429, 200]
    assert caplog.text.count("served at / without its limit") == 1


def never_awaited_in_a_stream(app):
    async def chunks(request):
        yield "hello"
        charge(request, Rule("1/hour", name="a"))

    app.add_route("/", lambda request: StreamingResponse(chunks(request)))


def with_no_depends(app):
    app.get("/")(lambda decision=limit("1/hour"): "hello")  # noqa: B008


def never_awaited(app):
    @app.get("/")
    def home(request: Request):
        charge(request, Rule("1/hour", name="a"))


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (above_the_route, "put @limit below the route"),
        (with_no_depends, r"write Depends\(limit"),
        (never_awaited, "add `await`"),
        (never_awaited_in_a_stream, "add `await`"),
        (lambda app: limit("1/hour")(StaticFiles()), "for what is mounted"),
        (lambda app: limit("1/hour")(APIRouter()), r"dependencies=\[Depends"),
        (lambda app: exempt(APIRouter()), "each endpoint"),
        (lambda app: limit("1/hour")(Item), "no endpoint class"),
        (lambda app: app.add_middleware(Throttle), "is no middleware"),
        (Throttle, "has a Throttle already"),
    ],
)
def test_a_mistake_names_its_fix(app, mistake, fix):
    Throttle(app)
    with pytest.raises(ConfigError, match=fix):  # noqa: PT012 (at set-up or the first request)
        mistake(app)
        statuses(app, "/")


def test_set_up_in_the_lifespan_is_too_late():
    @asynccontextmanager
    async def lifespan(app):
        Throttle(app, limit="1/hour")
        yield

    with (
        pytest.raises(ConfigError, match="not in its lifespan"),
        TestClient(FastAPI(lifespan=lifespan)),
    ):
        pass


def quota(
    decision: Annotated[Decision, Depends(limit("2/hour", key=Depends(user_id), when=lambda r: 1))],
):
    pass


def test_a_limit_in_an_annotation_that_is_text_keeps_its_counter_under_overrides(app):
    add(app, "/", dependencies=[Depends(quota)])
    Throttle(app)
    app.dependency_overrides[print] = print
    assert statuses(app, "/", "/", "/") == [200, 200, 429]


def test_an_overridden_limit_never_has_its_endpoint_run_and_then_refused(app):
    add(app, "/", dependencies=[Depends(own := limit("9/hour"))])
    Throttle(app, per_view="1/hour")
    app.dependency_overrides[own] = lambda: None
    assert statuses(app, "/", "/") == [200, 200]


def test_a_refusal_in_a_task_group_is_a_refusal(app):
    @app.get("/")
    async def home(request: Request):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(charge(request, Rule("1/hour", name="a")))

    Throttle(app)
    assert statuses(app, "/", "/") == [200, 429]


def test_the_sites_callbacks_see_the_routes_params(app):
    @app.get("/items/{id}")
    def item(id: int):
        pass

    Throttle(app, limit="1/hour", key=lambda request: request.params.get("id"))
    assert statuses(app, "/items/7", "/items/8", "/items/07") == [200, 200, 429]


def test_static_files_are_outside_per_view_but_not_the_sites_limit(app, tmp_path):
    (tmp_path / "a.css").write_text("")
    app.mount("/static", StaticFiles(directory=tmp_path))
    app.mount("/zipped", GZipMiddleware(StaticFiles(directory=tmp_path)))
    app.mount("/other", Response())
    Throttle(app, limit="6/hour", per_view="1/hour")
    assert statuses(app, *["/static/a.css", "/zipped/a.css", "/other/"] * 2) == [200] * 5 + [429]
    assert statuses(app, "/static/a.css") == [200]
    assert statuses(app, "/static/a.css") == [429]


@pytest.mark.parametrize("way", ["dependency", "decorator", "after the dependencies"])
def test_each_customers_day_starts_at_their_own_anchor(clock, way):
    def user(name: str):
        return name

    def subscribed(name: str = Depends(user)):
        return datetime.fromtimestamp(clock(), UTC) - timedelta(hours=len(name))

    is_late = way == "after the dependencies"
    daily = limit(
        "1/day", key=Depends(user), anchor=Depends(subscribed), after_dependencies=is_late
    )
    Throttle(app := FastAPI(), clock=clock)
    if way == "dependency":
        app.get("/", dependencies=[Depends(daily)])(lambda: "hello")
    else:
        app.get("/")(daily(lambda: "hello"))
    replies = [TestClient(app).get(f"/?name={name}") for name in ("al", "ann", "al")]
    seen = [(reply.status_code, int(reply.headers["RateLimit-Reset"]) / 3600) for reply in replies]
    assert seen == [(200, 22), (200, 21), (429, 22)]
