"""The site finds the route that FastAPI's router will choose, and at no great cost."""

import asyncio
import re
import sys

import pytest
from fastapi import APIRouter, Depends, FastAPI, Request, WebSocket, routing
from fastapi.routing import APIRoute
from fastapi.testclient import TestClient
from hypothesis import given
from hypothesis import strategies as st
from starlette.routing import Match, Mount, Route

from throttle_core import ConfigError
from throttle_fastapi import Throttle, _internals, exempt, limit
from throttle_starlette._routing import RouteTable, build_node

from ...support.asgi_calls import Caller, statuses

KEEPS_INCLUDED_ROUTERS = hasattr(routing, "iter_route_contexts")


def for_version(version, base):
    class Versioned(base):
        def matches(self, scope):
            if dict(scope["headers"]).get(b"x-version") != version:
                return Match.NONE, {}
            return super().matches(scope)

    return Versioned


def by_route_class(version):
    return APIRouter(route_class=for_version(version, APIRoute))


def by_router_class(version):
    return for_version(version, APIRouter)()


@pytest.mark.parametrize("depth", [0, 1, 2])
@pytest.mark.parametrize("make", [by_route_class, *[by_router_class] * KEEPS_INCLUDED_ROUTERS])
def test_a_custom_match_decides_which_version_is_exempt(make, depth):
    app, old, new = FastAPI(), make(b"1"), make(b"2")
    old.get("/items/{id}")(exempt(lambda id: "old"))
    new.get("/items/{id}")(lambda id: "new")
    routers = [old, new]
    for _ in range(depth):
        parent = APIRouter()
        for each in routers:
            parent.include_router(each)
        routers = [parent]
    for each in routers:
        app.include_router(each, prefix="/api")
    Throttle(app, per_view="1/hour")
    paths = ["/api/items/7"] * 2
    assert statuses(app, *paths, headers={"X-Version": "1"}) == [200, 200]
    assert statuses(app, *paths, headers={"X-Version": "2"}) == [200, 429]
    assert statuses(app, *paths) == [404, 404]


@pytest.mark.parametrize("is_included", [False, True])
def test_a_custom_match_may_take_paths_that_its_regex_does_not(is_included):
    class AnyCase(APIRoute):
        def matches(self, scope):
            return super().matches({**scope, "path": scope["path"].lower()})

    app, router = FastAPI(), APIRouter(route_class=AnyCase)
    router.get("/login")(lambda: "hello")
    if is_included:
        app.include_router(router)
    else:
        app.router.routes += router.routes
    app.get("/{page}")(exempt(lambda page: page))
    Throttle(app, per_view="1/hour")
    assert statuses(app, "/LOGIN", "/Login", "/about", "/about") == [200, 429, 200, 200]


@pytest.mark.parametrize(
    ("change", "path"),
    [
        (lambda pattern: re.compile(pattern, re.IGNORECASE), "/API/Login/"),
        (lambda pattern: re.compile(pattern.replace("login/", "login/?")), "/api/login"),
        (lambda pattern: re.compile(pattern.replace("\\Z", "$")), "/api/login/%0A"),
    ],
)
def test_a_route_is_found_by_the_regex_that_the_app_gave_it(change, path):
    app = FastAPI()
    app.get("/api/login/")(lambda: "login")
    app.routes[-1].path_regex = change(app.routes[-1].path_regex.pattern)
    app.get("/{page:path}")(exempt(lambda page: page))
    Throttle(app, per_view="1/hour")
    assert statuses(app, path, path) == [200, 429]


SEGMENTS = st.sampled_from(["a", "b", "", "a.b", "{x}", "a{y}", "{z:path}"])
PATHS = st.lists(SEGMENTS, min_size=1, max_size=3, unique=True).map(lambda s: "/" + "/".join(s))


@given(st.lists(st.tuples(PATHS, st.booleans()), max_size=6), PATHS)
def test_the_index_finds_the_route_that_a_scan_finds(declared, path):
    routes = [Mount(each, print) if is_mount else Route(each, print) for each, is_mount in declared]
    scope = {"type": "http", "method": "GET", "path": re.sub("{.*?}", "b", path)}
    first = next((route for route in routes if route.matches(scope)[0] is Match.FULL), None)
    found, _ = RouteTable([*map(build_node, routes)]).search(scope)
    assert (found and found.native) is first


def test_routes_that_are_added_late_to_an_included_router_or_a_mounted_app():
    app, outer, inner, mounted = FastAPI(), APIRouter(), APIRouter(), FastAPI()
    outer.include_router(inner, prefix="/in")
    app.include_router(outer, prefix="/api")
    app.mount("/sub", mounted)
    Throttle(app, limit="2/hour")
    assert statuses(app, "/none") == [404]
    # Before it kept included routers, FastAPI copied their routes, and served no later ones.
    late = [(mounted, "/sub/health"), *[(inner, "/api/in/health")] * KEEPS_INCLUDED_ROUTERS]
    for router, path in late:
        router.get("/health")(exempt(lambda: "ok"))
        assert statuses(app, *[path] * 3) == [200] * 3
    assert statuses(app, "/none", "/none") == [404, 429]


def test_a_route_that_replaces_an_exempt_one_is_limited():
    app = FastAPI()
    app.get("/")(exempt(lambda: "free"))
    Throttle(app, limit="1/hour")
    assert statuses(app, "/", "/") == [200, 200]
    app.router.routes[-1] = APIRoute("/", lambda: "limited")
    assert statuses(app, "/", "/") == [200, 429]


def test_a_websocket_in_an_included_router():
    async def greet(socket: WebSocket):
        await socket.accept()
        await socket.close()

    app, router = FastAPI(), APIRouter()
    router.websocket("/talk")(exempt(greet))
    app.include_router(router, prefix="/api")
    Throttle(app, limit="1/hour")
    for _ in range(2):
        with TestClient(app).websocket_connect("/api/talk"):
            pass
    assert statuses(app, "/none", "/none") == [404, 429]


def count_calls(app, path):
    """The calls of Python and C functions that one request makes, after a first one."""
    calls = []

    async def serve():
        assert await Caller(app, path).run() == 200
        caller = Caller(app, path)
        sys.setprofile(lambda frame, event, _: event.endswith("call") and calls.append(1))
        try:
            await caller.run()
        finally:
            sys.setprofile(None)

    asyncio.run(serve())
    return len(calls)


@pytest.mark.parametrize("routers", [0, 10])
@pytest.mark.parametrize("options", [{"limit": "9/hour"}, {"per_view": "9/hour"}])
def test_more_routes_do_not_make_a_request_cost_more_than_they_do_without_throttle(
    routers, options
):
    def build(count, **options):
        async def endpoint():
            pass

        async def health():
            pass

        app, included = FastAPI(), [APIRouter() for _ in range(routers)]
        for number in range(count):
            router = included[number * routers // count] if routers else app
            router.get(f"/{number}/items")(endpoint)
        for router in included:
            app.include_router(router)
        app.get("/health")(exempt(health))
        if options:
            Throttle(app, **options)
        return count_calls(app, f"/{count - 1}/items")

    bare, limited = build(200) - build(10), build(200, **options) - build(10, **options)
    assert limited - bare < 20 < bare  # So 190 more routes cost throttle no call each.


def test_the_private_parts_of_fastapi_are_where_we_expect_them():
    """If this fails with a new FastAPI, mend `_internals.py`."""

    def user(id: int, page: int = 1):
        return id

    async def item(request: Request, who: int = Depends(user)):
        return who

    app, router = FastAPI(openapi_url=None), APIRouter()
    router.get("/{id}")(item)
    app.include_router(router, prefix="/items")
    [entry] = [served] = app.routes
    assert (_internals.get_included(entry) is router) == KEEPS_INCLUDED_ROUTERS
    if KEEPS_INCLUDED_ROUTERS:
        [(_, served)] = _internals.list_included_routes(entry)
        scope = {"type": "http", "method": "GET", "path": "/items/7"}
        *found, added = _internals.match_included(entry, scope)
        assert (found, added["path_params"]) == ([router.routes[0], served], {"id": "7"})
        assert _internals.match_included(entry, {**scope, "method": "PUT"}) is None
    else:
        assert isinstance(entry, APIRoute), "FastAPI has moved its included routers"
    first, last = _internals.walk_dependants(_internals.get_root_dependant(served))
    assert (served.path, first.call, first.name, last.call) == ("/items/{id}", user, "who", item)
    assert ("page", 1) in _internals.list_declared_values(first)
    [(name, convert)] = _internals.list_path_converters(first)
    assert (name, convert("007"), convert("x")) == ("id", 7, "x")
    assert _internals.analyse_again(last).dependencies[0].call is user
    assert [_internals.evaluate_annotation(each, user) for each in ("int", "Gap")] == [int, "Gap"]
    assert _internals.with_call(first, print).call is print


def test_a_mount_in_fastapi_may_have_a_limit():
    app, inner = FastAPI(), FastAPI()
    inner.get("/")(lambda: "hello")
    app.router.routes.append(limit("1/hour")(Mount("/sub", inner)))
    Throttle(app)
    assert statuses(app, "/sub/", "/sub/") == [200, 429]


def test_two_apps_each_check_a_route_that_they_share():
    apps, router = [FastAPI(), FastAPI()], APIRouter()
    router.get("/")(limit("1/hour")(lambda: "hello"))
    for app in apps:
        app.router.routes += router.routes
        Throttle(app)
    assert [statuses(app, "/", "/") for app in apps] == [[200, 429]] * 2


@pytest.mark.parametrize("options", [{"key": Depends(lambda: "a")}, {"after_dependencies": True}])
def test_a_mounts_limit_cannot_use_dependencies(options):
    with pytest.raises(ConfigError, match="a mount has no dependencies"):
        limit("1/hour", **options)(Mount("/sub", FastAPI()))
