"""Bans, and counting only some responses."""

from itertools import permutations

import pytest

from throttle_core import Rule

from ..support.sites import CLIENT, OTHER


def failed(status):
    return status == 401


def test_the_refused_request_starts_a_ban_that_retries_do_not_extend(make_site, clock):
    site = make_site(rules=[Rule("2/minute", ban="1h")], on_decision=(seen := []).append)
    assert site.statuses(2) == [200, 200]
    assert (site.get().retry_after, seen[-1].reason) == (3600, "banned")
    clock.advance(3599)
    assert site.get().figures == (2, 0, 1)
    assert site.get(ip=OTHER).status == 200
    clock.advance(1)
    assert site.get().figures == (2, 1, 60)


def test_a_short_ban_never_loosens_a_limit(make_site, clock):
    site = make_site(rules=[Rule("1/hour", ban=10)])
    site.get()
    assert site.get().retry_after == 3600
    clock.advance(11)
    assert site.get().retry_after == 3589


def test_a_ban_covers_only_what_its_rule_matches(make_site):
    site = make_site(limit="9/minute", rules=[Rule("1/minute", path="/login", ban="1h")])
    site.statuses(2, path="/login")
    assert site.get().status == 200


def test_another_rules_refusal_starts_no_ban(make_site, clock):
    site = make_site(rules=[Rule("1/second", name="a"), Rule("9/minute", name="b", ban="1h")])
    assert site.statuses(2) == [200, 429]
    clock.advance(1)
    assert site.get().status == 200


def test_cost_0_is_refused_by_a_ban(make_site):
    site = make_site(rules=[Rule("1/minute", cost=lambda r: int(r.query), ban="1h")])
    site.statuses(2, query="1")
    reply = site.get(query="0")
    assert (reply.status, reply.retry_after, reply.figures) == (429, 3600, None)


def test_count_if_refunds_the_rest_and_the_headers_show_it(make_site):
    site = make_site(rules=[Rule("2/minute", count_if=failed)])
    assert [site.get().figures for _ in range(3)] == [(2, 2, 60)] * 3
    site.view = lambda decision: 401
    assert [site.get().figures for _ in range(2)] == [(2, 1, 60), (2, 0, 60)]
    assert site.get().status == 429


@pytest.mark.parametrize(("counted", "remaining"), [(500, 4), (401, 5)])
def test_an_app_that_raises_counts_as_500(make_site, counted, remaining):
    site = make_site(rules=[Rule("5/minute", count_if=lambda status: status == counted)])
    site.view = lambda decision: 1 / 0
    with pytest.raises(ZeroDivisionError):
        site.get()
    assert site.call("peek", "all", CLIENT).remaining == remaining


def test_with_count_if_the_failure_that_uses_up_the_limit_starts_the_ban(make_site, clock):
    site = make_site(rules=[Rule("2/minute", count_if=failed, ban="1h")])
    answers = iter([401, 200, 401])
    site.view = lambda decision: next(answers)
    assert [site.get().figures for _ in range(3)] == [(2, 1, 60), (2, 1, 60), (2, 0, 3600)]
    clock.advance(600)
    assert site.get().retry_after == 3000


def test_parallel_successes_start_no_ban(make_site):
    site = make_site(rules=[Rule("2/minute", name="login", count_if=failed, ban="1h")])
    first, second, third = (site.call("hit", "login", CLIENT) for _ in range(3))
    assert third.reason == "limited"
    site.call("finish", first, 200)
    site.call("finish", second, 401)
    assert site.call("peek", "login", CLIENT).remaining == 1


@pytest.mark.parametrize("order", list(permutations(range(3))), ids=str)
@pytest.mark.parametrize(("statuses", "reason"), [((200, 200, 401), "ok"), ((401,) * 3, "banned")])
def test_parallel_responses_ban_only_if_all_count(make_site, order, statuses, reason):
    site = make_site(rules=[Rule("3/minute", name="login", count_if=failed, ban="1h")])
    decisions = [site.call("hit", "login", CLIENT) for _ in statuses]
    for number in order:
        site.call("finish", decisions[number], statuses[number])
    assert site.call("hit", "login", CLIENT).reason == reason


def test_a_success_held_open_for_a_period_lifts_no_ban(make_site, clock):
    site = make_site(rules=[Rule("2/minute", name="login", count_if=failed, ban="1h")])
    held = site.call("hit", "login", CLIENT)
    clock.advance(61)
    site.view = lambda decision: 401
    site.statuses(2)
    site.call("finish", held, 200)
    assert site.get().retry_after == 3600


def test_finish_settles_once(make_site):
    site = make_site(rules=[Rule("5/minute", name="login", count_if=failed)])
    kept, refunded = (site.call("hit", "login", CLIENT) for _ in range(2))
    for decision, status in [(kept, 401), (kept, 200), (refunded, 200), (refunded, 200)]:
        site.call("finish", decision, status)
    assert site.call("peek", "login", CLIENT).remaining == 4
