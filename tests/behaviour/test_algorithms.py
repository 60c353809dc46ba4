"""What every algorithm promises, under each adapter and on each store."""

import pytest

from throttle_core import Limiter, Rule

from ..support.sites import CLIENT
from ..support.stores import FlakyStore

ALGORITHMS = ["sliding-log", "token-bucket", "fixed-window", "calendar"]
each_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS)


def test_each_comes_back_in_its_own_way(make_site, clock):
    rules = [Rule("4/minute", path=f"/{name}", algorithm=name) for name in ALGORITHMS]
    site = make_site(rules=rules)
    seen = {name: [] for name in ALGORITHMS}
    for wait, requests in (20, 1), (10, 3), (0, 1), (50, 1):
        clock.advance(wait)
        for name in ALGORITHMS:
            reply = [site.get(f"/{name}") for _ in range(requests)][-1]
            seen[name].append((reply.status, *reply.figures[1:]))
    assert seen == {
        "sliding-log": [(200, 3, 60), (200, 0, 50), (429, 0, 50), (200, 0, 10)],
        "token-bucket": [(200, 3, 15), (200, 0, 5), (429, 0, 5), (200, 3, 15)],
        "fixed-window": [(200, 3, 60), (200, 0, 50), (429, 0, 50), (200, 3, 60)],
        "calendar": [(200, 3, 40), (200, 0, 30), (429, 0, 30), (200, 3, 40)],
    }


def test_any_mix_is_charged_all_or_none(make_site):
    roomy = [Rule("9/hour", name=name, algorithm=name) for name in [*ALGORITHMS, "sliding-window"]]
    site = make_site(rules=[*roomy, Rule("2/hour", name="tight", algorithm="sliding-log")])
    assert site.statuses(4) == [200, 200, 429, 429]
    assert [quota.remaining for quota in site.call("peek", roomy, CLIENT).quotas] == [7] * 5


def test_a_burst_is_the_limit_in_every_header(make_site, clock):
    site = make_site(rules=Rule("1/second", burst=3, name="b"), headers=["ratelimit", "draft-10"])
    first = site.get()
    assert (first.figures, first.headers["RateLimit-Policy"]) == ((3, 2, 1), '"b";q=3;w=3')
    assert site.statuses(3) == [200, 200, 429]
    clock.advance(3600)
    assert site.call("hit", "b", CLIENT, cost=4).retry_after is None
    assert site.call("hit", "b", CLIENT, cost=3).reset == 1


@each_algorithm
def test_failures_alone_count_and_end_in_a_ban_that_a_reset_lifts(make_site, algorithm):
    rule = Rule("2/hour", count_if=lambda status: status == 401, ban="1d", algorithm=algorithm)
    site = make_site(rules=rule)
    assert [site.get().figures[1] for _ in range(3)] == [2, 2, 2]
    site.view = lambda decision: 401
    assert (site.statuses(2), site.get().retry_after) == ([401, 401], 86_400)
    assert site.call("reset", rule, CLIENT)
    assert site.get().figures[1] == 1


@each_algorithm
def test_a_settlement_may_overdraw_and_a_refund_never_overfills(make_site, clock, algorithm):
    site = make_site(limit="10/minute", algorithm=algorithm)
    early = site.call("hit", "default", CLIENT, cost=8)
    clock.advance(120)
    site.call("refund", early)
    decision = site.call("hit", "default", CLIENT)
    assert decision.remaining == 9
    site.call("settle", decision, 29)
    assert site.get().retry_after == (120 if algorithm == "token-bucket" else 60)


@each_algorithm
def test_a_dry_run_only_reports(make_site, algorithm):
    site = make_site(limit="9/hour", rules=Rule("1/hour", dry_run=True, algorithm=algorithm))
    assert site.statuses(2) == [200, 200]
    assert [decision.would_refuse for decision in site.reached] == [(), ("all",)]


@each_algorithm
def test_a_clock_that_is_behind_gains_nothing(make_site, clock, algorithm):
    site = make_site(limit="3/minute", algorithm=algorithm)
    behind = Limiter(**{**site.limiter.options, "store": site.limiter.store})
    callers = [(site.limiter, clock() + 1), (behind, clock() - 30)] * 5
    assert sum(bool(each.hit("default", CLIENT, now=now)) for each, now in callers) == 3
    behind.close()


@each_algorithm
def test_an_outage_counts_locally(open_site, algorithm):
    (store := FlakyStore()).fail()
    site = open_site(limit="2/hour", algorithm=algorithm, store=store, on_store_error="local")
    assert site.statuses(3) == [200, 200, 429]


def test_another_algorithm_starts_afresh_and_leaves_the_old_count(make_site, open_site):
    first = make_site(limit="1/hour")
    shared = {"store": first.limiter.store, "namespace": first.limiter.options["namespace"]}
    others = [
        name for name in ALGORITHMS if name != "sliding-log"
    ]  # That one starts from the window.
    sites = [first, *(open_site(limit="1/hour", algorithm=name, **shared) for name in others)]
    assert [[site.get().status for site in sites] for _ in range(2)] == [[200] * 4, [429] * 4]
