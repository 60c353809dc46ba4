"""A `Visit` under an adapter that is neither WSGI nor ASGI."""

from types import SimpleNamespace

import pytest

from throttle_core import ConfigError, Reason, RequestInfo, Rule
from throttle_core.views import LoginAttempt, Site, Visit, describe_request


@pytest.mark.parametrize("raw", [None, SimpleNamespace(body=""), {"body": ""}])
def test_raw_can_be_anything(raw):
    site, remaining = Site({"limit": "1 at once; 5/minute"}), []
    for _ in range(2):
        visit = Visit(site)
        assert visit.enter(RequestInfo(remote_addr="198.51.100.7", raw=raw))
        remaining.append(dict(visit.finish(200))["RateLimit-Remaining"])
        visit.release()
    assert remaining == ["4", "3"]


def test_describe_request_refuses_what_it_cannot_read_headers_from():
    with pytest.raises(ConfigError, match="build a RequestInfo"):
        describe_request(None, "GET", "/", None, "", {"type": "event", "headers": {}}, {})


REQUEST = RequestInfo(remote_addr="198.51.100.7")
TOKENS, SLOT = Rule("10/hour", name="tokens"), Rule("1 at once", name="slot")


@pytest.fixture
def unchecked(clock):
    """A visit to a site that has no check of its own."""
    visit = Visit(Site({"clock": clock}))
    visit.has_entered = True
    return visit


def test_the_decision_of_a_site_with_no_check_is_empty_and_takes_in_the_views(unchecked):
    charged = unchecked.charge(REQUEST, TOKENS, None, 3)
    decision, limiter = unchecked.decision, unchecked.site.limiter
    assert decision is unchecked.decision is not charged
    assert (decision.reason, decision.quotas, decision.remaining) == (Reason.UNLIMITED, (), 7)
    assert not limiter.settle(decision, 1)
    assert limiter.settle(decision, 1, rule="tokens")
    assert dict(unchecked.finish(200))["RateLimit-Remaining"] == "9"


@pytest.mark.parametrize("is_read_first", [False, True])
def test_what_joins_a_views_call_is_part_of_the_request(unchecked, is_read_first):
    limiter, first = unchecked.site.limiter, unchecked.charge(REQUEST, TOKENS, None, 3)
    if is_read_first:
        assert unchecked.decision
    assert limiter.hit(TOKENS, cost=2, within=first)
    assert limiter.hit(SLOT, within=first)
    assert not limiter.hit(TOKENS, cost=6, within=first)
    assert limiter.refund(unchecked.decision, rule=TOKENS)  # The latest charge, which cost 2.
    assert limiter.peek(TOKENS, REQUEST).remaining == 7
    assert unchecked.holds_slots
    unchecked.release()
    assert limiter.peek(SLOT, REQUEST)


@pytest.mark.parametrize(("status", "has_wait"), [(200, False), (429, True)])
def test_a_refusal_that_joined_a_views_call_shows_only_on_an_error(unchecked, status, has_wait):
    first = unchecked.charge(REQUEST, TOKENS, None, 3)
    assert not unchecked.site.limiter.hit(TOKENS, cost=8, within=first)
    assert unchecked.decision
    assert ("Retry-After" in dict(unchecked.finish(status))) == has_wait


def test_a_views_refusal_does_not_refuse_its_next_call(unchecked):
    assert not unchecked.charge(REQUEST, TOKENS, None, 11)
    assert unchecked.charge(REQUEST, TOKENS, None, 1)
    assert unchecked.decision


def test_first_calls_that_overlap_are_both_part_of_the_request(unchecked):
    def charge_too(request):
        return str(unchecked.charge(request, TOKENS, None, 3).allowed)

    slot = Rule("1 at once", name="slot", key=charge_too)
    assert unchecked.charge(REQUEST, slot, None, None)
    assert dict(unchecked.finish(200))["RateLimit-Remaining"] == "7"
    unchecked.release()
    assert unchecked.site.limiter.peek(slot, "True")


def test_the_environ_holds_the_whole_requests_decision(unchecked):
    request = RequestInfo(remote_addr="198.51.100.7", raw=(environ := {}))
    unchecked.charge(request, Rule("100/hour", name="first"), None, None)
    decision = environ["throttle.decision"]
    unchecked.charge(request, TOKENS, None, 6)
    assert (decision.rule, decision.remaining) == ("tokens", 4)


@pytest.mark.parametrize("inner", ["charge", "login"])
def test_a_sites_callback_may_make_the_requests_first_call(clock, inner):
    def find_user(request):
        if inner == "charge":
            visit.charge(request, Rule("100/hour", name="tokens"), "ann", None)
        else:
            attempt = LoginAttempt(visit, request, "ann")
            assert attempt.start()
            attempt.succeed()
        return "ann"

    failures = Rule("1/hour", name="failures", key=find_user, count_if=lambda status: status == 401)
    rules = [failures, Rule("1 at once; 5/hour", name="all")]
    site, seen = Site({"clock": clock, "rules": rules, "login": None}), []
    for _ in range(3):
        visit = Visit(site)
        seen.append((visit.enter(REQUEST).allowed, "RateLimit-Limit" in dict(visit.finish(200))))
        visit.release()
    assert seen == [(True, True)] * 3
    assert site.limiter.peek("all", REQUEST).allowed


def test_such_a_sites_call_counts_once_under_an_outer_layer(clock):
    def find_user(request):
        visit.charge(request, TOKENS, "ann", None)
        return "ann"

    outer = Site({"clock": clock, "limit": "1000/hour"})
    site = Site({"clock": clock, "rules": Rule("3/hour", name="a", key=find_user)})
    view = Rule("1/10s", name="view")
    for _ in range(2):
        request = RequestInfo(remote_addr="198.51.100.7", raw={})
        assert Visit(outer).enter(request)
        visit = Visit(site)
        assert visit.enter(request)
        decision = visit.charge(request, view, None, None)
    assert decision.retry_after == 10
