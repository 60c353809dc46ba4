"""Decisions, Remaining, Reset and Retry-After, beside a naive model of each algorithm."""

import math
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from hypothesis import given, settings
from hypothesis import strategies as st

from throttle_core import Limiter, Rule

from . import oracles

LIMITS = st.integers(1, 8) | st.integers(9, 64)
PERIODS = st.sampled_from([1000, 2500, 60_000]) | st.integers(1, 100_000)
# Each step waits so many periods, spends, and may then settle one of the charges so far.
STEPS = st.lists(
    st.tuples(
        st.sampled_from([0, 0, 0, 0.001, 0.1, 0.5, 1, 2]) | st.floats(0, 1.2),
        st.sampled_from([1, 1, 1, 2, 3, 7]),
        st.none() | st.tuples(st.integers(0, 3), st.integers(0, 12)),
    ),
    min_size=10,
    max_size=60,
)


def play(rule, oracle, period, steps, now=0):
    limiter, unsettled = Limiter(rules=rule), []
    for wait, cost, settlement in steps:
        now += round(wait * period)
        fits = cost <= oracle.remaining(now)
        decision = limiter.hit(rule, "ann", cost=cost, now=now / 1000)
        assert (decision.allowed, decision.limit) == (fits, oracle.capacity)
        if fits:
            unsettled.append((decision, cost, oracle.spend(now, cost)))
        assert decision.remaining == max(oracle.remaining(now), 0)
        if fits and decision.remaining:
            assert decision.reset == math.ceil((oracle.resets_at(now) - now) / 1000)
        elif cost <= oracle.capacity:
            check_the_wait(limiter, rule, oracle, now, 1 if fits else cost, decision.reset)
            assert decision.retry_after == (None if fits else decision.reset)
        else:
            assert decision.retry_after is None
        if settlement and unsettled:
            which, true_cost = settlement
            decision, cost, charge = unsettled.pop(-1 - which % len(unsettled))
            limiter.settle(decision, true_cost, now=now / 1000)
            oracle.settle(now, charge, true_cost - cost)


def check_the_wait(limiter, rule, oracle, now, cost, wait):
    for seconds, passes in (wait - 1, False), (wait, True):
        then = now + 1000 * seconds
        assert (cost <= oracle.remaining(then)) == passes
        assert limiter.peek(rule, "ann", cost=cost, now=then / 1000).allowed == passes


@given(LIMITS, PERIODS, STEPS)
def test_the_sliding_log(limit, period, steps):
    rule = Rule(f"{limit}/{period}ms", algorithm="sliding-log")
    play(rule, oracles.Log(limit, period), period, steps)


@given(LIMITS, PERIODS, st.none() | LIMITS, STEPS)
def test_the_token_bucket(limit, period, burst, steps):
    rule = Rule(f"{limit}/{period}ms", algorithm="token-bucket", burst=burst)
    play(rule, oracles.Bucket(limit, period, burst), period, steps)


@given(LIMITS, PERIODS, STEPS)
def test_the_fixed_window(limit, period, steps):
    rule = Rule(f"{limit}/{period}ms", algorithm="fixed-window")
    play(rule, oracles.Fixed(limit, period), period, steps)


UNITS = {
    "minute": (60_000, "%F %R %z"),
    "hour": (3_600_000, "%F %H %z"),
    "day": (86_400_000, "%F"),
    "week": (7 * 86_400_000, "%G %V"),
    "month": (30 * 86_400_000, "%Y %m"),
    "year": (365 * 86_400_000, "%Y"),
}
ZONES = ["UTC", "America/New_York", "Asia/Kathmandu", "America/St_Johns", "America/Santiago"]
NEAR_CHANGES = [(2027, 3, 14, 4), (2027, 11, 7, 3), (2027, 4, 3, 20), (2028, 2, 28), (2027, 12, 31)]


@given(
    st.integers(1, 8),
    st.sampled_from(list(UNITS)),
    st.sampled_from(ZONES),
    st.sampled_from(NEAR_CHANGES),
    STEPS,
)
def test_the_calendar(limit, unit, zone, start, steps):
    period, label = UNITS[unit]
    now = round(datetime(*start, tzinfo=UTC).timestamp() * 1000)
    rule = Rule(f"{limit}/{unit}", algorithm="calendar", timezone=zone)
    play(rule, oracles.Calendar(limit, label, ZoneInfo(zone)), period, steps, now)


@settings(max_examples=20)
@given(st.integers(65, 400), st.randoms(use_true_random=True))
def test_a_full_log_never_admits_too_much_and_loses_little(limit, random):
    limiter = Limiter(limit=f"{limit}/minute", algorithm="sliding-log")
    admitted, exact, now = oracles.Log(limit, 60_000), oracles.Log(limit, 60_000), 0
    for _ in range(3 * limit):
        now += random.randrange(80_000 // limit)
        if limiter.hit("default", "ann", now=now / 1000):
            admitted.spend(now, 1)
            assert admitted.remaining(now) >= 0
        if exact.remaining(now):
            exact.spend(now, 1)
    assert len(admitted.admitted) >= 0.97 * len(exact.admitted)
