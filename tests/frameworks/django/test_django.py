"""What is Django's own: its settings and checks, class-based and async views, and its auth."""

import asyncio
import threading
from contextlib import suppress
from functools import wraps

import pytest
from django.conf.urls.i18n import i18n_patterns
from django.contrib.auth import get_user_model
from django.contrib.auth.decorators import login_required
from django.contrib.staticfiles.views import serve as serve_static
from django.http import HttpResponse
from django.test import AsyncClient, Client, RequestFactory, override_settings
from django.urls import include, path, re_path
from django.utils import translation
from django.utils.decorators import method_decorator
from django.views import View
from django.views.decorators.cache import cache_page
from django.views.generic import RedirectView
from django.views.static import serve as serve_file

from throttle_core import ConfigError, Limiter, MemoryStore, Rule, param
from throttle_django import Refused, acharge, exempt, get_limiter, limit

from ..apps import Django
from .sites import OURS, find_problems, hello

AUTH = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
]
LIMITER = Limiter(limit="1/hour")


@pytest.fixture
def serve(open_app):
    def serve(*patterns, middleware=(*AUTH, OURS), **options):
        app = open_app(Django, **options)
        app.urls.urlpatterns += patterns
        app.settings["MIDDLEWARE"] = list(middleware)
        app.configure()
        return app

    return serve


def statuses(*requests, client=None):
    """Each is a path, or a method and a path."""
    client = client or Client()
    pairs = [["GET", *request.split()][-2:] for request in requests]
    if isinstance(client, AsyncClient):
        return [asyncio.run(client.generic(*pair)).status_code for pair in pairs]
    return [client.generic(*pair).status_code for pair in pairs]


def signed_in(name, kind=Client):
    client = kind()
    client.force_login(get_user_model().objects.get_or_create(username=name)[0])
    return client


def by_query(request):
    return request.GET.get("as")


def test_settings_take_any_case_and_dotted_paths_and_can_be_overridden(serve):
    serve(path("", hello), LIMIT="1/hour", Key=f"{__name__}.by_query", safelist=["10.0.0.1"])
    assert statuses("/?as=a", "/?as=b", "/?as=a") == [200, 200, 429]
    client = Client()
    with override_settings(THROTTLE={"limiter": f"{__name__}.LIMITER"}):
        assert (get_limiter(), statuses("/", "/?as=c", client=client)) == (LIMITER, [200, 429])
    with override_settings(THROTTLE={"limit": "1/hour", "enabled": False}):
        assert statuses("/", "/", client=client) == [200, 200]
    assert find_problems() == {}


@pytest.mark.parametrize(
    ("settings", "id", "text"),
    [
        ({"MIDDLEWARE": []}, "throttle.E001", "Add 'throttle_django.ThrottleMiddleware'"),
        ({"THROTTLE": "5/minute"}, "throttle.E002", "is a dict"),
        ({"THROTTLE": {"limt": "5/minute"}}, "throttle.E002", "did you mean 'limit'"),
        ({"THROTTLE": {"key": "no.such.thing"}}, "throttle.E002", "names 'no.such.thing'"),
        ({"THROTTLE": {"limit": "1/s", "LIMIT": "2/s"}}, "throttle.E002", "one key twice"),
        ({"THROTTLE": {"rules": Rule("1/s", name="a")}}, "throttle.E002", "another name="),
        ({"THROTTLE_LIMIT": "5/minute"}, "throttle.W001", 'Write THROTTLE = {"limit"'),
    ],
)
def test_a_system_check_names_the_fix(serve, settings, id, text):
    serve(path("", limit("1/hour", name="a")(hello)))
    with override_settings(**settings):
        assert text in find_problems()[id]


@pytest.mark.parametrize("handler", [lambda request: None, "no.such.view"])
def test_so_does_one_for_a_bad_handler(serve, handler):
    serve(path("", hello)).urls.handler429 = handler
    assert "takes (request, exception)" in find_problems()["throttle.E003"]


def test_below_login_required_a_limit_sees_the_user(serve):
    serve(path("", login_required(limit("1/hour", key=lambda request: request.user.pk)(hello))))
    assert statuses("/", "/") == [302, 302]
    assert [statuses("/", "/", client=signed_in(name)) for name in ("a", "b")] == [[200, 429]] * 2


def test_in_the_urlconf_a_decorator_changes_that_url_alone(serve):
    serve(
        path("a", limit("2/hour")(hello)),
        path("b", limit("2/hour")(hello)),
        path("free", exempt(hello)),
        path("plain", hello),
        per_view="1/hour",
    )
    assert statuses("/a", "/b", "/a") == [200, 200, 429]
    assert statuses("/free", "/free", "/plain", "/plain") == [200, 200, 200, 429]


def test_one_generic_view_with_two_limits_needs_names(serve):
    serve(*(path(url, limit("1/hour")(RedirectView.as_view(url=url))) for url in "ab"))
    assert "RedirectView' and share a counter" in find_problems()["throttle.E002"]


@pytest.mark.parametrize("client", [Client, AsyncClient])
def test_class_based_views(serve, client):
    @limit("9/hour")
    class Items(View):
        @exempt
        def get(self, request):
            return HttpResponse()

        @limit("1/hour")
        def post(self, request):
            return HttpResponse()

    @method_decorator(limit("2/hour"), name="dispatch")
    @method_decorator([limit("8/hour"), limit("7/hour")], name="dispatch")
    class Orders(View):
        async def get(self, request):
            return HttpResponse()

    @method_decorator(limit("1/hour"), name="dispatch")
    class Carts(View):
        def get(self, request):
            return self.helper()

        @limit("6/hour")
        def helper(self):
            return HttpResponse()

    seen = []
    patterns = [path(view.__name__, view.as_view()) for view in (Items, Orders, Carts)]
    serve(*patterns, per_view="1/day", on_decision=lambda decision: seen.extend(decision.quotas))
    requests = ["HEAD /Items", "POST /Items", "/Orders", "/Carts"]
    assert statuses(*requests, client=client()) == [200] * 4
    assert [(quota.rule.rpartition(">.")[2], quota.limit) for quota in seen] == [
        *[("Items", 9), ("Items", 9), ("Items.post", 1)],
        *[("Orders.dispatch", 2), ("Orders.dispatch#2", 8), ("Orders.dispatch#3", 7)],
        *[("Carts.dispatch", 1), ("Carts.helper", 6)],
    ]
    assert statuses(*requests, "/Orders", client=client()) == [200, 429, 200, 429, 429]


def test_a_class_that_is_limited_after_it_is_routed_is_an_error(serve):
    class Page(View):
        pass

    serve(path("", Page.as_view()))
    limit("1/hour")(Page)
    assert "Page is served at / without its limit" in find_problems()["throttle.E002"]


@pytest.mark.parametrize("client", [Client, AsyncClient])
def test_in_an_async_view_a_callback_may_use_the_orm(serve, client):
    def rate(request):
        return f"{get_user_model().objects.filter(pk=request.user.pk).count() + 1}/hour"

    @limit("9/hour", key=lambda request: request.user.pk)
    async def view(request):
        await acharge(request, Rule(rate, name="calls"))
        return HttpResponse()

    serve(path("", view), limit=rate, per_view=rate, key=lambda request: request.user.pk)
    assert statuses("/", "/", "/", client=signed_in("ann", client)) == [200, 200, 429]


def test_under_asgi_with_no_callback_nothing_leaves_the_loop(serve):
    threads = set()

    class Watched(MemoryStore):
        def apply(self, batch):
            threads.add(threading.current_thread())
            return super().apply(batch)

    @limit("9/hour", key=param("id"), count_if=lambda status: False)
    async def view(request, id):
        await acharge(request, Rule("9/hour", name="calls"))
        return HttpResponse()

    serve(path("<int:id>", view), middleware=[OURS], limit="2/hour", store=Watched())
    assert statuses("/1", "/none", "/1", client=AsyncClient()) == [200, 404, 429]
    assert threads == {threading.current_thread()}


def test_a_charge_that_is_not_awaited_is_an_error(serve):
    async def view(request):
        acharge(request, Rule("1/hour", name="calls"))
        return HttpResponse()

    serve(path("", view))
    with pytest.raises(ConfigError, match="add `await`"):
        statuses("/")


def test_a_csrf_failure_is_counted_and_the_middleware_twice_is_once(serve):
    csrf = "django.middleware.csrf.CsrfViewMiddleware"
    serve(path("", hello), middleware=[csrf, OURS, OURS], limit="2/hour")
    client = Client(enforce_csrf_checks=True)
    assert statuses("/", "POST /", "POST /", client=client) == [200, 403, 429]


def test_includes_regexes_and_languages(serve, caplog):
    inner = [re_path(r"^items/(?P<id>[0-9]+)/?$", limit("9/hour", key=param("id"))(hello))]
    serve(
        path("v1/", include(inner)),
        path("v2/", include(inner)),
        *i18n_patterns(path("about", hello)),
        middleware=["django.middleware.locale.LocaleMiddleware", OURS],
        per_view="1/hour",
        rules=Rule("9/hour", path="/v1/items/{id}"),
    )
    assert statuses("/v1/items/1", "/v2/items/1", "/v1/items/2") == [200, 200, 429]
    assert statuses("/fr/about", "/de/about") == [200, 429]
    translation.deactivate()
    assert "fits none" not in caplog.text


def test_a_language_prefix_is_no_way_round_a_rule(serve):
    serve(
        *i18n_patterns(path("login/", hello), prefix_default_language=False),
        middleware=["django.middleware.locale.LocaleMiddleware", OURS],
        rules=Rule("1/hour", path="/login/"),
    )
    assert statuses("/de/login/", "/login/") == [200, 429]


def test_a_view_that_a_test_calls_itself_has_its_own_limits(serve):
    serve(limit="1/hour")
    view = limit("2/hour")(hello)
    assert [view(RequestFactory().get("/")).status_code for _ in range(2)] == [200, 200]
    with pytest.raises(Refused):
        view(RequestFactory().get("/"))


def test_a_limit_with_no_brackets_or_no_request_is_an_error(serve):
    serve(path("", limit(hello)))
    with pytest.raises(ConfigError, match="needs its brackets"):
        statuses("/")
    with pytest.raises(ConfigError, match="was given no request"):
        limit("1/hour")(lambda: None)()


def serve_every_static_file(get_response):
    """As WhiteNoise does."""
    return lambda request: (
        HttpResponse() if request.path.startswith("/static/") else get_response(request)
    )


def test_static_and_media_files_are_outside_per_view_but_not_the_sites_rules(serve, tmp_path):
    serve(
        path("media/<path>", serve_file, {"document_root": tmp_path}),
        path("assets/<path>", serve_static),
        re_path("", hello),
        middleware=[OURS, f"{__name__}.serve_every_static_file"],
        per_view="1/hour",
        rules=Rule("2/hour", path="/media/*"),
    )
    assert statuses(*["/static/a"] * 2, *["/assets/none"] * 2) == [200, 200, 404, 404]
    assert statuses(*["/media/a"] * 3, "/page", "/page") == [404, 404, 429, 200, 429]


def test_a_decorator_above_a_limit_can_neither_cache_nor_hide_the_refusal(serve):
    def ignoring(view):
        return wraps(view)(lambda request: view(request) and HttpResponse("done"))

    app = serve(
        path("cached", cache_page(60)(limit("1/hour", name="a")(hello))),
        path("hidden", ignoring(limit("1/hour", name="b")(hello))),
    )
    assert statuses("/hidden", "/hidden") == [200, 429]
    app.handle(429, lambda error: ("Slow down", 200))
    calls = [("first", "10.0.0.1"), ("second", "10.0.0.1"), ("second", "10.0.0.2")]
    bodies = [Client(REMOTE_ADDR=peer).get(f"/cached?{query}").content for query, peer in calls]
    assert bodies == [b"hello", b"Slow down", b"hello"]


def test_an_error_after_a_caught_refusal_is_still_a_500(serve):
    def view(request):
        with suppress(Refused):
            limit("1/hour", name="a")(hello)(request)
        raise KeyError

    serve(path("", view))
    assert statuses("/", "/", client=Client(raise_request_exception=False)) == [500, 500]
