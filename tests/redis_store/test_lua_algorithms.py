"""Each algorithm's Lua beside its Python: every byte and time to live, up to the largest sizes."""

import math
import struct
import time
from datetime import UTC, datetime
from random import Random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from throttle_core import Batch, Change, Limiter, Rule, StoreError
from throttle_redis import RedisStore, _script

KEY, START, LONGEST = "lua:{a}", 1_800_000_000_000, 366 * 86_400_000
COUNTS = st.integers(0, 3) | st.integers(250, 260) | st.integers(0, 10**15)


@pytest.fixture
def agrees(shared_redis):
    store, redis = RedisStore(shared_redis.url, timeout=10), shared_redis.admin

    def check(changes, now):
        """The store's outcome is the Python's, and what it leaves in Redis is the Lua's."""
        keys = [f"{KEY}{number}" for number in range(len(changes))]
        wanted = dict(zip(keys, redis.mget(keys), strict=True))
        sent_at = time.monotonic()
        for key, state, ttl in store.apply(Batch(keys, changes, now)).writes:
            is_emptied = state == b"\xf5" + now.to_bytes(8)
            wanted[key] = None if is_emptied else state
            if not is_emptied:
                left = redis.pttl(key)
                elapsed = 1000 * (time.monotonic() - sent_at)
                assert ttl - elapsed - 10 < left <= max(ttl, 1000)
                redis.persist(key)
        assert redis.mget(keys) == list(wanted.values())

    check.start_afresh = lambda: store.clear(KEY)
    yield check
    store.clear(KEY)
    store.close()


def sizes(largest):
    return st.integers(1, 9) | st.integers(1, largest) | st.integers(max(largest - 9, 1), largest)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["", "-log", "-bucket", "-fixed", "-calendar"])
@settings(phases=[Phase.generate])  # Shrinking against a real store takes minutes.
@given(limit=sizes(10**12), burst=sizes(10**12), period=sizes(LONGEST), data=st.data())
def test_any_history(agrees, suffix, limit, burst, period, data):
    def end_of(now):
        return now - now % period + period

    agrees.start_afresh()
    now, stamps = START, []
    for _ in range(12):
        now += data.draw(st.integers(-2, 3) | st.integers(-period, 2 * period) | st.just(period))
        stamps += [now, now + period, end_of(now)]
        action, sign = data.draw(
            st.sampled_from([("spend", 1), ("spend", 1), ("settle", 1), ("settle", -1)])
        )
        change = Change(
            action + suffix,
            "rule",
            period,
            limit,
            sign * data.draw(sizes(limit) if action == "spend" else sizes(10**15)),
            data.draw(st.sampled_from(stamps)),
            burst=burst if suffix == "-bucket" else 0,
            ends=end_of if suffix == "-calendar" else None,
            max_delay=data.draw(st.just(0) | sizes(LONGEST)) if suffix == "-bucket" else 0,
        )
        agrees([change], now)


@settings(phases=[Phase.generate])
@given(limit=sizes(10**12), period=sizes(LONGEST), data=st.data())
def test_a_log_starts_from_a_window_alike(agrees, limit, period, data):
    agrees.start_afresh()
    now, waits = START, st.integers(-2, 3) | st.integers(-period // 4, period)
    for _ in range(3):
        now += data.draw(waits)
        agrees([Change("spend", "rule", period, limit, data.draw(sizes(limit)))], now)
    for _ in range(3):
        now += data.draw(waits)
        spend = Change("spend-log", "rule", period, 2 * limit, data.draw(sizes(limit)))
        agrees([Change("read", "rule", period), spend], now)


@pytest.mark.slow
@settings(phases=[Phase.generate])
@given(limit=sizes(1000), lease=sizes(LONGEST), data=st.data())
def test_any_history_of_slots(agrees, limit, lease, data):
    agrees.start_afresh()
    now, expiries = START, []
    for _ in range(16):
        now += data.draw(st.integers(-2, 3) | st.integers(-lease // 4, lease // 2))
        expiries.append(now + lease)
        amount = data.draw(st.integers(1, 3) | sizes(limit))
        if sign := data.draw(st.sampled_from([0, 0, 1, -1])):
            stamp = data.draw(st.sampled_from(expiries))
            agrees([Change("settle-places", "rule", lease, limit, sign * amount, stamp)], now)
        else:
            ban = Change("ban", "rule", 5000)
            agrees([ban, Change("spend-places", "rule", lease, limit, amount)], now)


@settings(max_examples=10)
@given(st.sampled_from([3, 10**9]), st.sampled_from([3, 10**8]), st.randoms(use_true_random=True))
def test_a_full_log_merges_alike(agrees, most_units, longest_gap, random):
    agrees.start_afresh()
    now, times = START, []
    for _ in range(120):
        times.append(now := now + random.randint(1, longest_gap))
        action, sign = random.choice([("spend", 1)] * 6 + [("settle", 1), ("settle", -1)])
        amount, charged = sign * random.randint(1, most_units), random.choice(times)
        agrees([Change(f"{action}-log", "rule", LONGEST, 10**12, amount, charged)], now)


@pytest.mark.parametrize("length", [1, 5000, 3_600_000, LONGEST])
def test_a_ban_lives_exactly_as_long_as_it_lasts(agrees, length):
    too_much = Change("spend", "rule", 60_000, 1, 2)
    for now in START, START + length - 1, START + length:
        agrees([Change("ban", "rule", length), too_much], now)
    agrees([Change("unban", "rule", 0)], START + length)


@pytest.mark.slow
@settings(phases=[Phase.generate])
@given(lengths=st.lists(sizes(LONGEST), min_size=2, max_size=20).map(tuple), data=st.data())
def test_any_history_of_strikes(agrees, lengths, data):
    agrees.start_afresh()
    now, strikes = START, Change("strikes", "rule", 0, ban_lengths=lengths)
    for _ in range(14):
        now += data.draw(st.sampled_from([0, 1, *lengths[:3], max(lengths), 2 * max(lengths)]))
        kind = data.draw(st.sampled_from(["ban", "ban", "unban"]))
        ban = Change(kind, "rule", data.draw(st.sampled_from([lengths[0], lengths[0], 0])))
        amount = data.draw(st.sampled_from([0, 2, 2, 2]))
        agrees([ban, strikes, Change("spend", "rule", 60_000, 1, amount)], now)


def test_format_1_of_strikes(server):
    rule = Rule("1/minute", name="a", ban=["1m", "1h"])
    limiter = Limiter(store=server.url + "?timeout=10")
    for _ in range(2):
        limiter.hit(rule, "ann", now=START / 1000)
    limiter.close()
    (key,) = server.admin.keys("throttle:v1:{*}:a:strikes")
    fields = START + 3_660_000, 1, START + 60_000, START
    assert server.admin.get(key) == b"\xfc" + b"".join(each.to_bytes(8) for each in fields)


@pytest.mark.parametrize("codes", [(9, 0), (0, 9)])
def test_an_unknown_kind_is_an_error_that_writes_nothing(server, monkeypatch, codes):
    store = RedisStore(server.url, timeout=10)
    changes = [Change(kind, "rule", 60_000, 5, 1) for kind in ("spend", "from-the-future")]
    with pytest.raises(ValueError, match="unknown kind"):
        store.apply(Batch(["a", "b"], changes, START))
    monkeypatch.setitem(_script._KINDS, "from-the-future", codes)
    with pytest.raises(StoreError, match="unknown kind"):
        store.apply(Batch(["a", "b"], changes, START))
    assert server.admin.keys() == []
    store.close()


def test_format_1_of_the_other_algorithms(server):
    names = ["sliding-log", "token-bucket", "fixed-window", "calendar"]
    limiter = Limiter(limit="1/s", store=server.url + "?timeout=10")
    now = datetime(2027, 1, 15, 8, 0, 20, tzinfo=UTC).timestamp()
    for name in names:
        limiter.hit(Rule("6/minute", name="r", algorithm=name), "ann", cost=2, now=now)
    limiter.hit(Rule("6 at once", name="r"), "ann", cost=2, now=now)
    stored = {key.decode(): server.admin.get(key) for key in server.admin.keys()}
    limiter.close()

    def state(tag, *numbers):
        return bytes([tag, *b"".join(number.to_bytes(8) for number in numbers)])

    at = round(now * 1000)
    assert {key.partition("}")[2]: value for key, value in stored.items()} == {
        ":r:60000:log": state(0xF6, at + 60_000, at, 2),
        ":r:60000:bucket": state(0xF7, at + 20_000, at, 2, 0),
        ":r:places": state(0xFA, at + 60_000, at + 60_000) + (2).to_bytes(2),
        ":r:60000:fixed": state(0xF8, at + 60_000, 2),
        ":r:60000:calendar": state(0xF9, at + 40_000, 2),
    }


@pytest.fixture
def window_agrees(shared_redis):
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
def test_a_share_a_hair_below_a_whole_unit_is_not_rounded_up(window_agrees, period, periods, data):
    # previous * part is one short of a multiple of the period, and far above 2^53.
    part = data.draw(
        st.integers(period // 2, period - 1).filter(lambda n: math.gcd(n, period) == 1)
    )
    previous = -pow(part, -1, period) % period + periods * period
    used = previous * part // period
    for limit, fits in [(used + 1, True), (used, False)]:
        assert (
            window_agrees(0, previous, period - part, Change("spend", "a", period, limit, 1))
            == fits
        )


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
def test_any_state_of_a_window_at_any_time(
    window_agrees, period, current, previous, periods_elapsed, amount, how, charged
):
    kind, sign = how
    change = Change(kind, "a", period, 10**12, sign * amount, START + charged * period)
    admitted = window_agrees(current, previous, round(periods_elapsed * period), change)
    assert admitted or kind == "spend"


@pytest.fixture
def apply_to_log(shared_redis):
    """Applies a change in Redis, checks the bytes against Python's, and counts the entries."""
    store, redis = RedisStore(shared_redis.url, timeout=10), shared_redis.admin

    def run(change, now):
        ((_, state, _),) = store.apply(Batch([KEY], [change], now)).writes
        redis.persist(KEY)
        assert redis.get(KEY) == state
        return len(state) // 16

    yield run
    store.clear(KEY)
    store.close()


@pytest.mark.parametrize("period", [100, 124, 125, 3_600_000, LONGEST - 1, LONGEST])
@pytest.mark.parametrize("most_units", [1, 10**9])
def test_a_log_merges_alike_under_a_clock_that_runs_forward(apply_to_log, period, most_units):
    dice, now, sizes = Random(period), START, []
    for _ in range(300):
        now += dice.randint(1, max(period // 60, 1))
        amount = dice.randint(1, most_units)
        sizes.append(apply_to_log(Change("spend-log", "rule", period, 10**12, amount), now))
    assert max(sizes) == 64


@pytest.mark.parametrize("period", [1, 61, 3_600_000, LONGEST])
@pytest.mark.parametrize("most_units", [1, 10**12])
def test_a_log_merges_alike_under_a_clock_that_runs_back(apply_to_log, period, most_units):
    dice, now, sizes = Random(period), START, []
    for _ in range(200):
        now -= dice.randint(1, max(period // 8, 2))
        amount = dice.randint(1, most_units)
        sizes.append(apply_to_log(Change("settle-log", "rule", period, 10**12, amount, now), now))
    assert max(sizes) == 64
