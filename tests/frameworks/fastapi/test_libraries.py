"""Other libraries keep working in a limited FastAPI app, and the limits keep working too."""

from functools import wraps
from typing import Annotated

import pytest
from fastapi import APIRouter, Body, Depends, FastAPI, Request, Response
from fastapi.routing import APIRoute, request_response
from fastapi.testclient import TestClient
from fastapi_cache import FastAPICache
from fastapi_cache.backends.inmemory import InMemoryBackend
from fastapi_cache.decorator import cache
from opentelemetry.instrumentation.fastapi import FastAPIInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind

from throttle_fastapi import Throttle, limit

from ...support.asgi_calls import statuses


def user():
    return "ann"


@pytest.mark.parametrize("is_traced_first", [False, True])
def test_opentelemetry_traces_every_request_in_either_order(is_traced_first):
    app, exporter, provider = FastAPI(), InMemorySpanExporter(), TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    app.get("/")(limit("1/hour")(lambda: "hello"))
    app.get("/broken")(lambda: 1 / 0)
    steps = [
        lambda: Throttle(app, limit="4/hour"),
        lambda: FastAPIInstrumentor.instrument_app(app, tracer_provider=provider),
    ]
    for step in reversed(steps) if is_traced_first else steps:
        step()
    try:
        client = TestClient(app, raise_server_exceptions=False)
        replies = [client.get(path) for path in ("/broken", "/", "/")]
    finally:
        FastAPIInstrumentor.uninstrument_app(app)
    spans = [span for span in exporter.get_finished_spans() if span.kind is SpanKind.SERVER]
    seen = [(span.name, span.attributes["http.status_code"]) for span in spans]
    assert seen == [("GET /broken", 500), ("GET /", 200), ("GET /", 429)]
    assert [event.name for event in spans[0].events] == ["exception"]
    assert [reply.headers["RateLimit-Remaining"] for reply in replies] == ["3", "0", "0"]
    assert statuses(app, "/none", "/none") == [404, 429]  # The limits outlive the instrumentor.


@pytest.mark.parametrize("key", [None, Depends(user)])
@pytest.mark.parametrize("way", ["app", "router", "late"])
def test_a_cache_above_a_limit_has_hits_which_are_counted(key, way):
    app, router, ran = FastAPI(), APIRouter(), []
    FastAPICache.reset()
    FastAPICache.init(InMemoryBackend(), prefix=f"{key}{way}")
    Throttle(app)
    if way == "late":
        assert statuses(app, "/") == [404]

    @(router if way == "router" else app).get("/")
    @cache(expire=60)
    @limit("3/hour", key=key)
    async def home(page: int = 1):
        ran.append(page)
        return page

    app.include_router(router)
    assert (statuses(app, *["/"] * 4), ran) == ([200, 200, 200, 429], [1])


@pytest.mark.parametrize("has_overrides", [False, True])
def test_decorators_get_only_the_views_arguments_and_each_limit_is_charged_once(has_overrides):
    def spy(view):
        @wraps(view)
        def wrapper(**arguments):
            seen.append(sorted(arguments))
            return view(**arguments)

        return wrapper

    app, seen = FastAPI(), []
    Throttle(app)

    @app.post("/")
    @spy
    @limit("3/hour")
    @spy
    @limit("2/hour", key=Depends(user))
    def home(request: Request, amount: Annotated[int, Body()]):
        return amount

    if has_overrides:
        app.dependency_overrides[user] = lambda: "bob"
    assert statuses(app, *["POST /"] * 3, json=1) == [200, 200, 429]
    assert seen == [["amount", "request"]] * 4


def test_a_limit_survives_a_library_that_rebuilds_the_route():
    app = FastAPI()
    app.get("/")(limit("2/hour")(lambda: "hello"))
    Throttle(app)
    assert statuses(app, "/") == [200]
    route = app.routes[-1]
    route.original_app, route.app = route.app, request_response(route.get_route_handler())
    assert statuses(app, "/", "/") == [200, 429]


def test_a_key_sees_what_a_wrapper_around_the_routes_app_has_set():
    app = FastAPI()
    app.get("/")(limit("1/hour", key=lambda request: request.state.user)(lambda: "hello"))
    Throttle(app)
    inner = app.routes[-1].app

    async def sign_in(scope, receive, send):
        Request(scope).state.user = scope["query_string"].decode()
        await inner(scope, receive, send)

    app.routes[-1].app = sign_in
    assert statuses(app, "/?ann", "/?bob", "/?ann") == [200, 200, 429]


def test_a_route_class_and_a_routers_dependency_still_come_before_a_decorator():
    class Signed(APIRoute):
        def get_route_handler(self):
            handler = super().get_route_handler()

            async def sign_in(request):
                request.state.user = request.query_params["user"]
                return await handler(request)

            return sign_in

    def sign_in(request: Request, user: str):
        request.state.user = user

    for router in APIRouter(route_class=Signed), APIRouter(dependencies=[Depends(sign_in)]):
        router.get("/")(limit("1/hour", key=lambda request: request.state.user)(lambda: "hello"))
        (app := FastAPI()).include_router(router)
        Throttle(app)
        assert statuses(app, "/?user=a", "/?user=b", "/?user=a") == [200, 200, 429]


@pytest.mark.parametrize("status", [200, 429, 500])
def test_a_response_that_is_sent_again_gets_fresh_headers(status):
    def home():
        return 1 / 0 if status == 500 else response

    app, response = FastAPI(), Response("hello", status)
    app.get("/")(home)
    app.add_exception_handler(500, lambda request, error: response)
    Throttle(app, limit="3/hour")
    client = TestClient(app, raise_server_exceptions=False)
    assert [client.get("/").headers["RateLimit-Remaining"] for _ in range(3)] == ["2", "1", "0"]
    assert "RateLimit-Remaining" not in response.headers
