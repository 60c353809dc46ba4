"""A throttle limits as it did under DRF after its base class has changed to ours.

Each function takes a module of base classes, and each test runs it with DRF's and with ours.
"""

import pytest
from django.core.cache import cache
from django.http import HttpResponse, JsonResponse
from django.urls import path

from .sites import find_problems

RATES = {"anon": "2/hour", "user": "2/hour", "read": "3/hour", "write": "1/hour", "loose": "99/h"}


@pytest.fixture(params=["rest_framework.throttling", "throttle_django.drf"])
def bases(request, django_ready, monkeypatch):
    from rest_framework.throttling import SimpleRateThrottle

    cache.clear()
    monkeypatch.setattr(SimpleRateThrottle, "THROTTLE_RATES", RATES)
    return pytest.importorskip(request.param)


@pytest.fixture
def start(serve):
    def start(*classes, answer=lambda request: HttpResponse(), **attributes):
        from rest_framework.views import APIView

        methods = dict.fromkeys(["get", "post"], staticmethod(answer))
        view = type("Page", (APIView,), {"throttle_classes": classes, **methods, **attributes})
        rest = {"DEFAULT_THROTTLE_RATES": RATES}
        return serve(path("", view.as_view()), REST_FRAMEWORK=rest, store="memory://")

    return start


@pytest.mark.parametrize("attributes", [{}, {"throttle_scope": "loose"}])
def test_one_that_chooses_its_scope_by_method(bases, start, attributes):
    class ByMethod(bases.ScopedRateThrottle):
        def allow_request(self, request, view):
            self.scope = "read" if request.method == "GET" else "write"
            self.rate = self.get_rate()
            self.num_requests, self.duration = self.parse_rate(self.rate)
            return super(bases.ScopedRateThrottle, self).allow_request(request, view)

    app = start(ByMethod, **attributes)
    assert app.statuses(2, method="POST") + app.statuses(4) == [200, 429, 200, 200, 200, 429]
    assert find_problems() == {}


@pytest.mark.parametrize("base", ["ScopedRateThrottle", "UserRateThrottle", "AnonRateThrottle"])
def test_one_that_chooses_its_rate(bases, start, base):
    class ByPlan(getattr(bases, base)):
        def allow_request(self, request, view):
            self.rate = "1/day"
            self.num_requests, self.duration = self.parse_rate(self.rate)
            return bases.SimpleRateThrottle.allow_request(self, request, view)

    app = start(ByPlan, throttle_scope="loose")
    assert (app.statuses(2), app.get().retry_after > 86_000) == ([200, 429], True)


@pytest.mark.parametrize("chosen", [{"scope": "write"}, {"rate": "1/hour"}])
def test_ours_work_out_what_a_scoped_subclass_has_left_unset(start, django_ready, chosen):
    from throttle_django.drf import ScopedRateThrottle

    class Terse(ScopedRateThrottle):
        def allow_request(self, request, view):
            vars(self).update(chosen)
            return super(ScopedRateThrottle, self).allow_request(request, view)

    assert start(Terse).statuses(2) == [200, 429]


@pytest.mark.parametrize(("period", "scope"), [("hour", "user"), ("day", "user"), ("day", None)])
def test_one_that_gives_a_key_several_limits_keeps_one_history(bases, start, period, scope):
    class ByLoad(bases.UserRateThrottle):
        rate = "99/hour"

        def allow_request(self, request, view):
            self.scope = scope
            self.num_requests, self.duration = self.parse_rate(f"{request.GET['n']}/{period}")
            return super().allow_request(request, view)

    app = start(ByLoad)
    assert [app.get(f"/?n={n}").status for n in (2, 4, 3, 3, 2, 4)] == [
        200,
        200,
        200,
        429,
        429,
        200,
    ]


def test_one_that_charges_a_request_several_times(bases, start):
    class Weighted(bases.UserRateThrottle):
        rate = "5/hour"

        def allow_request(self, request, view):
            allow = super().allow_request
            return allow(request, view) and allow(request, view)

    assert start(Weighted).statuses(3) == [200, 200, 429]


@pytest.mark.parametrize("method", ["allow_request", "throttle_failure"])
def test_one_that_only_watches_does_not_affect_the_others(bases, start, method):
    def allow_request(self, request, view):
        return bases.UserRateThrottle.allow_request(self, request, view) or True

    override = {"allow_request": allow_request, "throttle_failure": lambda self: True}[method]
    watcher = type("Watcher", (bases.UserRateThrottle,), {"rate": "1/hour", method: override})
    assert start(watcher, bases.AnonRateThrottle).statuses(3) == [200, 200, 429]


def test_one_that_reads_its_figures_afterwards(bases, start, clock, monkeypatch):
    from rest_framework.throttling import SimpleRateThrottle

    class Reporting(bases.UserRateThrottle):
        scope = "read"

        def allow_request(self, request, view):
            is_allowed = super().allow_request(request, view)
            left = self.num_requests - len(self.history)
            reset = self.history[-1] + self.duration - self.now
            seen.append((self.key.rpartition("_")[0], f"{self.duration}", left, reset))
            assert self.now == clock()
            assert self.history == sorted(self.history, reverse=True)
            return is_allowed

    monkeypatch.setattr(SimpleRateThrottle, "timer", staticmethod(clock))
    seen, app = [], start(Reporting)
    for status in 200, 200, 200, 429:
        assert app.get().status == status
        clock.advance(100)
    figures = [(2, 3600), (1, 3500), (0, 3400), (0, 3300)]
    assert seen == [("throttle_read", "3600", *each) for each in figures]
    assert find_problems() == {}


def test_one_that_skips_a_request_has_no_history(bases, start):
    class Skipping(bases.UserRateThrottle):
        def get_cache_key(self, request, view):
            request.throttle = self

    def answer(request):
        return JsonResponse({"has": hasattr(request.throttle, "history")})

    assert start(Skipping, answer=answer).get().json == {"has": False}


@pytest.mark.parametrize("scope", ["unlisted", "user"])
def test_one_whose_parser_reads_only_its_own_rate(bases, start, scope):
    class Minutes:
        def parse_rate(self, rate):
            count, period = rate.split("/")
            return int(count), int(period.removesuffix("m")) * 60

    own = type("Own", (Minutes, bases.UserRateThrottle), {"scope": scope, "rate": "2/10m"})
    unused = type("Unused", (Minutes, bases.ScopedRateThrottle), {})
    assert start(own, unused).statuses(3) == [200, 200, 429]
    assert find_problems() == {}


@pytest.mark.parametrize(("number", "admitted"), [(2.0, 2), (1.5, 2), (float("inf"), 4), (-1, 0)])
def test_one_that_computes_its_number_of_requests(bases, start, number, admitted):
    class Scaled(bases.UserRateThrottle):
        def parse_rate(self, rate):
            return number, 3600

    assert start(Scaled).statuses(4) == [200] * admitted + [429] * (4 - admitted)
    assert find_problems() == {}


@pytest.mark.filterwarnings("ignore::django.core.cache.CacheKeyWarning")
@pytest.mark.parametrize("key", [["ann"], {"name": "ann"}, 1.5, True, b"ann", 7, ""])
def test_one_whose_key_is_not_text(bases, start, key):
    class ByField(bases.UserRateThrottle):
        def get_cache_key(self, request, view):
            return key

    assert start(ByField, bases.ScopedRateThrottle).statuses(3) == [200, 200, 429]


def with_a_copy(bases):
    class Copied(bases.UserRateThrottle):
        def allow_request(self, request, view):
            self.key, self.now = self.get_cache_key(request, view), self.timer()
            since = self.now - self.duration
            self.history = [time for time in self.cache.get(self.key, []) if time > since]
            is_full = len(self.history) >= self.num_requests
            return self.throttle_failure() if is_full else self.throttle_success()

    return Copied


def with_a_look_at_the_cache(bases):
    class Mixin:
        def allow_request(self, request, view):
            history = self.cache.get(self.get_cache_key(request, view), [])
            self.num_requests = 99
            self.history, self.now = history, self.timer()
            return len(history) < 2 and super().allow_request(request, view)

    return type("Looking", (Mixin, bases.UserRateThrottle), {})


def with_a_timer(bases):
    class Timed(bases.UserRateThrottle):
        pass

    Timed.timer = lambda self: 1000.0  # As test suites do.
    return Timed


def with_its_own_success(bases):
    class Recording(bases.UserRateThrottle):
        def throttle_success(self):
            self.history.insert(0, self.now)
            self.cache.set(self.key, self.history, self.duration)
            return True

    return Recording


def with_a_base_that_has_not_moved(bases):
    from rest_framework.throttling import SimpleRateThrottle

    class Strict(SimpleRateThrottle):
        def allow_request(self, request, view):
            self.num_requests = 2
            return super().allow_request(request, view)

    return type("Mixed", (bases.UserRateThrottle, Strict), {"rate": "99/hour"})


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (with_a_copy, "Copied uses the cache in allow_request"),
        (with_a_look_at_the_cache, "Looking uses the cache in allow_request"),
        (with_a_base_that_has_not_moved, "Mixed inherits allow_request from a class that is still"),
        (with_a_timer, "Timed has its own timer"),
        (with_its_own_success, "Recording has its own throttle_success"),
    ],
)
def test_one_that_needs_djangos_cache_counts_there(bases, start, make, reason):
    class Loose(bases.AnonRateThrottle):
        scope = "loose"

    app = start(Loose, make(bases))
    assert (app.statuses(3), app.get().retry_after > 30) == ([200, 200, 429], True)
    cache.clear()
    assert app.statuses(3) == [200, 200, 429]
    problems = find_problems()
    if bases.__name__ == "throttle_django.drf":
        assert reason in problems.pop("throttle.W004")
    assert problems == {}


def test_a_copy_that_the_check_cannot_see_is_logged_once(start, django_ready, caplog):
    from throttle_django import drf

    cache.clear()
    hidden = with_a_copy(drf)
    app = start(get_throttles=lambda view: [hidden()])
    assert (app.statuses(3), find_problems()) == ([200, 200, 429], {})
    assert caplog.text.count("Copied counts in Django's cache") == 1


def test_one_that_only_finds_its_key_in_the_cache_counts_in_the_store(start, django_ready):
    from throttle_django.drf import UserRateThrottle

    class ByAccount(UserRateThrottle):
        def get_cache_key(self, request, view):
            return self.cache.get(request.auth.key) if request.auth else "guest"

    assert (start(ByAccount).get().figures, find_problems()) == ((2, 1, 3600), {})
