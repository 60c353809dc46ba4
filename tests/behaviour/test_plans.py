"""Plans that follow the key, overage, and the period that a quota belongs to."""

from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest

from throttle_core import ConfigError, Limiter, Rule, from_key, header

from ..support.stores import FlakyStore

ACME = {"X-Org": "acme"}


def make_plan(limit=10, **options):
    limit = from_key(limit) if callable(limit) else f"{limit}/month"
    return Rule(
        limit, **{"name": "plan", "key": header("X-Org"), "algorithm": "calendar"} | options
    )


def read_figures(decision):
    (quota,) = decision.quotas
    return quota.used, quota.included, quota.overage, quota.limit, quota.remaining


def test_a_bare_key_reaches_the_counter_that_requests_charge(make_site):
    plans, anchors = {"acme": 3, "globex": 50}, {"acme": date(2026, 1, 20), "globex": None}
    site = make_site(rules=make_plan(plans.get, anchor=from_key(anchors.get)))
    assert site.statuses(2, headers=ACME) == [200, 200]
    assert read_figures(site.call("hit", "plan", "acme")) == (3, 3, 0, 3, 0)
    refused = site.get(headers=ACME)
    assert (refused.status, refused.retry_after) == (429, 4 * 86_400 + 16 * 3600)
    assert site.call("peek", "plan", "globex").remaining == 50
    assert site.call("reset", "plan", "acme")
    assert site.get(headers=ACME).figures[:2] == (3, 2)


@pytest.mark.parametrize(
    ("key", "given"), [("acme", "acme"), (7, "7"), (("acme", 7), ("acme", "7")), ("é\n", "é\n")]
)
def test_the_function_gets_the_key_as_text(key, given):
    seen = []
    Limiter().hit(Rule(from_key(lambda key: seen.append(key) or "1/day"), name="a"), key)
    assert seen == [given]


def test_a_key_with_no_plan_is_not_limited_and_the_log_says_so_once(caplog):
    limiter, plan = Limiter(), make_plan({7: 1}.get)
    assert all(limiter.hit(plan, 7) for _ in range(3))
    assert ["gets the key as text" in message for message in caplog.messages] == [True]


def test_a_rule_that_counts_by_address_gives_the_address(open_site):
    site = open_site(limit=from_key({"198.51.100.7": "1/hour"}.get))
    assert (site.statuses(2), site.statuses(2, ip="198.51.100.8")) == ([200, 429], [200, 200])


@pytest.mark.parametrize(
    ("overage", "allowed"),
    [(3, 3), ("3", 3), ("25%", 2), (" 12.5 % ", 1), ("0%", 0), (from_key(lambda org: "50%"), 5)],
)
def test_exactly_the_plan_and_its_overage_are_admitted(make_site, overage, allowed):
    site = make_site(rules=make_plan(overage=overage))
    assert site.get(headers=ACME).figures[:2] == (10 + allowed, 9 + allowed)
    assert site.statuses(10 + allowed, headers=ACME) == [200] * (9 + allowed) + [429]
    total = 10 + allowed
    assert read_figures(site.call("peek", "plan", "acme")) == (total, 10, allowed, total, 0)


def test_a_percentage_of_a_huge_plan_stops_at_the_largest_limit(make_site):
    site = make_site(rules=make_plan(lambda org: 10**11, overage="5000%"))
    assert site.limiter.peek("plan", "acme").quotas[0].limit == 10**12


def test_a_settlement_that_overdraws_is_all_overage(make_site):
    site = make_site(rules=make_plan(overage=2))
    site.call("settle", site.call("hit", "plan", "acme"), 17)
    assert read_figures(site.call("peek", "plan", "acme")) == (17, 10, 7, 12, 0)


def test_a_plan_of_nothing_can_be_all_overage(make_site):
    site = make_site(rules=make_plan(lambda org: 0, overage=2))
    assert site.statuses(3, headers=ACME) == [200, 200, 429]


def test_a_top_up_takes_effect_at_once_though_the_refusal_is_cached(open_site):
    plans, store = {"acme": 1}, FlakyStore()
    site = open_site(rules=make_plan(plans.get, notify_at="500%"), store=store)
    assert (site.statuses(5, headers=ACME), store.calls) == ([200] + [429] * 4, 2)
    plans["acme"] += 2
    assert site.statuses(3, headers=ACME) == [200, 200, 429]


@pytest.mark.parametrize("limit", [20, "20", "20/month"])
def test_an_override_replaces_the_plan_and_keeps_its_overage(open_site, limit):
    site = open_site(rules=make_plan(lambda org: 10, overage="10%"), controls=True)
    site.limiter.controls.override("plan", limit, key="acme", duration="1h")
    assert read_figures(site.call("hit", "plan", "acme")) == (1, 20, 0, 22, 21)


@pytest.mark.parametrize(
    ("options", "start", "end"),
    [
        ({}, "2027-01-01T00:00+00:00", "2027-02-01T00:00+00:00"),
        ({"anchor": date(2026, 3, 31)}, "2026-12-31T00:00+00:00", "2027-01-31T00:00+00:00"),
        ({"period": " Day "}, "2027-01-15T00:00+00:00", "2027-01-16T00:00+00:00"),
        (
            {"anchor": datetime(2026, 7, 9, 12, tzinfo=ZoneInfo("Asia/Tokyo"))},
            "2027-01-09T12:00+09:00",
            "2027-02-09T12:00+09:00",
        ),
    ],
)
def test_a_quota_has_its_period(make_site, options, start, end):
    site = make_site(rules=make_plan(lambda org: 10, **options))
    for call in "peek", "hit", "peek":
        (quota,) = site.call(call, "plan", "acme").quotas
        moments = quota.period_start, quota.period_end
        assert [each.isoformat(timespec="minutes") for each in moments] == [start, end]


def test_a_period_that_began_under_another_anchor_keeps_its_dates(clock):
    anchors, limiter = {"acme": date(2026, 1, 20)}, Limiter(clock=clock)
    plan = make_plan(anchor=from_key(anchors.get))
    limiter.hit(plan, "acme")
    anchors["acme"] = date(2026, 1, 3)
    (quota,) = limiter.hit(plan, "acme").quotas
    assert (quota.period_start, quota.period_end) == (
        datetime(2026, 12, 20, tzinfo=UTC),
        datetime(2027, 1, 20, tzinfo=UTC),
    )


def test_other_algorithms_have_no_period_and_no_overage():
    (quota,) = Limiter().hit(Rule("5/day", name="a"), "ann").quotas
    assert (quota.included, quota.overage, quota.period_start, quota.period_end) == (
        5,
        0,
        None,
        None,
    )


def test_a_calendar_dry_run_counts_past_its_limit(make_site):
    others = Rule("2/day", name="other", dry_run=True), Rule("5/day", name="real")
    site = make_site(rules=[make_plan(2, dry_run=True), *others])
    assert site.statuses(7, headers=ACME) == [200] * 5 + [429] * 2
    assert read_figures(site.call("peek", "plan", "acme")) == (5, 2, 3, 2, 0)
    assert site.call("peek", "other", "198.51.100.7").quotas[0].used == 2


@pytest.mark.parametrize(
    ("limit", "options", "fix"),
    [
        ("10/month", {"overage": 1}, 'algorithm="calendar"'),
        ("10/day", {"notify_at": "80%", "algorithm": "fixed-window"}, 'algorithm="calendar"'),
        ("10/month; 2/day", {"overage": 1, "algorithm": "calendar"}, "a rule of its own"),
        ("2 at once", {"overage": 1, "algorithm": "calendar"}, "a single rate"),
        *(
            ("10/month", {"overage": bad, "algorithm": "calendar"}, 'like "20%"')
            for bad in (-1, 0.2, True, "-5%", "lots", "%", 10**13, lambda request: 1)
        ),
        *(
            ("10/month", {"notify_at": bad, "algorithm": "calendar"}, 'like ["80%", "100%"]')
            for bad in (80, [0.8], "80", "0%", "80.5%", ["80%", "soon"], "20000%")
        ),
    ],
)
def test_a_rule_that_cannot_be_billed_names_the_fix(limit, options, fix):
    with pytest.raises(ConfigError) as error:
        Rule(limit, **options)
    assert fix in str(error.value)


@pytest.mark.parametrize(
    ("option", "value", "fix"),
    [
        ("limit", "lots", "5/minute"),
        ("limit", 2.5, "whole number"),
        ("limit", -1, "10^12"),
        ("limit", "9/month; 2/day", "a rule of its own"),
        ("limit", "9/30 days", "written as a word"),
        ("anchor", "2026-01-31", "date"),
        ("overage", 0.2, 'like "20%"'),
    ],
)
def test_a_function_that_returns_something_unusable_names_the_fix(option, value, fix):
    given = {"limit": "9/month", "overage": 1, option: from_key(lambda org: value)}
    with pytest.raises(ConfigError, match="rule 'plan'") as error:
        Limiter().hit(Rule(**given, name="plan", algorithm="calendar"), "acme")
    assert fix in str(error.value)


def test_from_key_takes_only_a_plain_function_of_the_key():
    async def look_up(org):
        return 1

    for bad in "10/month", look_up, lambda: 1:
        with pytest.raises(ConfigError, match="from_key"):
            from_key(bad)


def test_a_copy_of_a_plan_is_the_same_plan():
    plan = make_plan(lambda org: 10, period="week", overage="20%", notify_at="100%, 80 %")
    (quota,) = Limiter().hit(plan.replace(cost=2), "acme", now=0).quotas
    assert (plan.notify_at, quota.limit, quota.period) == (("80%", "100%"), 12, 7 * 86_400)
