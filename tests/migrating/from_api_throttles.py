"""The throttles that come with Django REST framework and with django-ninja."""

from secrets import token_hex

import pytest
from django.http import HttpResponse

from throttle_core import ConfigError
from throttle_django import Refused, limit

from .clients import ANN, BOB, ONE_PASSES, PROXY, THREE_PASS, TWO_PASS
from .django_sites import compare, make_user, new_site, old_site, statuses, use_redis

# isort: split
# These read Django's settings as they are imported.
import ninja
import ninja.errors
import ninja.security
import ninja.throttling
from ninja.constants import NOT_SET
from rest_framework import throttling
from rest_framework.response import Response
from rest_framework.views import APIView

from throttle_django import drf


@pytest.fixture(autouse=True)
def _timers(clock, monkeypatch):
    for module in throttling, ninja.throttling:
        monkeypatch.setattr(module.SimpleRateThrottle, "timer", clock)


def swap_drf(monkeypatch, visit, list_classes, rates, store=None, **given):
    """Serve a view with the classes that `list_classes` makes of DRF's module, and of ours."""

    def make_view(module):
        class View(APIView):
            throttle_classes, throttle_scope = list_classes(module), "uploads"

            def get(self, request):
                return Response("ok")

        return View.as_view()

    monkeypatch.setattr(throttling.SimpleRateThrottle, "THROTTLE_RATES", rates)
    given["REST_FRAMEWORK"] = {"DEFAULT_THROTTLE_RATES": rates, **given.get("REST_FRAMEWORK", {})}
    old, new = (
        old_site(make_view(throttling), **given),
        new_site(make_view(drf), store=store, **given),
    )
    return compare(old, new, visit)


def by_user(module):
    return [module.UserRateThrottle]


@pytest.mark.parametrize(
    ("name", "scope", "signed_in"),
    [
        ("AnonRateThrottle", "anon", THREE_PASS),
        ("UserRateThrottle", "user", TWO_PASS),
        ("ScopedRateThrottle", "uploads", TWO_PASS),
    ],
)
def test_drfs_classes(monkeypatch, name, scope, signed_in):
    def visit(site):
        anonymous, refusal = site.statuses(), site()
        site.client.force_login(make_user("ann"))
        return anonymous, site.statuses(), refusal.json(), refusal["Retry-After"]

    old, new = swap_drf(monkeypatch, visit, lambda m: [getattr(m, name)], {scope: "2/min"})
    assert old == new
    assert new[:2] == (TWO_PASS, signed_in)


def test_a_throttle_of_your_own(monkeypatch):
    def list_classes(module):
        class ByKey(module.SimpleRateThrottle):
            scope = "keys"

            def get_cache_key(self, request, view):
                return request.headers["Key"]

        return [ByKey]

    def visit(site):
        return site.statuses_by("Key", *"xyx")

    assert swap_drf(monkeypatch, visit, list_classes, {"keys": "1/min"}) == (TWO_PASS, TWO_PASS)


@pytest.mark.parametrize("has_store", [False, True])
def test_a_shared_cache_counts_until_a_store_is_named(
    monkeypatch, redis_url, shared_redis, has_store
):
    def visit(site):
        shared_redis.admin.flushall()
        seen = site.statuses()
        return seen, bool(shared_redis.admin.keys()), "RateLimit-Limit" in site().headers

    store, caches = "memory://" if has_store else None, use_redis(redis_url)
    old, new = swap_drf(monkeypatch, visit, by_user, {"user": "2/min"}, store, CACHES=caches)
    assert (old, new) == ((TWO_PASS, True, False), (TWO_PASS, not has_store, has_store))


def test_a_refused_request_spends_nothing(monkeypatch, clock):
    def visit(site):
        seen = site.statuses()
        clock.advance(60)
        return [*seen, site().status_code]

    def list_classes(module):
        return [module.AnonRateThrottle, module.ScopedRateThrottle]

    seen = swap_drf(monkeypatch, visit, list_classes, {"anon": "1/min", "uploads": "2/day"})
    assert seen == ([*ONE_PASSES, 429], [*ONE_PASSES, 200])


def test_drfs_month_was_a_minute(monkeypatch):
    seen = swap_drf(monkeypatch, lambda s: s() and s()["Retry-After"], by_user, {"user": "1/month"})
    assert seen == ("60", str(30 * 24 * 3600))


@pytest.mark.parametrize("rate", ["5/daily", "100/hourly"])
def test_drf_read_only_a_periods_first_letter(rate):
    assert throttling.UserRateThrottle.parse_rate(None, rate)[1] in (3600, 86400)
    with pytest.raises(ConfigError):
        drf.UserRateThrottle.parse_rate(None, rate)


def forge(site):
    forged = [f"203.0.113.{n}, {ANN}" for n in range(3)]
    return site.statuses_by("X-Forwarded-For", *forged, address=PROXY)


@pytest.mark.parametrize(
    ("proxies", "expected"),
    [(None, (THREE_PASS, TWO_PASS)), (1, (TWO_PASS, TWO_PASS)), (2, (THREE_PASS, THREE_PASS))],
)
def test_num_proxies(monkeypatch, proxies, expected):
    setting = {"NUM_PROXIES": proxies}
    assert (
        swap_drf(monkeypatch, forge, by_user, {"user": "2/m"}, REST_FRAMEWORK=setting) == expected
    )


class KeyAuth(ninja.security.APIKeyHeader):
    param_name = "Key"

    def authenticate(self, request, key):
        return key


def make_api(ours=None, on_api=None, handle=None, own=NOT_SET, **options):
    """The operations /a and /b. `ours` decorates each, and `own` is each one's `throttle=`."""
    api = ninja.NinjaAPI(urls_namespace=token_hex(6), **options)
    if on_api:
        api.add_decorator(on_api)
    if handle:
        api.add_exception_handler(handle, lambda request, error: HttpResponse(status=418))
    for name in "ab":

        def operation(request, page: int = 1):
            return "ok"

        operation.__name__ = operation.__qualname__ = name
        api.get(f"/{name}", throttle=own)(ours(operation) if ours else operation)
    return api.urls


def swap_ninja(theirs, ours, visit, **options):
    old, new = make_api(throttle=theirs, **options), make_api(on_api=ours, **options)
    return compare(old_site(old), new_site(new), visit)


def by_key_and_address(site):
    seen = [site.statuses("/a", "/b", "/a", headers={"Key": key}) for key in "xy"]
    return [*seen, site.statuses(address=BOB, headers={"Key": "x"})]


def test_ninjas_auth_throttle():
    theirs = ninja.throttling.AuthRateThrottle("2/m")
    ours = limit("2/m", name="auth", key=lambda request: str(request.auth))
    expected = [TWO_PASS, TWO_PASS, [429] * 3]
    assert swap_ninja(theirs, ours, by_key_and_address, auth=KeyAuth()) == (expected, expected)


def test_ninjas_anon_throttle():
    theirs = ninja.throttling.AnonRateThrottle("2/m")
    for options, expected in ({}, TWO_PASS), ({"auth": KeyAuth()}, THREE_PASS):
        ours = limit("2/m", name="anon", when=lambda request: not hasattr(request, "auth"))
        visit = statuses("/a", "/b", "/a", headers={"Key": "x"})
        assert swap_ninja(theirs, ours, visit, **options) == (expected, expected)


def test_ninjas_user_throttle():
    def visit(site):
        seen = [site.statuses(), site.statuses(address=BOB)]
        site.client.force_login(make_user("ann"))
        return [*seen, [site(address=each).status_code for each in (ANN, BOB, ANN)]]

    ours = limit("2/m", name="user", key=lambda request: request.user.pk)
    assert swap_ninja(ninja.throttling.UserRateThrottle("2/m"), ours, visit) == (
        ([TWO_PASS] * 3,) * 2
    )


def test_ninjas_operations_shared_a_counter():
    old = old_site(make_api(throttle=ninja.throttling.AnonRateThrottle("1/m")))
    assert compare(old, new_site(make_api(limit("1/m"))), statuses("/a", "/b", "/a")) == (
        ONE_PASSES,
        TWO_PASS,
    )
    with new_site(make_api(limit("1/m", name="anon"))) as site:
        assert site.statuses("/a", "/b", "/a") == ONE_PASSES


def test_an_operations_limit_adds_to_its_apis():
    anon = ninja.throttling.AnonRateThrottle
    old = old_site(make_api(throttle=anon("1/m"), own=anon("2/m")))
    new = new_site(make_api(limit("2/m"), on_api=limit("1/m", name="anon")))
    assert compare(old, new, statuses()) == (TWO_PASS, ONE_PASSES)


def test_ninja_counted_invalid_requests():
    theirs, visit = ninja.throttling.AnonRateThrottle("2/m"), statuses(*["/a?page=x"] * 3)
    assert swap_ninja(theirs, limit("2/m"), visit) == ([422, 422, 429], [422] * 3)


def test_ninjas_exception():
    old = make_api(throttle=ninja.throttling.AnonRateThrottle("2/m"), handle=ninja.errors.Throttled)
    new = make_api(limit("2/m"), handle=Refused)
    assert compare(old_site(old), new_site(new), statuses()) == ([200, 200, 418],) * 2


@pytest.mark.parametrize(("proxies", "expected"), [(1, TWO_PASS), (2, THREE_PASS)])
def test_ninja_num_proxies(proxies, expected):
    theirs = make_api(throttle=ninja.throttling.AnonRateThrottle("2/m"))
    old = old_site(theirs, NINJA_NUM_PROXIES=proxies)
    new = new_site(make_api(limit("2/m")), trusted_proxies=proxies)
    assert compare(old, new, forge) == (expected, expected)
