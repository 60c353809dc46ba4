"""Django REST framework: `limit` and `exempt` on its views, and our throttle classes."""

import base64
from secrets import token_hex
from types import SimpleNamespace

import pytest
from django.conf import settings
from django.contrib.auth import get_user_model
from django.core import checks
from django.core.cache import caches
from django.test import Client, RequestFactory, override_settings
from django.urls import path

from throttle_core import Limiter, Rule
from throttle_django import charge, exempt, get_limiter, limit

from ...support.stores import FlakyStore
from ..apps import Django

RATES = {"anon": "2/hour", "user": "3/hour", "uploads": "1/day", "none": None, "closed": "0/day"}


@pytest.fixture(scope="module")
def drf(django_ready):
    """DRF's modules read the settings as they are imported."""
    from rest_framework import decorators, permissions, response, routers, views, viewsets

    from throttle_django import drf as ours

    for name in "ann", "bob":
        get_user_model().objects.create_user(f"api-{name}", password="secret")
    modules = decorators, permissions, response, routers, views, viewsets, ours
    return SimpleNamespace(**{k: v for module in modules for k, v in vars(module).items()})


@pytest.fixture
def serve(open_app, drf):
    def serve(*patterns, rest=(), **options):
        app = open_app(Django, **options)
        app.urls.urlpatterns += patterns
        app.settings["REST_FRAMEWORK"] = {"DEFAULT_THROTTLE_RATES": RATES, **dict(rest)}
        app.settings["MIDDLEWARE"] = ["throttle_django.ThrottleMiddleware"]
        app.configure()
        return app

    return serve


@pytest.fixture
def throttled(drf):
    def throttled(url, *classes, **attributes):
        class View(drf.APIView):
            throttle_classes = classes

            def get(self, request):
                return drf.Response("hello")

        return path(url, type(url, (View,), attributes).as_view())

    return throttled


def call(url="/", user=None, method="GET", password="secret", **details):
    if user:
        token = base64.b64encode(f"api-{user}:{password}".encode()).decode()
        details["HTTP_AUTHORIZATION"] = f"Basic {token}"
    return Client().generic(method, url, **details)


def statuses(count, *arguments, **details):
    return [call(*arguments, **details).status_code for _ in range(count)]


def by_user(request):
    return request.user.pk


def problems():
    return {each.id: each.msg for each in checks.run_checks(tags=["throttle"])}


@pytest.mark.parametrize("where", ["above", "below", "class", "method", "dispatch"])
def test_a_limit_comes_after_authentication_and_permissions(serve, drf, where):
    def at(place):
        return limit("1/hour", key=by_user) if place == where else lambda view: view

    @at("above")
    @drf.api_view()
    @at("below")
    @drf.permission_classes([drf.IsAuthenticated])
    def function(request):
        return drf.Response("hello")

    @at("class")
    class Class(drf.APIView):
        permission_classes = (drf.IsAuthenticated,)
        dispatch = at("dispatch")(drf.APIView.dispatch)

        @at("method")
        def get(self, request):
            return drf.Response("hello")

    serve(path("", function if where in ("above", "below") else Class.as_view()))
    assert statuses(2) + statuses(2, user="ann", password="wrong") == [403] * 4
    assert [statuses(2, user=name) for name in ("ann", "bob")] == [[200, 429]] * 2
    reply = call(user="ann")
    assert reply.json() == {"detail": "Request was throttled. Expected available in 3600 seconds."}
    assert (reply["RateLimit-Remaining"], reply["Cache-Control"]) == ("0", "no-store")


def test_marks_on_either_side_of_api_view_are_seen(serve, drf):
    @limit("3/hour")
    @drf.api_view()
    @limit("2/hour", key=lambda request: request.query_params.get("q"))
    def both(request):
        return drf.Response()

    above = exempt(drf.api_view()(lambda request: drf.Response()))
    below = drf.api_view()(exempt(lambda request: drf.Response()))
    seen = []
    patterns = path("both", both), path("above", above), path("below", below)
    serve(*patterns, per_view="1/hour", on_decision=lambda decision: seen.extend(decision.quotas))
    assert statuses(2, "/above") + statuses(2, "/below") + statuses(3, "/both") == [200] * 6 + [429]
    assert [quota.rule.rpartition(".")[2] for quota in seen[:2]] == ["both", "both#2"]


def test_viewsets_and_actions(serve, drf):
    @limit("5/hour", key=by_user)
    class Items(drf.ViewSet):
        @exempt
        def list(self, request):
            return drf.Response()

        def retrieve(self, request, pk):
            return drf.Response()

        @limit("2/hour")
        @drf.action(detail=False)
        def above(self, request):
            return drf.Response()

        @drf.action(detail=False)
        @limit("1/hour")
        def below(self, request):
            return drf.Response()

    (router := drf.SimpleRouter()).register("items", Items, "items")
    serve(*router.urls, per_view="1/hour")
    assert statuses(3, "/items/above/") + statuses(2, "/items/below/") == [200, 200, 429, 200, 429]
    assert statuses(1, "/items/") + statuses(2, "/items/", "ann") == [429, 200, 200]
    assert statuses(2, "/items/1/", "bob") == [200, 429]


def in_an_envelope(error, context):
    from rest_framework.response import Response

    status = getattr(error, "status_code", 500)
    return Response({"error": str(error.detail), "path": context["request"].path}, status)


@pytest.mark.parametrize("accept", ["application/json", "text/html"])
@pytest.mark.parametrize(
    ("options", "status"), [({"limit": "1/hour"}, 429), ({"blocklist": "/"}, 403), ({}, 429)]
)
def test_drfs_handler_words_every_refusal_of_its_views(serve, drf, options, status, accept):
    @drf.api_view()
    def view(request):
        charge(request, Rule("1/hour", name="calls"), request.user.pk)
        return drf.Response()

    app = serve(path("", view), rest={"EXCEPTION_HANDLER": f"{__name__}.in_an_envelope"}, **options)
    app.handle(429, lambda error: ("Not for DRF", 429))
    reply = [call(HTTP_ACCEPT=accept) for _ in range(2)][-1]
    assert (reply.status_code, reply["Content-Type"].startswith(accept)) == (status, True)
    assert b"path" in reply.content
    assert reply.get("Retry-After") == ("3600" if status == 429 else None)


def test_a_view_that_skips_drfs_checks_is_still_limited(serve, drf):
    @limit("1/hour", key=lambda request: request.query_params.get("q"))
    class Lax(drf.APIView):
        def initial(self, request):
            self.format_kwarg = None

        def get(self, request):
            return drf.Response(status=400)

    serve(path("", Lax.as_view()))
    assert statuses(2) == [400, 429]


def test_anonymous_callers_and_users_all_or_none_in_one_call(serve, drf, throttled):
    both = throttled("a", drf.UserRateThrottle, drf.AnonRateThrottle)
    serve(both, throttled("b", drf.UserRateThrottle), store=(store := FlakyStore()))
    assert (statuses(3, "/a"), store.calls) == ([200, 200, 429], 3)
    assert statuses(2, "/b") + statuses(4, "/a", "ann") == [200, 429, 200, 200, 200, 429]
    assert call("/a", "bob")["RateLimit-Remaining"] == "2"
    assert problems() == {}


def test_they_count_by_the_log(serve, drf, throttled, clock):
    serve(throttled("a", drf.AnonRateThrottle))
    call("/a")
    clock.advance(1000)
    assert (statuses(2, "/a"), call("/a")["Retry-After"]) == ([200, 429], "2600")
    clock.advance(3600)
    assert statuses(3, "/a") == [200, 200, 429]


def test_a_client_cannot_choose_its_address(serve, drf, throttled):
    serve(throttled("a", drf.AnonRateThrottle))
    forged = [call("/a", HTTP_X_FORWARDED_FOR=f"1.1.1.{n}, 198.51.100.7") for n in range(3)]
    assert [reply.status_code for reply in forged] + statuses(1, "/a") == [200, 200, 429, 200]


@pytest.mark.parametrize(
    ("proxies", "options", "admitted"),
    [
        (0, {}, 2),
        (0, {"safelist": "10.1.1.0/24"}, 2),
        (0, {"limiter": Limiter(store="memory://")}, 2),
        (0, {"forwarded_header": "X-Forwarded-For"}, 2),
        (1, {}, 5),
        (0, {"trusted_proxies": 1}, 5),
    ],
)
def test_num_proxies_applies_unless_throttle_has_trusted_proxies(
    serve, drf, throttled, proxies, options, admitted
):
    serve(throttled("a", drf.AnonRateThrottle), rest={"NUM_PROXIES": proxies}, **options)
    replies = [
        call("/a", REMOTE_ADDR="10.0.0.9", HTTP_X_FORWARDED_FOR=f"10.1.1.{n}") for n in range(5)
    ]
    assert ([reply.status_code for reply in replies].count(200), problems()) == (admitted, {})


@pytest.mark.parametrize("alias", ["default", "other"])
@pytest.mark.parametrize(
    ("options", "second", "checks"),
    [
        ({}, [429] * 3, ["throttle.W002"]),
        ({"store": "memory://"}, [200, 200, 429], []),
        ({"enabled": False}, [200] * 3, []),
    ],
)
def test_with_no_store_hosts_share_the_cache_that_drf_shared(
    drf, throttled, shared_redis, alias, options, second, checks
):
    redis = {"BACKEND": "django.core.cache.backends.redis.RedisCache", "KEY_PREFIX": token_hex()}
    with override_settings(
        CACHES={**settings.CACHES, alias: {**redis, "LOCATION": shared_redis.url}}
    ):
        own = {"cache": caches[alias]} if alias == "other" else {}
        pattern = throttled("a", type("Anon", (drf.AnonRateThrottle,), own))
        with override_settings(
            THROTTLE=options,
            ROOT_URLCONF=type("Urls", (), {"urlpatterns": [pattern]}),
            MIDDLEWARE=["throttle_django.ThrottleMiddleware"],
            REST_FRAMEWORK={"DEFAULT_THROTTLE_RATES": RATES},
        ):
            assert statuses(2, "/a") == [200, 200]
            with override_settings(THROTTLE=options):  # A new limiter, as another host has.
                assert (statuses(3, "/a"), list(problems())) == (second, checks)
        caches[alias]._cache.get_client(write=True).connection_pool.disconnect()


@pytest.mark.parametrize(("options", "last"), [({}, 429), ({"on_store_error": "allow"}, 200)])
def test_they_fail_open_only_if_told_to(serve, drf, throttled, options, last):
    (store := FlakyStore()).fail()
    serve(throttled("a", drf.AnonRateThrottle), store=store, **options)
    assert statuses(3, "/a") == [200, 200, last]


@pytest.mark.parametrize(("rate", "name"), [("3/hour", "user"), ("3/day", "user@3/86400s")])
def test_counts_that_release_0_3_stored_still_count(serve, drf, throttled, rate, name):
    serve(throttled("a", type("Own", (drf.UserRateThrottle,), {"rate": rate})))
    stored = Rule(rate, name=name, algorithm="sliding-log")
    get_limiter().hit(stored, "throttle_user_127.0.0.1", cost=2)
    assert statuses(2, "/a") == [200, 429]


def test_one_scope_may_have_other_rates_for_other_keys(serve, drf, throttled):
    class ByTenant(drf.UserRateThrottle):
        rate = "1/hour"

        def get_cache_key(self, request, view):
            return request.query_params["tenant"]

    serve(throttled("a", ByTenant, drf.UserRateThrottle))
    assert [call(f"/a?tenant={each}").status_code for each in "1123"] == [200, 429, 200, 429]


def test_a_site_key_that_reads_the_user_too_soon_is_logged(serve, drf, throttled, caplog):
    auth = [
        f"django.contrib.{name}Middleware"
        for name in ("sessions.middleware.Session", "auth.middleware.Authentication")
    ]
    serve(throttled("a"), limit="9/hour", key=by_user)
    with override_settings(MIDDLEWARE=[*auth, "throttle_django.ThrottleMiddleware"]):
        assert (statuses(1, "/a"), caplog.text) == ([200], "")
        assert statuses(2, "/a", "ann") == [200, 200]
    assert caplog.text.count("To limit by user, put @limit on the API's views") == 1


def test_scopes(serve, drf, throttled):
    scopes = {"a": "uploads", "b": "uploads", "c": None, "d": "none", "e": "closed"}
    serve(*(throttled(url, drf.ScopedRateThrottle, throttle_scope=s) for url, s in scopes.items()))
    assert [call(f"/{url}").status_code for url in "abccdde"] == [200, 429, 200, 200, 200, 200, 429]
    assert "Retry-After" not in call("/e")


def test_a_subclass_is_honoured(serve, drf, throttled, clock):
    class Burst(drf.UserRateThrottle):
        rate = "1/s"

    class Sustained(drf.UserRateThrottle):
        rate = "2/month"

    class ByTenant(drf.SimpleRateThrottle):
        scope = "uploads"

        def get_cache_key(self, request, view):
            return request.query_params.get("tenant")

        def allow_request(self, request, view):
            return "staff" in request.query_params or super().allow_request(request, view)

    serve(throttled("a", Burst, Sustained), throttled("b", drf.UserRateThrottle, ByTenant))
    assert statuses(2, "/a") == [200, 429]
    clock.advance(120)
    assert (statuses(1, "/a"), call("/a")["Retry-After"]) == ([200], str(30 * 86400 - 120))
    queries = ["tenant=1&staff", "tenant=1", "tenant=1"]
    assert [call(f"/b?{query}").status_code for query in queries] == [200, 200, 429]


def test_an_outage_that_fails_closed_is_a_503(serve, drf, throttled):
    (store := FlakyStore()).fail()
    serve(throttled("a", drf.AnonRateThrottle), store=store, on_store_error="deny")
    assert (call("/a").status_code, call("/a")["Retry-After"]) == (503, "1")


def test_they_limit_with_no_middleware_too(serve, drf, throttled):
    serve(pattern := throttled("a", drf.AnonRateThrottle))
    with override_settings(MIDDLEWARE=[]):
        replies = [pattern.callback(RequestFactory().get("/a")) for _ in range(3)]
    assert [reply.status_code for reply in replies] == [200, 200, 429]


def test_the_checks_flag_a_bad_rate(serve, drf, throttled):
    serve(throttled("a", drf.AnonRateThrottle))
    assert problems() == {}
    for rates, text in (
        ({}, "add it to DEFAULT_THROTTLE_RATES"),
        ({"anon": "1/daily"}, "cannot read"),
    ):
        with override_settings(REST_FRAMEWORK={"DEFAULT_THROTTLE_RATES": rates}):
            assert text in problems()["throttle.E002"]


@pytest.mark.parametrize(
    "options", [{"per_view": "1/hour"}, {"rules": Rule("1/h", path="/items/")}]
)
def test_a_format_suffix_is_no_way_round_a_limit(serve, drf, options):
    class Items(drf.ViewSet):
        def list(self, request, format=None):
            return drf.Response()

        def finalize_response(self, request, response, **params):
            assert self.began  # As mixins that log do.
            return super().finalize_response(request, response, **params)

        def initial(self, request, **params):
            self.began = True
            super().initial(request, **params)

    (router := drf.DefaultRouter()).register("items", Items, "items")
    serve(*router.urls, **options)
    assert statuses(1, "/items.json") + statuses(1, "/items/") == [200, 429]


def test_classes_of_one_scope_may_choose_their_rates_late(serve, drf, throttled):
    class Burst(drf.UserRateThrottle):
        def get_rate(self):
            return "30/min"

    class ByPlan(drf.UserRateThrottle):
        def get_cache_key(self, request, view):
            self.num_requests, self.duration = self.parse_rate("2/hour")
            return super().get_cache_key(request, view)

    serve(throttled("a", Burst, ByPlan, drf.UserRateThrottle))
    assert statuses(3, "/a") == [200, 200, 429]
