"""`notify_at` and `on_threshold`: each threshold is reported once."""

from secrets import token_hex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from throttle_core import Limiter, Rule, from_key, header

from ..support.stores import FlakyStore

ACME, DAY = {"X-Org": "acme"}, 86_400


class Customer:
    """A plan that can change, and the reports about it."""

    def __init__(self, included=10, **options):
        self.included, self.reports = included, []
        self.rule = Rule(
            from_key(lambda org: self.included),
            name="plan",
            key=header("X-Org"),
            algorithm="calendar",
            **{"notify_at": ["80%", "100%"]} | options,
        )
        self.options = {"rules": self.rule, "on_threshold": self.note}

    def note(self, quota, percent):
        self.reports.append((percent, quota.used, quota.included))


def test_each_threshold_is_reported_once_in_each_period(make_site, clock):
    customer = Customer(overage=2)
    site = make_site(**customer.options)
    for _ in range(2):
        assert site.statuses(14, headers=ACME) == [200] * 12 + [429] * 2
        clock.advance(31 * DAY)
    assert customer.reports == [(80, 8, 10), (100, 10, 10)] * 2


def test_one_call_can_cross_several_and_each_client_has_its_own(make_site):
    told = []
    site = make_site(
        rules=Customer(overage="100%", notify_at="150%, 50%, 200%").rule,
        on_threshold=lambda quota, percent: told.append((quota.key, percent, quota.overage)),
    )
    site.call("hit", "plan", "acme", cost=16)
    site.call("hit", "plan", "globex", cost=5)
    assert told == [("acme", 50, 6), ("acme", 150, 6), ("globex", 50, 0)]


def test_an_estimate_that_is_settled_back_is_not_reported_again(make_site):
    customer = Customer()
    site = make_site(**customer.options)
    for _ in range(2):
        site.call("settle", site.call("hit", "plan", "acme", cost=8), 1)
    site.call("settle", site.call("hit", "plan", "acme", cost=1), 30)
    assert customer.reports == [(80, 8, 10), (100, 32, 10)]


def test_a_new_plan_has_thresholds_of_its_own_and_an_old_one_keeps_its(make_site):
    customer = Customer()
    site = make_site(**customer.options)
    for customer.included, cost in (10, 8), (20, 1), (20, 7), (10, 1), (20, 1):
        site.call("hit", "plan", "acme", cost=cost)
    assert customer.reports == [(80, 8, 10), (80, 16, 20), (100, 16, 10)]


@pytest.mark.parametrize(
    ("used", "cost", "percents"), [(8, 3, [80, 100]), (8, 11, [80]), (7, 4, []), (0, 11, [])]
)
def test_a_refusal_reports_100_only_to_a_client_that_has_run_out(make_site, used, cost, percents):
    customer = Customer()
    site = make_site(**customer.options)
    site.call("hit", "plan", "acme", cost=used)
    assert not any(site.call("hit", "plan", "acme", cost=cost) for _ in range(2))
    assert [report[0] for report in customer.reports] == percents


def test_a_refusal_by_another_rule_reports_nothing(make_site):
    customer, burst = Customer(), Rule("8/minute", name="burst")
    site = make_site(**customer.options)
    assert [site.call("hit", ["plan", burst], "acme", cost=n).allowed for n in (7, 3)] == [1, 0]
    assert customer.reports == []


def test_a_plan_of_nothing_has_no_shares_to_report(open_site):
    customer = Customer(0, overage=5)
    assert open_site(**customer.options).call("hit", "plan", "acme").allowed
    assert customer.reports == []


def test_reset_forgets_thresholds(make_site):
    customer = Customer()
    site = make_site(**customer.options)
    for _ in range(2):
        site.call("hit", "plan", "acme", cost=8)
        site.call("reset", "plan", "acme")
    assert customer.reports == [(80, 8, 10)] * 2


def test_peeks_and_dry_runs_report_nothing(open_site):
    for options, call in ({}, "peek"), ({"dry_run": True}, "hit"):
        customer = Customer(**options)
        open_site(**customer.options).call(call, "plan", "acme", cost=9)
        assert customer.reports == []


def test_only_a_call_that_crosses_makes_a_second_store_call(open_site):
    store, calls = FlakyStore(), []
    site = open_site(**Customer(5, overage=2).options, store=store)
    for _ in range(9):
        store.calls = 0
        site.get(headers=ACME)
        calls.append(store.calls)
    assert calls == [1, 1, 1, 2, 2, 1, 1, 1, 0]


def test_local_counts_report_nothing_and_the_store_goes_on_afterwards(open_site, clock):
    customer, store = Customer(), FlakyStore()
    site = open_site(**customer.options, store=store)
    site.statuses(7, headers=ACME)
    store.fail()
    assert (site.statuses(11, headers=ACME), customer.reports) == ([200] * 10 + [429], [])
    store.recover()
    clock.advance(60)
    site.get(headers=ACME)
    assert customer.reports == [(80, 8, 10)]


def test_a_report_that_the_store_did_not_record_is_made_at_the_next_call(open_site, clock):
    class FailsOneSwap(FlakyStore):
        def apply(self, batch):
            if batch.changes[0].kind == "swap" and not self.keys_seen & {"failed"}:
                self.keys_seen.add("failed")
                self.fail()
            return super().apply(batch)

    customer, store = Customer(), FailsOneSwap()
    site = open_site(**customer.options, store=store)
    assert (site.statuses(8, headers=ACME), customer.reports) == ([200] * 8, [])
    store.recover()
    clock.advance(60)
    site.get(headers=ACME)
    assert customer.reports == [(80, 9, 10)]


def test_an_error_of_the_function_is_logged_and_the_others_are_still_reported(open_site, caplog):
    site = open_site(rules=Customer().rule, on_threshold=lambda quota, percent: 1 / 0)
    assert site.call("hit", "plan", "acme", cost=10).allowed
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError] * 2
    assert "acme" not in "".join(caplog.messages)


def test_a_limiter_with_no_function_leaves_the_report_to_one_that_has_it(clock, caplog):
    customer, shared = Customer(), {"store": FlakyStore(), "clock": clock}
    Limiter(**shared).hit(customer.rule, "acme", cost=8)
    Limiter(**shared, **customer.options).hit("plan", "acme")
    assert (customer.reports, "no on_threshold=" in caplog.text) == ([(80, 9, 10)], True)


STEPS = st.lists(
    st.tuples(st.just("estimate"), st.integers(0, 14))
    | st.tuples(st.just("settle"), st.integers(0, 14))
    | st.tuples(st.just("change plan"), st.sampled_from([5, 10, 11, 30]))
    | st.tuples(st.just("renew"), st.just(0)),
    min_size=10,
    max_size=40,
)


class Model:
    """A month as an accountant would keep it."""

    def __init__(self):
        self.used, self.told, self.reports = 0, set(), []

    def charge(self, cost, included):
        limit = included + included // 5
        fits = self.used + cost <= limit
        self.used += cost * fits
        self.report(included, not fits and cost <= limit and self.used >= 0.8 * included)
        return fits

    def report(self, included, has_run_out=False):
        for percent in 50, 100:
            is_due = self.used >= included * percent / 100 or (has_run_out and percent == 100)
            if is_due and (included, percent) not in self.told:
                self.told.add((included, percent))
                self.reports.append((percent, self.used, included))


@settings(max_examples=40)
@given(steps=STEPS)
def test_a_month_agrees_with_a_simple_model(store_url, steps):
    customer, model = Customer(overage="20%", notify_at="50%, 100%"), Model()
    now, estimates = 1_800_000_000, []
    options = {"store": store_url, "namespace": token_hex(6), "clock": lambda: now}
    workers = [Limiter(**options, **customer.options)]
    workers.append(Limiter(**{**workers[0].options, "store": workers[0].store}))
    for number, (step, amount) in enumerate(steps):
        limiter = workers[number % 2]
        now += 1  # A worker repeats a refusal for a second, whatever the other has settled.
        if step == "estimate":
            decision = limiter.hit("plan", "acme", cost=max(amount, 1))
            assert decision.allowed == model.charge(max(amount, 1), customer.included)
            if decision:
                estimates.append((limiter, decision, max(amount, 1), customer.included, model.told))
        elif step == "settle" and estimates:
            limiter, decision, estimate, included, told = estimates.pop(amount % len(estimates))
            limiter.settle(decision, amount)
            # What was estimated in an earlier month is not given back in this one.
            model.used += amount - estimate if told is model.told else max(amount - estimate, 0)
            model.report(included)
        elif step == "change plan":
            customer.included = amount
        elif step == "renew":
            now += 31 * DAY
            model.used, model.told = 0, set()
        (quota,) = limiter.peek("plan", "acme").quotas
        assert (quota.used, quota.overage) == (model.used, max(model.used - customer.included, 0))
        assert customer.reports == model.reports
    workers[0].close()
