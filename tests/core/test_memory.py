"""The memory that a limiter holds in the process."""

import gc
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Barrier

import pytest

from throttle_core import Limiter, MemoryStore, RequestInfo, Rule

from ..support.stores import FlakyStore

RULE = Rule("1/minute", name="rule")


@contextmanager
def traced():
    def held():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        yield held
    finally:
        tracemalloc.stop()


@pytest.fixture
def hasty_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(interval)


def race(work):
    start = Barrier(16)

    def run(_):
        start.wait(30)
        return work()

    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(run, range(16)))


def test_16_threads_never_get_past_the_limit(hasty_threads):
    limiter = Limiter(limit="5/minute")
    requests = [RequestInfo(remote_addr=f"198.51.100.{n}") for n in range(250)]
    passed = race(lambda: [limiter.decide(request, 0).allowed for request in requests])
    assert {sum(column) for column in zip(*passed, strict=True)} == {5}


def test_16_threads_settle_a_charge_once(hasty_threads):
    limiter = Limiter(limit="999/minute")
    decisions = [limiter.hit("default", "a", now=0) for _ in range(200)]
    assert sum(race(lambda: sum(limiter.settle(d, 2, now=0) for d in decisions))) == 200
    assert limiter.peek("default", "a", now=0).remaining == 599


def test_when_full_it_drops_those_seen_longest_ago_and_bans_last(caplog):
    banning = Rule("1/minute", name="banning", ban="1h")
    limiter = Limiter(rules=[RULE], store=MemoryStore(max_keys=20), clock=lambda: 0)
    for rule, key in [(banning, "banned"), (banning, "banned"), (RULE, "idle"), (RULE, "busy")]:
        limiter.hit(rule, key)
    for number in range(100):
        limiter.hit(RULE, number)
        assert not limiter.hit(RULE, "busy")
    assert limiter.peek(RULE, "idle")
    assert limiter.peek(banning, "banned").reason == "banned"
    assert ["memory store is full" in message for message in caplog.messages] == [True]


def test_the_memory_of_expired_clients_is_given_back():
    limiter = Limiter(limit="1/minute")
    with traced() as held:
        for number in range(5000):
            limiter.hit(RULE, number, now=number / 1000)
        full = held()
        limiter.hit(RULE, "late", now=126)
        assert held() < full / 50


@pytest.mark.parametrize(
    "store", [lambda: MemoryStore(max_keys=500), FlakyStore], ids=["memory", "shared"]
)
@pytest.mark.slow
def test_no_cache_grows_without_bound(store):
    rule = Rule(lambda r: f"{r.query}/ms", path="/{any}", cost=lambda r: int(r.query))
    limiter = Limiter(rules=[rule], store=store())

    def most_blocks_held(thousands):
        held = []
        for thousand in thousands:
            for number in range(1000 * thousand + 1, 1000 * thousand + 1001):
                peer = f"10.0.{number >> 8}.{number & 255}"
                request = RequestInfo(path=f"/{number}", remote_addr=peer, query=str(number))
                assert [limiter.decide(request, number).allowed for _ in "12"] == [True, False]
            held.append(sys.getallocatedblocks())
        return max(held)

    gc.collect()
    # A cache with no bound would hold several blocks for each of the later 10,000 clients.
    assert most_blocks_held(range(10)) + 20_000 > most_blocks_held(range(10, 20))


def test_a_long_key_is_held_in_a_bounded_form():
    limiter = Limiter(limit="1/minute")
    with traced() as held:
        for number in range(20):
            limiter.hit(RULE, f"{number}" + "k" * 1_000_000, now=0)
        assert held() < 100_000


@pytest.mark.slow
def test_a_large_store_is_exact_until_it_is_full_and_then_drops_the_oldest(caplog):
    banning = Rule("1/minute", name="banning", ban="1h")
    limiter = Limiter(store=MemoryStore(max_keys=12_000), clock=lambda: 0, controls=True)
    limiter.controls.block("192.0.2.1", duration=60)
    assert [bool(limiter.hit(banning, "banned")) for _ in range(2)] == [True, False]

    def known(numbers):
        return sum(not limiter.peek(RULE, number) for number in numbers)

    assert all(limiter.hit(RULE, number) for number in range(11_997))
    assert (known(range(11_997)), caplog.messages) == (11_997, [])
    limiter.reset(RULE, 7)
    assert (bool(limiter.hit(RULE, 7)), bool(limiter.hit(RULE, 8))) == (True, False)
    assert all(limiter.hit(RULE, number) for number in range(12_000, 30_000))
    assert (known(range(5000)), known(range(25_000, 30_000))) == (0, 5000)
    assert 11_000 < known(range(30_000)) <= 12_000
    assert (limiter.peek(banning, "banned").reason, len(limiter.controls.list())) == ("banned", 1)
    limiter.clear()
    assert known(range(30_000)) == 0


@pytest.mark.slow
def test_a_large_store_gives_its_memory_back_over_a_few_requests():
    limiter = Limiter(store="memory://")
    with traced() as held:
        for number in range(20_000):
            limiter.hit(RULE, number, now=0)
        sizes = [held()]
        for _ in range(5):
            limiter.hit(RULE, "late", now=126)
            sizes.append(held())
    assert sizes[0] / 2 < sizes[1] < sizes[0]
    assert sizes[-1] < sizes[0] / 50


@pytest.mark.parametrize("algorithm", ["sliding-window", "sliding-log", "token-bucket"])
def test_a_flood_of_light_keys_does_not_evict_clients_that_have_used_their_limit(algorithm):
    login = Rule("5/hour", name="login", algorithm=algorithm)
    limiter = Limiter(store=MemoryStore(max_keys=6000), clock=lambda: 0)
    for client in range(100):
        limiter.hit(login, f"guesser {client}", cost=5 - client % 2)
    assert all(limiter.hit(login, number) for number in range(15_000))
    remaining = [limiter.peek(login, f"guesser {client}").remaining for client in range(100)]
    assert remaining == [0, 1] * 50


def test_a_store_that_is_full_of_heavy_keys_still_counts_a_new_client():
    login = Rule("5/hour", name="login")
    limiter = Limiter(store=MemoryStore(max_keys=200), clock=lambda: 0)
    passed = 0
    for number in range(600):
        limiter.hit(login, number, cost=5)
        passed += number >= 400 and number % 10 == 0 and limiter.hit(login, "guesser").allowed
    assert passed == 5
