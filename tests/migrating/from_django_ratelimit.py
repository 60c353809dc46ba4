"""django-ratelimit."""

import pytest
from django.http import HttpResponse, JsonResponse
from django_ratelimit.core import get_usage, is_ratelimited
from django_ratelimit.decorators import ratelimit

from throttle_core import ConfigError, Rule, header
from throttle_django import Refused, charge, limit, peek

from .clients import ANN, BOB, THREE_PASS, TWO_PASS
from .django_sites import compare, make_user, new_site, old_site, statuses, use_redis

SAME = [200, 200, 403], TWO_PASS
RULE = Rule("2/m", name="comments")
THEIR_RULE = {"group": "comments", "key": "ip", "rate": "2/m"}


def view(request):
    return HttpResponse()


def other(request):
    return HttpResponse()


def swap(theirs, ours, visit):
    return compare(old_site(theirs(view)), new_site(ours(view)), visit)


def from_addresses(site):
    return [site(address=each).status_code for each in (ANN, BOB, ANN)]


def test_the_example():
    def visit(site):
        seen = [site.statuses(*["/a"] * 6, method=method) for method in ("GET", "POST")]
        seen.append(site.statuses(method="POST", address=BOB))
        site.client.force_login(make_user("ann"))
        seen.append([site(method="POST", address=n).status_code for n in [ANN, BOB] * 3])
        return seen

    theirs = ratelimit(key="user_or_ip", rate="5/m", method="POST")
    ours = limit("5/m", methods="POST", key=lambda request: request.user.pk)
    assert swap(theirs, ours, visit) == tuple(
        [[200] * 6, [200] * 5 + [refusal], THREE_PASS, [200] * 5 + [refusal]]
        for refusal in (403, 429)
    )


def test_by_ip():
    assert swap(ratelimit(key="ip", rate="1/m"), limit("1/m"), from_addresses) == SAME


def test_by_a_posted_field():
    def visit(site):
        return [site(method="POST", data={"email": each}).status_code for each in "xyx"]

    ours = limit("1/m", key=lambda request: request.POST.get("email"))
    assert swap(ratelimit(key="post:email", rate="1/m"), ours, visit) == SAME


def test_by_a_header_and_an_empty_key():
    both = ratelimit(key="header:x-key", rate="1/m"), limit("1/m", key=header("X-Key"))
    assert swap(*both, lambda site: site.statuses_by("X-Key", *"xyx")) == SAME
    assert swap(*both, from_addresses) == ([200, 403, 403], TWO_PASS)


def test_group():
    old = old_site(*(ratelimit(**THEIR_RULE)(each) for each in (view, other)))
    new = new_site(*(limit("2/m", name="comments")(each) for each in (view, other)))
    assert compare(old, new, statuses("/a", "/b", "/a")) == SAME


def test_a_group_had_a_counter_for_each_method():
    pairs = (view, "GET"), (other, "POST")
    old = old_site(*(ratelimit("both", "ip", "1/m", method)(each) for each, method in pairs))
    new = new_site(*(limit("1/m", name="both", methods=method)(each) for each, method in pairs))
    seen = compare(old, new, lambda site: [site().status_code, site("/b", "POST").status_code])
    assert seen == ([200, 200], [200, 429])


def test_a_group_had_a_counter_for_each_rate():
    pairs = (view, "1/m"), (other, "2/m")
    with old_site(*(ratelimit("both", "ip", rate)(each) for each, rate in pairs)) as site:
        assert site.statuses("/a", "/b", "/b") == THREE_PASS
    with new_site(*(limit(rate, name="both")(each) for each, rate in pairs)) as site:
        site.client.raise_request_exception = True
        with pytest.raises(ConfigError, match="both"):
            site()


@pytest.mark.parametrize(("rate", "expected"), [("2/m", SAME), (None, (THREE_PASS, THREE_PASS))])
def test_a_computed_rate(rate, expected):
    theirs = ratelimit(key="ip", rate=lambda group, request: rate)
    assert swap(theirs, limit(lambda request: rate), statuses()) == expected


def test_a_period_with_no_unit(clock):
    def visit(site):
        seen = site.statuses()
        clock.advance(10)
        return [*seen, site().status_code]

    seen = swap(ratelimit(key="ip", rate="2/10"), limit("2/10s"), visit)
    assert seen == ([200, 200, 403, 200], [200, 200, 429, 200])


def soft(is_limited):
    return lambda request: HttpResponse(status=202 if is_limited(request) else 200)


def is_refused(request):
    try:
        charge(request, RULE)
    except Refused:
        return True
    return False


@pytest.mark.parametrize(
    "theirs",
    [
        ratelimit(**THEIR_RULE, block=False)(soft(lambda request: request.limited)),
        soft(lambda request: is_ratelimited(request, **THEIR_RULE, increment=True)),
    ],
)
def test_counting_without_blocking(theirs):
    assert compare(old_site(theirs), new_site(soft(is_refused)), statuses()) == (
        ([200, 200, 202],) * 2
    )


def test_is_ratelimited_turned_true_one_request_later():
    theirs = soft(lambda request: is_ratelimited(request, **THEIR_RULE))
    old = old_site(ratelimit(**THEIR_RULE)(view), theirs)
    new = new_site(limit(RULE)(view), soft(lambda request: not peek(request, RULE)))
    seen = compare(old, new, lambda site: site.statuses(*["/a", "/b"] * 3)[1::2])
    assert seen == ([200, 200, 202], [200, 202, 202])


def test_get_usage():
    def theirs(request):
        usage = get_usage(request, **THEIR_RULE)
        return JsonResponse([usage["count"], usage["limit"], usage["time_left"]], safe=False)

    def ours(request):
        quota = peek(request, RULE).quotas[0]
        return JsonResponse([quota.used, quota.limit, quota.reset], safe=False)

    old, new = old_site(ratelimit(**THEIR_RULE)(view), theirs), new_site(limit(RULE)(view), ours)
    for used, allowed, seconds in compare(old, new, lambda site: site() and site("/b").json()):
        assert (used, allowed) == (1, 2)
        assert 0 < seconds <= 60


def test_charge_and_peek_ignore_methods():
    def ours(request):
        charge(request, rule := Rule("2/m", methods="POST", name="posts"))
        return HttpResponse(status=200 if peek(request, rule) else 202)

    theirs = soft(lambda r: is_ratelimited(r, **THEIR_RULE, method="POST", increment=True))
    assert compare(old_site(theirs), new_site(ours), statuses()) == (THREE_PASS, [200, 202, 429])


def teapot(request, exception):
    return HttpResponse(status=418)


def test_ratelimit_view():
    old = old_site(
        ratelimit(**THEIR_RULE)(view),
        middleware=["django_ratelimit.middleware.RatelimitMiddleware"],
        RATELIMIT_VIEW=f"{__name__}.teapot",
    )
    new = new_site(limit("2/m")(view), handler429=teapot)
    assert compare(old, new, statuses()) == ([200, 200, 418],) * 2


def test_ratelimit_enable():
    old = old_site(ratelimit(**THEIR_RULE)(view), RATELIMIT_ENABLE=False)
    new = new_site(limit("2/m")(view), enabled=False)
    assert compare(old, new, statuses()) == (THREE_PASS, THREE_PASS)


def test_ratelimit_use_cache(redis_url, shared_redis):
    def visit(site):
        shared_redis.admin.flushall()
        return site.statuses(), bool(shared_redis.admin.keys())

    caches = {
        "default": {"BACKEND": "django.core.cache.backends.locmem.LocMemCache"},
        "limits": use_redis(redis_url)["default"],
    }
    old = old_site(ratelimit(**THEIR_RULE)(view), CACHES=caches, RATELIMIT_USE_CACHE="limits")
    new = new_site(limit("2/m")(view), CACHES=caches, store="django-cache://limits?timeout=10")
    assert compare(old, new, visit) == tuple((each, True) for each in SAME)


def test_only_a_redis_cache_can_be_the_store(tmp_path):
    files = {"BACKEND": "django.core.cache.backends.filebased.FileBasedCache", "LOCATION": tmp_path}
    new = new_site(view, CACHES={"default": files}, store="django-cache://default")
    with new as site, pytest.raises(ConfigError, match="Redis"):
        site()


def test_it_failed_closed(dead_redis_url):
    old = old_site(ratelimit(**THEIR_RULE)(view), CACHES=use_redis(dead_redis_url))
    new = new_site(limit("2/m")(view), store=dead_redis_url, on_store_error="deny")
    assert compare(old, new, statuses()) == ([500] * 3, [503] * 3)
