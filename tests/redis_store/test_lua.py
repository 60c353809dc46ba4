"""The Lua beside the Python, on states that random histories seldom reach."""

import math
import struct

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from throttle_core import Batch, Change
from throttle_redis import RedisStore

KEY, START, LONGEST = "lua:{a}", 1_800_000_000_000, 366 * 86_400_000


@pytest.fixture
def agrees(shared_redis):
    store, redis = RedisStore(shared_redis.url, timeout=10), shared_redis.admin

    def check(current, previous, elapsed, change):
        """The store's outcome is the Python's, and what it leaves in Redis is the Lua's."""
        before = struct.pack(">Bqqq", 0xC1, START + 2 * change.period, current, previous)
        redis.set(KEY, before)
        outcome = store.apply(Batch([KEY], [change], START + elapsed))
        _, state, ttl = outcome.writes[0] if outcome.writes else (KEY, before, None)
        assert redis.get(KEY) == (None if ttl == 1 else state)
        if ttl and ttl > 1:
            assert ttl - 10_000 < redis.pttl(KEY) <= ttl
        return outcome.admitted

    yield check
    redis.delete(KEY)
    store.close()


@given(st.integers(LONGEST // 2, LONGEST), st.integers(1, 30), st.data())
def test_a_share_a_hair_below_a_whole_unit_is_not_rounded_up(agrees, period, periods, data):
    # previous * part is one short of a multiple of the period, and far above 2^53.
    part = data.draw(
        st.integers(period // 2, period - 1).filter(lambda n: math.gcd(n, period) == 1)
    )
    previous = -pow(part, -1, period) % period + periods * period
    used = previous * part // period
    for limit, fits in [(used + 1, True), (used, False)]:
        assert agrees(0, previous, period - part, Change("spend", "a", period, limit, 1)) == fits


COUNTS = st.integers(0, 3) | st.integers(250, 260) | st.integers(0, 10**15)


@settings(max_examples=500)
@given(
    period=st.sampled_from([60_000, LONGEST]),
    current=COUNTS,
    previous=COUNTS,
    periods_elapsed=st.sampled_from([-0.5, 0, 0.5, 1, 1.5, 2]),
    amount=COUNTS,
    how=st.sampled_from([("spend", 1), ("settle", 1), ("settle", -1)]),
    charged=st.integers(-2, 1),
)
def test_any_state_at_any_time(
    agrees, period, current, previous, periods_elapsed, amount, how, charged
):
    kind, sign = how
    change = Change(kind, "a", period, 10**12, sign * amount, START + charged * period)
    admitted = agrees(current, previous, round(periods_elapsed * period), change)
    assert admitted or kind == "spend"
