"""What must hold for any rules and any history."""

import copy
import math
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from throttle_core import Limiter, MemoryStore, RequestInfo, Rule

PERIODS = st.sampled_from([1000, 2500, 60_000]) | st.integers(1, 5000)
RATES = st.lists(
    st.tuples(st.integers(1, 8), PERIODS), min_size=1, max_size=2, unique_by=lambda r: r[1]
)
PLAIN_RULES = st.lists(st.fixed_dictionaries({"rates": RATES}), min_size=1, max_size=3)
RULE = st.fixed_dictionaries(
    {"rates": RATES, "ban": st.sampled_from([None, None, 0.7, 5]), "failures_only": st.booleans()}
)
RULES = st.lists(RULE, min_size=1, max_size=3)
WAITS = st.sampled_from([0, 0, 0, 1, 500, 1000, 2500, 60_000]) | st.integers(0, 3000)
COSTS = st.sampled_from([1, 1, 1, 0, 2, 3])


def steps(settlements=st.none(), statuses=st.just(401)):  # noqa: B008
    return st.lists(st.tuples(WAITS, COSTS, statuses, settlements), min_size=5, max_size=40)


EVENTFUL = steps(st.none() | st.integers(0, 12), st.sampled_from([200, 401]))


def make_rule(name, rates, ban=None, failures_only=False, dry_run=False):
    return Rule(
        [f"{limit}/{period}ms" for limit, period in rates],
        name=name,
        cost=lambda request: int(request.query),
        ban=ban,
        count_if=(lambda status: status == 401) if failures_only else None,
        dry_run=dry_run,
    )


def make_rules(specs):
    return [make_rule(f"rule{number}", **spec) for number, spec in enumerate(specs)]


class Run:
    def __init__(self, rules):
        self.limiter = Limiter(rules=rules, store="memory://", headers=["ratelimit", "draft-10"])
        self.now = 0

    def decide(self, cost):
        request = RequestInfo(remote_addr="198.51.100.7", query=str(cost))
        return self.limiter.decide(request, self.now / 1000)

    def play(self, history):
        """Yields each step's cost, decision and final headers, once it is over."""
        for wait, cost, status, true_cost in history:
            self.now += wait
            decision = self.decide(cost)
            if true_cost is not None:
                self.limiter.settle(decision, true_cost, now=self.now / 1000)
            yield cost, decision, self.limiter.finish(decision, status, now=self.now / 1000)

    def fork(self, seconds_later=0):
        """A copy, to try something on without changing this history."""
        store = MemoryStore()
        store._states = dict(self.limiter.store._states)
        forked = copy.copy(self)
        forked.limiter = Limiter(**{**self.limiter.options, "store": store})
        forked.now += 1000 * seconds_later
        return forked


class NaiveWindow:
    """The design's words, one window at a time, in fractions."""

    def __init__(self, limit, period):
        self.limit, self.period = limit, period
        self.start, self.current, self.previous = None, 0, 0

    def used(self, now):
        if self.start is None:
            return 0
        while now >= self.start + self.period and (self.current or self.previous):
            self.start, self.current, self.previous = self.start + self.period, 0, self.current
        elapsed = min(max(now - self.start, 1), self.period)
        return math.floor(
            self.current + self.previous * Fraction(self.period - elapsed, self.period)
        )

    def spend(self, now, cost):
        if not self.used(now):
            self.start, self.current, self.previous = now, 0, 0
        self.current += cost


@given(PLAIN_RULES, steps())
def test_it_agrees_with_a_naive_model_in_fractions(specs, history):
    run = Run(make_rules(specs))
    windows = [NaiveWindow(*rate) for spec in specs for rate in spec["rates"]]
    for cost, decision, _ in run.play(history):
        fits = all(window.used(run.now) + cost <= window.limit for window in windows)
        assert decision.allowed == fits
        if fits and cost:
            for window in windows:
                window.spend(run.now, cost)
        assert decision.remaining == min(w.limit - w.used(run.now) for w in windows)


@given(RULES, EVENTFUL)
def test_a_retry_passes_at_retry_after_and_not_a_second_sooner(specs, history):
    run = Run(make_rules(specs))
    for cost, decision, _ in run.play(history):
        if decision.retry_after is not None:
            assert run.fork(decision.retry_after).decide(cost)
            assert not run.fork(decision.retry_after - 1).decide(cost)
        else:
            assert decision or cost > min(limit for spec in specs for limit, _ in spec["rates"])


@given(RULES, EVENTFUL)
def test_exactly_remaining_more_units_pass(specs, history):
    run = Run(make_rules(specs))
    for cost, decision, headers in run.play(history):
        if cost:
            remaining, reset = (
                int(dict(headers)[f"RateLimit-{n}"]) for n in ("Remaining", "Reset")
            )
            forked = run.fork()
            assert [forked.decide(1).allowed for _ in range(remaining + 1)] == [
                True
            ] * remaining + [False]
            if decision and not remaining:
                assert run.fork(reset).decide(1)
                assert not run.fork(reset - 1).decide(1)


@given(PLAIN_RULES, steps())
def test_a_refusal_changes_nothing(specs, history):
    with_refusals, without = Run(make_rules(specs)), Run(make_rules(specs))
    for cost, decision, headers in with_refusals.play(history):
        if decision:
            without.now = with_refusals.now
            assert without.decide(cost).headers == headers


@given(RULES, EVENTFUL, st.randoms())
def test_rule_order_is_irrelevant(specs, history, random):
    def outcomes(rules):
        return [(repr(d), d.quotas, d.response, final) for _, d, final in Run(rules).play(history)]

    rules = make_rules(specs)
    assert outcomes(rules) == outcomes(random.sample(rules, len(rules)))


@given(RULES, steps())
def test_a_ban_never_admits_more_than_the_rates_allow(specs, history):
    banning = Run(make_rules([{**spec, "ban": spec["ban"] or 0.3} for spec in specs]))
    rates_alone = Run(make_rules([{**spec, "ban": None} for spec in specs]))
    for cost, decision, _ in banning.play(history):
        rates_alone.now = banning.now
        assert not decision or rates_alone.decide(cost)


@given(RULES, RULE, EVENTFUL)
def test_a_dry_run_changes_no_response(specs, trial, history):
    def responses(rules):
        return [(repr(d), d.response, final) for _, d, final in Run(rules).play(history)]

    rules = make_rules(specs)
    assert responses(rules) == responses([*rules, make_rule("a trial", **trial, dry_run=True)])


@given(RULE, steps())
def test_a_dry_run_would_refuse_what_it_refuses_when_enforced(spec, history):
    enforced = Run([make_rule("rule", **spec)]).play(history)
    trial = Run([make_rule("rule", **spec, dry_run=True)]).play(history)
    assert [not d for _, d, _ in enforced] == [bool(d.would_refuse) for _, d, _ in trial]


@given(st.integers(1, 8), PERIODS, steps())
def test_one_period_never_holds_twice_the_limit(limit, period, history):
    run = Run([make_rule("rule", [(limit, period)])])
    spent = [(run.now, cost) for cost, decision, _ in run.play(history) if decision]
    for start, _ in spent:
        assert sum(cost for at, cost in spent if start <= at < start + period) <= 2 * limit - 1
