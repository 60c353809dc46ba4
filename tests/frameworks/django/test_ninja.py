"""What is django-ninja's own. The shared tests run over it too.

Annotations are strings here, so ninja must resolve them through our decorators.
"""

from __future__ import annotations

import asyncio
import inspect
import subprocess
import sys
from functools import wraps
from uuid import UUID

import pytest
from asgiref.sync import sync_to_async
from django.contrib.auth import get_user_model
from django.db import connection
from django.http import HttpResponse
from django.urls import path

from throttle_core import ConfigError, RequestInfo, Rule, param
from throttle_core.views import find_site
from throttle_django import Refused, acharge, charge, exempt, limit

from .sites import OURS, find_problems

ID = "12345678-1234-5678-1234-567812345678"


@pytest.fixture
def ninja(django_ready):
    """It reads the settings as it is imported."""
    import ninja.decorators
    import ninja.pagination
    import ninja.testing

    return ninja


@pytest.fixture
def api(ninja):
    api = ninja.NinjaAPI()
    api.add_exception_handler(Exception, lambda request, error: HttpResponse(status=500))
    return api


@pytest.fixture
def start(serve, api, kind):
    return lambda **options: serve(path("", api.urls), kind=kind, **options)


@pytest.fixture(params=["sync", "async"])
def operation(request):
    """Makes a function with this name, sync and async in turn."""

    def make(name):
        def function(request, id: UUID = ID):
            return type(id).__name__

        async def coroutine(request, id: UUID = ID):
            return type(id).__name__

        chosen = function if request.param == "sync" else coroutine
        chosen.__module__, chosen.__name__, chosen.__qualname__ = "shop", name, name
        return chosen

    return make


def by_header(request):
    return request.headers.get("X-User")


def by_auth(request):
    get_user_model().objects.exists()  # A callback may use the ORM.
    return request.auth


def test_a_limit_comes_after_authentication_and_validation(api, start, operation):
    api.get("/", auth=by_header)(limit("1/hour", key=by_auth)(operation("home")))
    app = start()
    assert app.statuses(2) + app.statuses(2, "/?id=no", user="ann") == [401, 401, 422, 422]
    assert [app.statuses(2, user=name) for name in ("ann", "bob")] == [[200, 429]] * 2
    assert app.get(user="ann").figures == (1, 0, 3600)


AUTH = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
READS_THE_USER = [
    lambda: limit("1/hour", key=lambda request: request.user.pk),
    lambda: limit("1/hour", key=by_header, when=lambda request: request.user.is_authenticated),
    lambda: limit(lambda request: "1/hour" if request.user.pk else "9/hour", key=by_header),
]


def find_user(request):
    return get_user_model()(pk=len(by_header(request)))


@pytest.mark.parametrize("make", READS_THE_USER)
@pytest.mark.parametrize("above", [AUTH, []])
def test_callbacks_get_the_tokens_user_and_the_view_is_left_alone(api, start, make, above):
    @api.get("/", auth=find_user)
    @make()
    async def home(request):
        return await sync_to_async(lambda: str(getattr(request, "user", "AnonymousUser")))()

    app = start(MIDDLEWARE=[*above, OURS])
    assert [app.statuses(2, user=name) for name in ("a", "bb")] == [[200, 429]] * 2
    assert app.get(user="ccc").json == "AnonymousUser"


def test_so_do_those_of_a_charge_and_under_ninjas_test_client(ninja, api, serve):
    rule = Rule("1/hour", name="calls", key=lambda request: request.user.pk)
    api.get("/", auth=find_user)(lambda request: charge(request, rule).remaining)
    app, client = serve(path("", api.urls), MIDDLEWARE=[*AUTH, OURS]), ninja.testing.TestClient(api)
    assert [app.get(user=name).status for name in ("a", "a", "bb")] == [200, 429, 200]
    replies = [client.get("/", headers={"X-User": name}) for name in ("a", "ccc")]
    assert [reply.status_code for reply in replies] == [429, 200]


@pytest.mark.parametrize("make", READS_THE_USER)
def test_if_the_token_is_no_user_then_reading_one_is_an_error(api, start, operation, make):
    api.add_exception_handler(ConfigError, lambda _, error: HttpResponse(str(error), status=500))
    api.get("/", auth=by_header)(make()(operation("home")))
    assert b"read request.auth instead" in start(MIDDLEWARE=[*AUTH, OURS]).get(user="ann").body


def test_a_refused_charge_rolls_an_atomic_request_back(api, serve, monkeypatch):
    @api.get("/")
    def sign_up(request):
        get_user_model().objects.create(username=f"signed-up-{by_header(request)}")
        charge(request, Rule("1/hour", name="calls"))

    app = serve(path("", api.urls))
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    assert [app.get(user=name).status for name in "ab"] == [200, 429]
    assert get_user_model().objects.filter(username__startswith="signed-up").count() == 1


@pytest.mark.parametrize("decorator", [limit("9/hour"), exempt])
def test_string_annotations_are_still_resolved(api, start, operation, decorator):
    api.get("/")(decorator(operation("home")))
    assert start().get(f"/?id={ID}").json == "UUID"


def test_so_are_a_bodys_beside_a_name_that_only_a_type_checker_has(ninja, api, start):
    source = "def add(request: Missing, item: Item): return item.size"
    item = type("Item", (ninja.Schema,), {"__annotations__": {"size": int}})
    exec(source, module := {"Item": item, "__name__": "shop"})
    api.post("/")(limit("9/hour")(module["add"]))
    assert start().request("POST", "/", content=b'{"size": 7}').json == 7


def test_each_operation_has_its_own_counters_and_per_view(api, start, operation):
    api.get("/")(operation("read"))
    api.put("/")(operation("replace"))
    api.post("/")(limit("2/hour")(operation("create")))
    api.patch("/")(limit("2/hour", keep_per_view=True)(operation("change")))
    api.delete("/")(exempt(operation("delete")))
    app = start(per_view="1/hour")
    methods = ["GET", "PUT", "POST", "PATCH", "DELETE"]
    assert [app.statuses(3, method=each).count(200) for each in methods] == [1, 1, 2, 1, 3]


@pytest.mark.parametrize("is_above", [False, True])
def test_under_decorate_view_a_limit_comes_before_authentication(
    ninja, api, start, operation, is_above
):
    twice = limit("2/hour")
    for name, decorator in {"a": twice, "b": twice, "free": exempt}.items():
        steps = [ninja.decorators.decorate_view(decorator), api.get(name, auth=by_header)]
        first, second = reversed(steps) if is_above else steps
        second(first(operation(name)))
    app = start(per_view="1/hour")
    assert [app.statuses(3, each) for each in ("/a", "/b")] == [[401, 401, 429]] * 2
    assert app.statuses(3, "/free", user="ann") == [200] * 3


@pytest.mark.parametrize("mode", ["operation", "view"])
def test_a_routers_limit_counts_each_operation_apart(ninja, api, start, operation, mode):
    (router := ninja.Router()).add_decorator(limit("2/hour"), mode=mode)
    router.get("/a")(operation("a"))
    router.get("/b")(
        ninja.decorators.decorate_view(limit("8/hour"))(limit("9/hour")(operation("b")))
    )
    api.add_router("/v1", router)
    api.add_router("/v2", router, url_name_prefix="v2")
    app = start()
    paths = ["/v1/a", "/v2/a", "/v1/a", "/v1/b", "/v1/b", "/v2/b"]
    assert [app.get(each).status for each in paths] == [200, 200, 429] * 2
    names = {rule.name for rule in find_site(app.served).rules()}
    assert len({name for name in names if name.startswith("shop.b")}) == 3


@pytest.mark.parametrize("debug", [False, True])
@pytest.mark.parametrize("has_catch_all", [False, True])
def test_a_refusal_is_a_429_whatever_handles_other_errors(api, start, debug, has_catch_all):
    rule = Rule("1/hour", name="calls")
    if not has_catch_all:
        api.set_default_exception_handlers()

    @api.get("/sync")
    def function(request):
        charge(request, rule, "a")

    @api.get("/async")
    async def coroutine(request):
        await acharge(request, rule, "b")

    @api.get("/auth", auth=lambda request: charge(request, rule, "c"))
    def signed_in(request):
        pass

    app = start(DEBUG=debug)
    assert [app.statuses(2, each) for each in ("/sync", "/async", "/auth")] == [[200, 429]] * 3


@pytest.mark.parametrize("refuser", ["site", "view"])
def test_the_apis_handler_for_refused_comes_before_handler429(api, start, operation, refuser):
    @api.exception_handler(Refused)
    def refused(request, error):
        return api.create_response(request, {"wait": error.decision.retry_after}, status=429)

    api.get("/")(limit("1/hour" if refuser == "view" else "9/hour")(operation("home")))
    app = start(limit="1/hour" if refuser == "site" else "9/hour")
    app.handle(429, lambda error: ("Not for this API", 429))
    reply = [app.get() for _ in range(2)][-1]
    assert (reply.status, reply.json, reply.retry_after) == (429, {"wait": 3600}, 3600)
    assert reply.headers["Cache-Control"] == "no-store"


@pytest.mark.parametrize("step", [1, -1])
def test_a_limit_works_on_either_side_of_paginate(ninja, api, start, step):
    def numbers(request):
        return [1, 2, 3]

    for decorator in [limit("1/hour"), ninja.pagination.paginate][::step]:
        numbers = decorator(numbers)
    api.get("/", response=list[int])(numbers)
    app = start()
    assert (app.get("/?limit=2").json["items"], app.get().status) == ([1, 2], 429)


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
@pytest.mark.parametrize("is_async", [False, True])
def test_a_stream_is_refused_before_it_begins(api, start, is_async):
    streaming = pytest.importorskip("ninja.streaming")

    def function(request):
        started.append(1)
        yield 7

    async def coroutine(request):
        started.append(1)
        yield 7

    started, once = [], limit("1/hour", key=by_auth)
    route = api.get("/", response=streaming.JSONL[int], auth=by_header)
    route(exempt(once(coroutine if is_async else function)))
    app = start(limit="1/day")
    first, second, other = (app.get(user=name) for name in ("ann", "ann", "bob"))
    assert (first.body, first.figures) == (b"7\n", (1, 0, 3600))
    assert (second.status, other.status, started) == (429, 200, [1, 1])


def yields_through(function):
    @wraps(function)
    async def stream(request):
        async for item in function(request):
            yield item

    return stream


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
@pytest.mark.parametrize("is_inside", [False, True])
def test_a_limit_goes_above_a_decorator_that_yields(api, start, is_inside):
    streaming = pytest.importorskip("ninja.streaming")

    async def events(request):
        yield 7

    for decorator in [limit("1/hour"), yields_through][:: 1 if is_inside else -1]:
        events = decorator(events)
    api.get("/", response=streaming.JSONL[int])(events)
    app = start()
    if is_inside:
        assert "put @limit above the decorator that yields" in find_problems()["throttle.E002"]
        assert "events reaches its @limit only once the stream has begun" in app.mistake()
    else:
        assert app.statuses(2) == [200, 429]


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume")
def test_a_stream_is_limited_through_a_decorator_that_copies_its_marks(api, start):
    streaming = pytest.importorskip("ninja.streaming")

    async def events(request):
        yield 7

    api.get("/", response=streaming.JSONL[int])(passes_through(limit("1/hour")(events)))
    app = start()
    assert (app.get().body, app.get().status) == (b"7\n", 429)


def test_an_async_generator_that_is_no_operation_is_checked_when_it_is_called(api, start):
    @limit("1/hour")
    async def rows(request):
        yield 7

    api.get("/")(lambda request: inspect.isasyncgen(rows(request)))
    assert start().statuses(2) == [200, 429]


def test_a_view_that_only_wraps_an_async_generator_is_an_ordinary_view(ninja, serve, kind):
    async def events(request):
        yield b"event"

    view = exempt(limit("1/hour")(wraps(events)(lambda request: HttpResponse())))
    assert serve(path("", view), kind=kind).statuses(2) == [200, 429]


@pytest.mark.parametrize("style", ["plain", "alias", "schema"])
@pytest.mark.parametrize("is_first", [False, True])
def test_one_item_has_one_counter_however_its_id_is_spelt(ninja, api, start, style, is_first):
    def item(request, id): ...

    def aliased(request, number=ninja.Path(alias="id")): ...  # noqa: B008

    schema = type("Ids", (ninja.Schema,), {"__annotations__": {"id": int}})
    item.__annotations__ = {"id": ninja.Path[schema] if style == "schema" else int}
    aliased.__annotations__ = {"number": int}
    once = limit("1/hour", key=param("id"))
    decorator = ninja.decorators.decorate_view(once) if is_first else once
    api.get("/{id}")(decorator(aliased if style == "alias" else item))
    app = start()
    statuses = [app.get(f"/{each}").status for each in ("7", "007", "+7", "8", "x")]
    assert statuses == [200, 429, 429, 200, 422]


def passes_through(function):
    return wraps(function)(lambda request, **params: function(request, **params))


@pytest.mark.parametrize(("name", "late"), [("limit", limit("1/hour")), ("exempt", exempt)])
@pytest.mark.parametrize("of_router", [None, passes_through, limit("9/hour")])
def test_a_decorator_above_the_route_is_an_error(api, start, name, late, of_router):
    @late
    @api.get("/")
    def home(request):
        pass

    if of_router:
        api.add_decorator(of_router)
    app = start()
    fix = f"home is served without its @{name}, which was added after the route: put @{name} below"
    assert fix in find_problems()["throttle.E002"]
    assert fix in app.mistake()


def test_so_is_one_on_a_paginating_router(ninja, api, start):
    api.add_router("", router := ninja.pagination.RouterPaginated())
    limit("1/hour")(router.get("/", response=list[int])(lambda request: []))
    assert "put @limit below" in start().mistake()


def test_an_api_or_a_router_takes_its_decorators_through_a_method(ninja, api):
    with pytest.raises(ConfigError, match=r"call its add_decorator\(limit"):
        limit("1/hour")(api)
    with pytest.raises(ConfigError, match=r"call its add_decorator\(exempt"):
        exempt(ninja.Router())


def test_ninjas_own_test_clients_get_a_429(ninja, api, serve):
    api.get("/sync")(limit("1/hour", name="a")(lambda request: 1))

    @api.get("/async")
    @limit("1/hour")
    async def coroutine(request):
        return 1

    async def get_async():
        return await ninja.testing.TestAsyncClient(api).get("/async")

    serve()
    replies = [ninja.testing.TestClient(api).get("/sync") for _ in range(2)]
    replies += [asyncio.run(get_async()) for _ in range(2)]
    assert [reply.status_code for reply in replies] == [200, 429, 200, 429]


def test_explain_is_told_of_ninjas_own_throttles(api, start):
    from ninja.throttling import AnonRateThrottle

    api.get("/", throttle=AnonRateThrottle("9/h"))(lambda request: 1)
    route, _ = find_site(start().served).find_route(RequestInfo())
    assert (route.name, route.other_limits) == ("GET:/", "ninja's throttles")


def test_neither_ninja_nor_drf_is_imported_for_a_site_that_has_none():
    program = """
import sys, django
from django.conf import settings
from django.core.management import call_command
from asgiref.sync import sync_to_async
from django.db import connection
from django.http import HttpResponse
from django.test import Client
from django.urls import path
from throttle_django import limit
settings.configure(
    INSTALLED_APPS=["throttle_django"], MIDDLEWARE=["throttle_django.ThrottleMiddleware"],
    ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"],
)
django.setup()
urlpatterns = [path("", limit("1/hour")(lambda request: HttpResponse()))]
call_command("check")
assert [Client().get("/").status_code for _ in range(2)] == [200, 429]
assert not {"ninja", "rest_framework"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
