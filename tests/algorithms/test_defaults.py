"""Which algorithm a rule gets if it names none, and what becomes of the counts of 0.3."""

from secrets import token_hex

import pytest
from flask import Flask
from hypothesis import given
from hypothesis import strategies as st

from throttle_core import Limiter, Rule
from throttle_flask import Throttle, limit

from ..support.releases import run_in_0_3
from ..support.stores import FlakyStore

DAY, START = 86_400, 1_800_000_000
DAILY = Rule("1000/day", name="daily")


@pytest.mark.parametrize("algorithm", [None, "fixed-window"])
@pytest.mark.parametrize("per_view", ["9/hour", Rule("9/hour", name="each")])
def test_the_sites_own_rules_keep_the_counter(algorithm, per_view):
    app, login = Flask(__name__), Rule("9/hour", path="/login", name="login")
    options = {"limit": "9/hour", "rules": login, "per_view": per_view, "algorithm": algorithm}
    limiter = Throttle(app, **options).limiter
    app.get("/login")(limit("9/hour", name="view")(lambda: ""))
    of_the_view, of_per_view = app.extensions["throttle"].rules()
    counted = [*limiter.rules, Rule("1/hour", name="login"), of_per_view]
    assert {*map(limiter.find_algorithm, counted)} == {algorithm or "sliding-window"}
    assert {*map(limiter.find_algorithm, [of_the_view, DAILY])} == {algorithm or "sliding-log"}


def test_a_nightly_job_within_its_limit_is_never_refused():
    limiter = Limiter()
    times = [night * DAY + second for night in range(5) for second in range(600)]
    assert all(limiter.hit(DAILY, "job", now=now) for now in times)


@given(
    st.lists(st.tuples(st.integers(0, 40), st.integers(1, 30)), max_size=8),
    st.integers(0, 130),
)
def test_a_log_starts_with_what_the_counter_has_and_never_writes_the_counter(history, pause):
    store, rule, now = FlakyStore(), Rule("50/minute", name="rule"), START
    old, new = Limiter(store=store, algorithm="sliding-window"), Limiter(store=store)
    for wait, cost in history:
        old.hit(rule, "ann", cost=cost, now=(now := now + wait))
    left = old.peek(rule, "ann", now=(now := now + pause)).remaining
    store.calls = 0
    admitted = sum(new.hit(rule, "ann", now=now).allowed for _ in range(left))
    refusal = new.hit(rule, "ann", now=now)
    assert (admitted, refusal.allowed, store.calls) == (left, False, left + 1)
    assert old.peek(rule, "ann", now=now).remaining == left
    assert new.hit(rule, "ann", now=now + refusal.retry_after)


@pytest.mark.parametrize("store_url", ["redis", "sqlite"], indirect=True)
def test_a_log_starts_from_the_counter_only_once(store_url):
    options = {"store": store_url, "namespace": token_hex(6)}
    old, new = Limiter(algorithm="sliding-window", **options), Limiter(**options)
    old.hit(DAILY, "ann", cost=900, now=START)
    new.settle(new.hit(DAILY, "ann", now=START + 60), 2, now=START + 61)
    assert [new.peek(DAILY, "ann", now=START + t).remaining for t in (99, DAY + 99)] == [98, 1000]
    old.close()
    new.close()


WRITE = """
import sys
from throttle_core import Limiter, Rule
limiter = Limiter(store=sys.argv[1], namespace=sys.argv[2])
for key, cost, days_ago in ("today", 900, 0.1), ("used up", 1000, 0.1), ("yesterday", 900, 1.5):
    now = 18e8 - days_ago * 86400
    decision = limiter.hit(Rule("1000/day", name="daily"), key, cost=cost, now=now)
    assert decision and not decision.degraded
limiter.close()
"""


@pytest.mark.slow
@pytest.mark.parametrize("store_url", ["redis", "sqlite", "postgres"], indirect=True)
def test_what_0_3_counted_stays_counted(store_url, tmp_path):
    namespace = token_hex(6)
    run_in_0_3(WRITE, tmp_path, store_url, namespace)

    limiter = Limiter(store=store_url, namespace=namespace, clock=lambda: START)
    keys = "today", "used up", "yesterday"
    assert [limiter.peek(DAILY, key).remaining for key in keys] == [100, 0, 550]
    hits = [limiter.hit(DAILY, "today", cost=cost).allowed for cost in (101, 60, 41, 40, 1)]
    assert (hits, limiter.hit(DAILY, "used up").allowed) == (
        [False, True, False, True, False],
        False,
    )
    limiter.reset(DAILY, "today")
    assert limiter.peek(DAILY, "today").remaining == 1000
    limiter.close()
