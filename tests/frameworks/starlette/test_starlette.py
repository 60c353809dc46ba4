"""What is Starlette's own: endpoint classes, WebSockets, mounts and authentication."""

import subprocess
import sys
from contextlib import asynccontextmanager

import fastapi
import pytest
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationBackend, SimpleUser, requires
from starlette.endpoints import HTTPEndpoint, WebSocketEndpoint
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.middleware.gzip import GZipMiddleware
from starlette.responses import Response
from starlette.routing import Host, Mount, Route, Router, WebSocketRoute
from starlette.staticfiles import StaticFiles
from starlette.testclient import TestClient, WebSocketDenialResponse
from starlette.websockets import WebSocketDisconnect

import throttle_fastapi
from throttle_core import ConfigError, Rule, param
from throttle_starlette import Refused, Throttle, charge, exempt, limit, peek

from ...support.asgi_calls import statuses


class ByQuery(AuthenticationBackend):
    async def authenticate(self, connection):
        if name := connection.query_params.get("user"):
            return AuthCredentials(["authenticated"]), SimpleUser(name)


SIGN_IN = [Middleware(AuthenticationMiddleware, backend=ByQuery())]


def by_user(request):
    return request.user.display_name


async def hello(request):
    return Response("hello")


def serve(*routes, middleware=None, **options):
    app = Starlette(routes=routes, middleware=middleware)
    app.state.limiter = Throttle(app, **options).limiter
    return app


def test_the_package_works_without_importing_fastapi():
    program = """
import sys, throttle_starlette.base
from starlette.applications import Starlette
throttle_starlette.Throttle(Starlette())
assert not [name for name in sys.modules if "fastapi" in name]
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("view", [hello, lambda request: Response()], ids=["async", "sync"])
def test_a_limit_below_requires_counts_by_user(view):
    limited = requires("authenticated")(limit("1/hour", key=by_user)(view))
    app = serve(Route("/", limited), middleware=SIGN_IN)
    assert statuses(app, "/?user=a", "/?user=b", "/?user=a", "/") == [200, 200, 429, 403]


def test_a_classes_limit_covers_all_its_methods_and_a_method_may_have_its_own():
    @limit("4/hour")
    class Items(HTTPEndpoint):
        @limit("1/hour")
        def post(self, request):
            return Response()

        async def get(self, request):
            return Response()

    app = serve(Route("/", Items), per_view="1/hour")
    assert statuses(app, "POST /", "POST /", "/", "HEAD /", "/") == [200, 429, 200, 200, 429]


def test_one_method_of_a_class_may_be_exempt():
    class Items(HTTPEndpoint):
        @exempt
        async def get(self, request):
            return Response()

        async def post(self, request):
            return Response()

    app = serve(Route("/", Items), limit="1/hour")
    assert statuses(app, "POST /", "/", "HEAD /", "POST /") == [200, 200, 200, 429]


def test_a_param_is_read_as_the_routes_convertor_gives_it():
    app = serve(Route("/{id:int}", limit("1/hour", key=param("id"))(hello)))
    assert statuses(app, "/7", "/007", "/8") == [200, 429, 200]


async def greet(socket):
    await socket.accept()
    await socket.close()


def build_socket_endpoint(kind):
    class Greeter(WebSocketEndpoint):
        async def on_connect(self, socket):
            await socket.accept()

    if kind == "on_connect":
        Greeter.on_connect = limit("2/hour")(Greeter.on_connect)
        return Greeter
    return limit("2/hour")(greet if kind == "function" else Greeter)


@pytest.mark.parametrize("kind", ["function", "class", "on_connect"])
def test_a_handshake_gets_a_real_429_and_its_limit_replaces_per_view(kind):
    client = TestClient(serve(WebSocketRoute("/", build_socket_endpoint(kind)), per_view="1/hour"))
    for remaining in b"1", b"0":
        with client.websocket_connect("/") as socket:
            assert (b"ratelimit-remaining", remaining) in socket.extra_headers
    with pytest.raises(WebSocketDenialResponse) as denied, client.websocket_connect("/"):
        pass
    assert (denied.value.status_code, "Retry-After" in denied.value.headers) == (429, True)


def test_a_limit_on_on_receive_counts_messages_and_closes_with_1008():
    class Echo(WebSocketEndpoint):
        encoding = "text"

        @limit("2/hour")
        async def on_receive(self, socket, text):
            await socket.send_text(text)

    with TestClient(serve(WebSocketRoute("/", Echo))).websocket_connect("/") as socket:
        for text in "abc":
            socket.send_text(text)
        assert [socket.receive_text(), socket.receive_text()] == ["a", "b"]
        with pytest.raises(WebSocketDisconnect) as closed:
            socket.receive_text()
    assert closed.value.code == 1008


def test_a_long_message_is_cut_to_fit_a_close_frame():
    class Echo(WebSocketEndpoint):
        @limit("1/hour", message="é" * 100)
        async def on_receive(self, socket, text):
            pass

    with TestClient(serve(WebSocketRoute("/", Echo))).websocket_connect("/") as socket:
        for text in "ab":
            socket.send_text(text)
        assert socket.receive()["reason"] == "é" * 61


@pytest.mark.parametrize("debug", [False, True])
def test_a_headers_function_that_raises_gives_the_apps_500_and_keeps_no_slot(debug):
    app = serve(Route("/", hello), limit="9/hour; 1 at once", headers=lambda quotas: 1 / 0)
    app.debug = debug
    app.add_exception_handler(500, lambda request, error: Response("oops", 500))
    client = TestClient(app, raise_server_exceptions=False)
    for reply in client.get("/"), client.get("/"):
        assert (reply.status_code, "ZeroDivisionError" in reply.text) == (500, debug)
        assert debug or reply.text == "oops"
    assert app.state.limiter.peek("default", "testclient")


@pytest.mark.parametrize(("name", "expected"), [(None, [200, 200, 429]), ("api", [200, 429, 429])])
@pytest.mark.parametrize("inner", [Router, Starlette])
def test_a_mounts_limit_counts_each_route_apart_unless_it_is_named(name, expected, inner):
    routes = [Route("/a", hello), Mount("/in", routes=[Route("/b", hello)])]
    mount = limit("1/hour", name=name)(Mount("/api", inner(routes=routes)))
    app = serve(mount, Route("/free", hello))
    assert statuses(app, "/api/a", "/api/in/b", "/api/a", "/free", "/free") == [*expected, 200, 200]


def test_the_limits_of_nested_mounts_add_up_and_replace_per_view():
    inner = limit("2/hour")(Mount("/in", routes=[Route("/a", hello)]))
    app = serve(limit("3/hour")(Host("testserver", Router([inner]))), per_view="1/hour")
    assert statuses(app, *["/in/a"] * 3) == [200, 200, 429]
    names = "mount:GET,HEAD /in/a", "mount:GET,HEAD /in/a#2"
    assert [app.state.limiter.peek(name, "testclient").limit for name in names] == [3, 2]


@pytest.mark.parametrize("is_the_sites", [False, True])
def test_a_key_sees_what_a_mounts_own_middleware_has_set(is_the_sites):
    mount = Mount("/api", routes=[Route("/a", hello)], middleware=SIGN_IN)
    if is_the_sites:
        app = serve(mount, limit="1/hour", key=by_user)
    else:
        app = serve(limit("1/hour", key=by_user)(mount))
    assert statuses(app, *(f"/api/a?user={name}" for name in "aba")) == [200, 200, 429]


def test_static_files_are_outside_per_view(tmp_path):
    (tmp_path / "a.css").write_text("")
    app = Starlette(routes=[Mount("/v1", routes=[Mount("/s", StaticFiles(directory=tmp_path))])])
    app.add_route("/", hello)
    Throttle(app, per_view="1/hour")
    assert statuses(app, *["/v1/s/a.css", "/"] * 2) == [200, 200, 200, 429]


def test_static_files_may_be_limited_and_a_mount_or_route_may_be_exempt(tmp_path):
    (tmp_path / "a.css").write_text("")
    app = serve(
        exempt(limit("2/hour")(Mount("/static", StaticFiles(directory=tmp_path)))),
        exempt(Mount("/health", routes=[Route("/live", hello)])),
        exempt(Route("/ping", hello)),
        Route("/", hello),
        limit="1/hour",
    )
    assert statuses(app, *["/health/live", "/ping", "/static/a.css"] * 2) == [200] * 6
    assert statuses(app, "/static/a.css", "/", "/") == [429, 200, 429]


def test_the_route_is_found_though_other_code_has_wrapped_the_router():
    routes = [Route("/api/a", exempt(lambda request: Response())), Route("/a", hello)]
    app = serve(Mount("/api", routes=routes), limit="1/hour")
    app.router.middleware_stack = GZipMiddleware(app.router.middleware_stack)
    assert statuses(app, "/api/a", "/api/a") == [200, 429]


def test_each_app_that_a_factory_makes_from_one_list_of_routes_counts_alone():
    mount, calls = Mount("/api", routes=[Route("/a", hello)]), []
    for _ in range(2):
        app = serve(limit("2/hour", key=calls.append)(mount), limit="9/hour")
        assert statuses(app, *["/api/a"] * 3) == [200, 200, 429]
    assert len(calls) == 6


def test_a_catch_all_never_sees_a_refusal_and_a_handler_for_it_does():
    app = serve(Route("/", limit("1/hour")(hello)))
    app.add_exception_handler(HTTPException, lambda request, error: Response("oops", 500))
    assert statuses(app, "/", "/") == [200, 429]
    app = serve(Route("/", limit("1/hour")(hello)))
    app.add_exception_handler(Refused, lambda request, error: Response("Slow down", 429))
    assert [TestClient(app).get("/").text for _ in range(2)] == ["hello", "Slow down"]


def test_peek_spends_nothing_and_refuses_nothing():
    async def look(request):
        if request.method == "POST":
            await charge(request, rule)
        return Response(str(bool(await peek(request, rule))))

    rule = Rule("1/hour", name="a")
    client = TestClient(serve(Route("/", look, methods=["GET", "POST"])))
    replies = [client.request(method, "/") for method in ("GET", "GET", "POST", "GET")]
    assert [reply.text for reply in replies] == ["True", "True", "False", "False"]
    assert ["RateLimit-Limit" in reply.headers for reply in replies] == [False, False, True, False]


def build_api():
    api, router = fastapi.FastAPI(), fastapi.APIRouter()
    router.get("/a", dependencies=[fastapi.Depends(throttle_fastapi.limit("1/hour"))])(lambda: "a")
    router.get("/health")(throttle_fastapi.exempt(lambda: "ok"))
    api.include_router(router)
    return api


def test_a_mounted_fastapi_app_shares_the_limiter_through_a_throttle_of_its_own():
    app = serve(Mount("/api", api := build_api()), limit="3/hour")
    throttle_fastapi.Throttle(api, app.state.limiter)
    assert statuses(app, *["/api/health"] * 4, "/api/a", "/api/a") == [200] * 5 + [429]
    assert statuses(app, "/none", "/none") == [404, 429]


def test_a_starlette_app_that_is_mounted_in_fastapi_needs_no_throttle_of_its_own():
    async def careful(request):
        try:
            await charge(request, Rule("1/hour", name="a"))
        except Refused:
            return Response(status_code=202)
        return Response()

    app = fastapi.FastAPI()
    routes = [Route("/a", limit("1/hour")(hello)), Route("/b", careful)]
    app.mount("/sub", Starlette(routes=routes))
    throttle_fastapi.Throttle(app)
    assert statuses(app, "/sub/a", "/sub/a", "/sub/b", "/sub/b") == [200, 429, 200, 202]


def get(app, path="/"):
    TestClient(app).get(path)


def on_a_fastapi_endpoint():
    (app := fastapi.FastAPI()).get("/")(limit("1/hour")(lambda: "hello"))
    throttle_fastapi.Throttle(app)
    get(app)


def in_the_lifespan():
    @asynccontextmanager
    async def lifespan(app):
        Throttle(app)
        yield

    with TestClient(Starlette(lifespan=lifespan)):
        pass


def after_the_route():
    async def home(request):
        return Response()

    route = Route("/", home)
    limit("1/hour")(home)
    get(serve(route))


def on_a_mount_that_has_served():
    mount = Mount("", routes=[Route("/", hello)])
    get(app := serve(mount))
    limit("1/hour")(mount)
    get(app)


def hide(app):
    return lambda scope, receive, send: app(scope, receive, send)


def build_app_with_a_limited_mount():
    return Starlette(routes=[limit("1/hour")(Mount("", routes=[Route("/", hello)]))])


def test_a_hidden_apps_mount_is_limited_by_a_throttle_of_its_own():
    inner = build_app_with_a_limited_mount()
    app = Starlette(routes=[Mount("", hide(inner))])
    Throttle(inner, Throttle(app).limiter)
    assert statuses(app, "/", "/") == [200, 429]


async def forgets_to_await(request):
    return Response(str(bool(peek(request, Rule("1/hour", name="a")))))


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda: Throttle(fastapi.FastAPI()), "import Throttle from throttle_fastapi"),
        (lambda: throttle_fastapi.Throttle(Starlette()), "import Throttle from throttle_starlette"),
        (lambda: Throttle(Router()), r"write Throttle\(app\)"),
        (lambda: get(Starlette(middleware=[Middleware(Throttle)])), "is no middleware"),
        (lambda: Throttle(serve()), "has a Throttle already"),
        (in_the_lifespan, "not in its lifespan"),
        (after_the_route, "without its limit"),
        (lambda: limit("1/hour")(Route("/", hello)), "on the endpoint itself"),
        (lambda: limit("1/hour")(Starlette()), r"\(Mount\(\.\.\.\)\)"),
        (lambda: limit("1/hour")(dict), "no endpoint class"),
        (lambda: limit("1/hour", after_dependencies=True), "after_dependencies"),
        (lambda: get(Starlette(routes=[limit("1/hour")(Mount("", routes=[]))])), "call Throttle"),
        (on_a_mount_that_has_served, "before the first request"),
        (lambda: get(serve(Mount("", hide(build_app_with_a_limited_mount())))), "on that app too"),
        (on_a_fastapi_endpoint, "import limit from throttle_fastapi"),
        (lambda: get(serve(Mount("", build_api())), "/a"), r"throttle_fastapi\.Throttle\(api"),
        (lambda: get(serve(Route("/", forgets_to_await))), "add `await`"),
    ],
)
def test_a_mistake_names_its_fix(mistake, fix):
    with pytest.raises(ConfigError, match=fix):
        mistake()


@pytest.mark.parametrize(("name", "value"), [("Retry-After", 1.5), ("retry-after", "1h")])
def test_the_body_has_the_wait_whatever_a_headers_function_makes_of_retry_after(name, value, clock):
    app = serve(Route("/", hello), limit="1/hour", headers=lambda _: {name: value}, clock=clock)
    *_, refused = [TestClient(app).get("/") for _ in range(2)]
    assert (refused.headers[name], refused.json()["retry_after"]) == (str(value), 3600)
