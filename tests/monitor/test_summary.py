"""The summary's promises, against exact counts, and its stored form."""

import os
import random
import zlib
from collections import Counter

import pytest

from throttle_core import Limiter, MemoryStore, Rule
from throttle_monitor import _format, _summary, top
from throttle_monitor._summary import Summary, Tally

from .traffic import A, WatchedStore, counts, light, rows, send


def build_stream(shape, chance):
    """10,000 clients in order. Each of "0" to "39" has exactly 1% of them."""
    heavy = [str(number) for number in range(40) for _ in range(100)]
    if shape == "among near equals":
        others = [f"near{number // 99}" for number in range(4950)] + [*map(light, range(1050))]
    else:
        others = [*map(light, range(6000))]
    stream = others + heavy if shape == "late" else heavy + others
    if shape not in ("early", "late"):
        chance.shuffle(stream)
    return stream


@pytest.mark.parametrize("shape", ["early", "late", "spread", "among near equals"])
@pytest.mark.parametrize("publishes_every", [150, 10_000])
def test_one_percent_is_never_missed_or_overstated(worker, publish, shape, publishes_every):
    limiter, rule = worker(), Rule("1000/hour", name="r", show_key=True)
    stream = build_stream(shape, random.Random(0))
    for number, client in enumerate(stream, 1):
        limiter.hit(rule, client)
        if number % publishes_every == 0:
            publish()
    publish()
    found, truth = counts(limiter), Counter(stream)
    assert found.keys() >= set(map(str, range(40)))
    assert all(truth[client] - 100 < count <= truth[client] for client, count in found.items())


@pytest.mark.parametrize("seed", range(20))
def test_the_floors_bound_what_any_merge_of_summaries_has_lost(seed, monkeypatch):
    monkeypatch.setattr(_summary, "KEPT", 4)
    monkeypatch.setattr(_summary, "MOST_ROWS", 12)
    chance, whole, part = random.Random(seed), Summary(), Summary()
    requests, refusals = Counter(), Counter()
    for _ in range(2000):
        key = "r", str(chance.choice([chance.randrange(5), chance.randrange(60)]))
        refused = int(chance.random() < (0.9 if key[1] == "33" else 0.01))
        part.ensure_row(key).add(Tally(1, refused, 1, refused))
        requests[key] += 1
        refusals[key] += refused
        if chance.random() < 0.02:
            whole.merge(part)
            part = Summary()
            assert 5 * whole.floor <= requests.total()
            assert 5 * whole.refusal_floor <= refusals.total()
            for each, count in requests.items():
                row = whole.rows.get(each, Tally())
                assert count - whole.floor <= row.requests <= count
                assert refusals[each] - whole.refusal_floor <= row.refused <= refusals[each]
    assert whole.floor > 0


def test_a_light_client_that_is_refused_or_banned_is_kept_among_heavier_ones(worker, publish):
    limiter = worker(limit="4/hour", rules=Rule("1/hour", name="login", path="/login", ban="1h"))
    send(limiter, A, 2, "/login")
    limiter.hit("default", "198.51.100.7", cost=5)
    for number in range(1200):
        send(limiter, light(number), 3)
    publish()
    assert {row.client for row in top(limiter, refused=True)} == {A, "198.51.100.7"}
    for number in range(200):
        send(limiter, light(number), 5)
    publish()
    assert [row.client for row in top(limiter) if row.banned_until] == [A]


def test_a_hundred_rows_a_minute_are_exact(worker, publish, clock):
    limiter, truth = worker(limit="1000/second"), Counter()
    chance = random.Random(1)
    for minute in range(3):
        for _ in range(6):
            for client in (light(50 * minute + chance.randrange(100)) for _ in range(200)):
                truth[client] += len(send(limiter, client))
            publish()
            clock.advance(10)
    assert counts(limiter) == truth


@pytest.mark.slow
def test_the_size_in_the_store_does_not_grow_with_time_or_with_recycled_workers(
    worker, publish, clock
):
    store = WatchedStore()
    for _ in range(30):
        clock.advance(61 * 60)
        for _ in range(9):
            send(limiter := worker(limit="99/second", store=store), A)
        publish()
    assert len(store.shared) == 20 * (1 + 8) + 2 * 28 * (1 + 4)
    assert counts(limiter, since="30s") == {A: 9}
    assert counts(limiter, since="24h") == {A: 9 * 24}


def test_the_largest_summary_fits_a_shared_value():
    def noise(length):
        return bytes(byte % 128 for byte in os.urandom(length)).decode()

    summary = Summary()
    for _ in range(2 * _summary.KEPT + _summary.KEPT_BANS):
        key = noise(_format.LONGEST_RULE), noise(_format.LONGEST_CLIENT)
        summary.rows[key] = Tally(address=noise(500))
    page = _format.encode_summary(0, summary)
    assert Limiter().shared("page").swap(None, zlib.decompress(page) + bytes(100), 1)
    assert _format.decode_summary(0, page).rows.keys() == summary.rows.keys()


INDEX = bytes.fromhex("0000000001c9c380 0001")
PAGE = (
    bytes.fromhex("0000000001c9c380" + "0000000000000000" * 2)
    + bytes.fromhex("0000000000000003 0000000000000002" * 2)
    + bytes.fromhex("41dad2780400000041dad27480000000 01 0b 0b")
    + b"r203.0.113.9203.0.113.9"
)


def test_stored_format_1(worker, publish):
    """Workers of two releases share these bytes during a deploy, so they must never change."""
    limiter = worker(rules=Rule("1/hour", name="r", ban="1h"))
    send(limiter, A, 3)
    publish()
    assert limiter.shared("top/1/0").get() == INDEX
    assert zlib.decompress(limiter.shared("top/1/0/0").get()) == PAGE


@pytest.mark.parametrize(
    "damaged",
    [b"", b"junk", zlib.compress(PAGE)[:-3], zlib.compress(PAGE[:40]), zlib.compress(bytes(10**7))],
    ids=range(5),
)
def test_a_damaged_page_is_read_as_empty(worker, publish, damaged):
    store = MemoryStore()
    one, two = (worker(limit="9/hour", store=store) for _ in "12")
    send(one, A, 5)
    publish()
    send(two, A)
    publish()
    page = one.shared("top/1/0/0")
    assert page.swap(page.get(), damaged, "1m")
    assert rows(one) == [("default", A, A, 1, 0, None)]
    send(one, A)
    publish()
    assert counts(one) == {A: 2}
