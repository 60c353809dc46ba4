"""`hit(..., within=decision)`: a view's own charges are part of its request."""

from types import SimpleNamespace

import pytest

from throttle_core import ConfigError, Limiter, RequestInfo, Rule

from ..support.sites import CLIENT, OTHER
from ..support.stores import FlakyStore

EXPORTS = Rule("2/minute", name="exports")
FAILURES = Rule("2/hour", name="failures", count_if=lambda status: status == 401)


def joining(site, *rules, status=200, **details):
    """A view that makes one call for each rule, and answers a refusal with its status alone."""
    site.joined = []

    def view(decision):
        for rule in rules:
            site.joined.append(site.limiter.hit(rule, within=decision, **details))
            if not site.joined[-1]:
                return site.joined[-1].response.status
        return status

    site.view = view
    return site


def test_the_headers_are_those_of_the_tightest_of_all(make_site):
    site = joining(make_site(limit="600/minute"), EXPORTS)
    replies = [site.get() for _ in range(3)]
    assert [(reply.status, reply.figures, reply.retry_after) for reply in replies] == [
        (200, (2, 1, 60), None),
        (200, (2, 0, 60), None),
        (429, (2, 0, 60), 60),
    ]
    assert site.call("peek", "default", CLIENT).remaining == 597
    assert site.get(ip=OTHER).status == 200


def test_a_request_that_no_rule_counted_can_be_joined(open_site):
    site = joining(open_site(rules=Rule("1/hour", path="/other")), EXPORTS)
    assert site.get().figures == (2, 1, 60)


def test_a_joined_count_if_is_applied(make_site):
    site = joining(make_site(limit="9/minute"), FAILURES)
    assert [site.get().figures for _ in range(3)] == [(2, 2, 0)] * 3
    assert joining(site, FAILURES, status=401).statuses(3) == [401, 401, 429]


def test_retry_after_allows_for_the_earlier_charges(make_site, clock):
    site = joining(make_site(limit="3/hour", algorithm="sliding-log"), EXPORTS)
    site.statuses(2)
    reply = site.get()
    assert (reply.retry_after, reply.figures) == (3600, (3, 0, 3600))
    refusal = site.joined[-1]
    assert (refusal.rule, refusal.retry_after) == ("exports", 3600)
    assert refusal.retry_at == clock() + 3600
    clock.advance(3599)
    assert site.get().status == 429
    clock.advance(1)
    assert site.get().status == 200


def test_but_not_for_one_that_the_refusal_will_refund(make_site):
    once = FAILURES.replace(limit="1/hour")
    site = joining(make_site(limit="9/minute"), once, EXPORTS)
    site.statuses(2)
    assert (site.get().retry_after, site.joined[-1].retry_after) == (60, 60)


def test_a_counter_that_is_charged_twice_needs_room_for_both(make_site, clock):
    twice = Rule("3/minute", name="twice", burst=3)
    site = joining(make_site(limit="99/minute"), twice, twice)
    assert (site.get().status, site.get().retry_after) == (200, 40)
    clock.advance(40)
    assert site.get().status == 200


def test_a_refusal_that_the_view_overrules_tells_nobody_to_wait(open_site):
    site = open_site(limit="9/minute")
    site.view = lambda decision: [site.limiter.hit(EXPORTS, within=decision), 200][1]
    reply = [site.get() for _ in range(3)][-1]
    assert (reply.status, reply.figures, reply.retry_after) == (200, (2, 0, 60), None)


def test_settle_reaches_a_joined_rule_only_by_name(make_site):
    tokens = Rule("100/minute", name="tokens", cost=50)
    site = make_site(limit="200/minute")

    def view(decision):
        site.limiter.hit(tokens, "ann", within=decision)
        assert site.limiter.settle(decision, 2)
        assert site.limiter.settle(decision, 7, rule="tokens")
        assert not site.limiter.refund(decision, rule="tokens")
        return 200

    site.view = view
    assert site.get().figures == (100, 93, 60)
    assert site.call("peek", "default", CLIENT).remaining == 198


def test_the_safelist_covers_a_bare_key_and_its_settlement(open_site):
    site = open_site(limit="9/minute", safelist=CLIENT)

    def view(decision):
        assert site.limiter.hit(EXPORTS, "ann", cost=3, within=decision).reason == "safelisted"
        assert not site.limiter.settle(decision, 5, rule="exports")
        return 200

    site.view = view
    assert site.get().figures is None


def test_a_bare_key_with_a_computed_limit_reads_the_request(open_site):
    plan = Rule(lambda request: request.query, name="plan")
    site = joining(open_site(limit="9/minute"), plan, key="ann")
    assert site.get(query="3/hour").figures == (3, 2, 3600)
    assert site.joined[-1].quotas[0].key == "ann"


def test_a_joined_rule_that_fails_closed_says_when_to_retry(open_site):
    (store := FlakyStore()).fail()
    site = joining(open_site(limit="9/minute", store=store), EXPORTS.replace(on_store_error="deny"))
    assert (site.get().status, site.get().retry_after) == (503, 1)


def test_another_limiters_call_is_settled_in_its_own_store(clock):
    outer, inner = Limiter(limit="9/minute", clock=clock), Limiter(clock=clock)
    decision = outer.decide(request := RequestInfo(remote_addr=CLIENT), clock())
    inner.hit(FAILURES, within=decision)
    assert dict(outer.finish(decision, 200))["RateLimit-Remaining"] == "2"
    assert inner.peek(FAILURES, request).remaining == 2


def test_messages_after_the_response_wait_for_themselves_alone(clock):
    limiter = Limiter(limit="1/day", clock=clock)
    decision = limiter.decide(RequestInfo(remote_addr=CLIENT), clock())
    limiter.finish(decision, 101)
    messages = [limiter.hit(EXPORTS, within=decision) for _ in range(300)]
    assert messages[-1].retry_after == 60
    assert len(decision._joined) == 100


def test_only_a_request_that_was_let_in_can_be_joined():
    limiter = Limiter()
    with pytest.raises(ConfigError, match="within= is a refusal"):
        limiter.hit(EXPORTS, "ann", within=limiter.hit(EXPORTS, "ann", cost=3))
    with pytest.raises(ConfigError, match="within='ann': pass what"):
        limiter.hit(EXPORTS, "ann", within="ann")


def test_a_requests_decision_says_what_its_headers_do(make_site):
    site, seen = make_site(limit="9/minute"), []

    def view(decision):
        site.limiter.hit(EXPORTS, within=decision)
        seen.append((decision.rule, (decision.limit, decision.remaining, decision.reset)))
        return 200

    site.view = view
    assert [("exports", site.get().figures)] == seen == [("exports", (2, 1, 60))]


def test_a_joined_call_finds_its_own_client(clock):
    request = RequestInfo(remote_addr="10.0.0.1", headers={"X-Forwarded-For": CLIENT})
    outer = Limiter(limit="9/minute", clock=clock)
    inner = Limiter(limit="5/minute", trusted_proxies=[], clock=clock)
    decision = outer.decide(request, clock())
    assert inner.decide(request, clock(), within=decision).quotas[0].key == "10.0.0.1"
    other = outer.hit("default", RequestInfo(remote_addr=OTHER), within=decision)
    assert (other.quotas[0].key, other.request.ip) == (OTHER, OTHER)


def test_the_wait_takes_in_a_ban_that_the_refusal_itself_starts(make_site, clock):
    errors = Rule("2/minute", name="errors", count_if=lambda status: status >= 400, ban="1h")
    site = joining(make_site(rules=errors), Rule("1/10s", name="view"))
    assert [site.get().retry_after for _ in range(3)] == [None, 10, 3600]
    clock.advance(3600)
    assert site.get().status == 200


def test_the_apps_own_request_is_left_as_it_was(open_site):
    site = open_site(limit="9/minute")
    ours = RequestInfo(native=SimpleNamespace(user="robot"))
    rule = Rule("1/minute", name="user", key=lambda request: getattr(request, "user", None))
    assert joining(site, rule, key=ours).statuses(2) == [200, 429]


def test_count_if_applies_to_every_one_of_many_calls(open_site):
    rule = FAILURES.replace(limit="1000/hour")
    site = joining(open_site(limit="9/minute"), *[rule] * 300, key="ann")
    assert site.get().status == 200
    assert site.limiter.peek(rule, "ann").remaining == 1000


def test_a_long_chain_of_calls_can_be_finished():
    limiter, rule = Limiter(), Rule("5000/minute", name="rows")
    first = last = limiter.hit(rule, "ann", now=0)
    for _ in range(1500):
        last = limiter.hit(rule, "ann", within=last, now=0)
    assert dict(limiter.finish(first, 200))["RateLimit-Remaining"] == "3499"
