"""With no `on_store_error`, what guards something goes on counting while the store is down."""

import pytest

from throttle_core import Limiter, Rule, StoreError
from throttle_redis import RedisStore

from ..support.redis_servers import RedisServer
from ..support.sites import CLIENT, OTHER
from ..support.stores import FlakyStore

GUARDS = {
    "ban": {"ban": "1h"},
    "count_if": {"count_if": lambda status: True},
    "calendar": {"algorithm": "calendar"},
}


@pytest.fixture
def store():
    return FlakyStore()


@pytest.mark.parametrize("guard", GUARDS)
@pytest.mark.parametrize(("choice", "last"), [(None, 429), ("allow", 200)])
def test_a_guard_counts_locally_and_a_plain_rate_fails_open(open_site, store, guard, choice, last):
    login = Rule("2/hour", path="/login", **GUARDS[guard])
    site = open_site(limit="1/hour", rules=login, store=store, on_store_error=choice)
    store.fail()
    assert (site.statuses(3, path="/login"), site.statuses(3)) == ([200, 200, last], [200] * 3)


def test_a_concurrency_limit_counts_locally(store):
    store.fail()
    limiter, rule = Limiter(store=store), Rule("1 at once", name="exports")
    first, second = limiter.hit(rule, "ann"), limiter.hit(rule, "ann")
    limiter.release(first)
    assert (first.allowed, second.allowed, limiter.hit(rule, "ann").allowed) == (True, False, True)


@pytest.mark.parametrize(("choice", "last"), [(None, 429), ("allow", 200)])
def test_every_rule_counts_locally_while_the_store_is_full(open_site, store, choice, last):
    site = open_site(limit="5/hour", store=store, on_store_error=choice)
    store.error = StoreError("out of memory", full=True)
    assert site.statuses(6) == [200] * 5 + [last]


def test_filling_a_small_redis_does_not_open_the_login():
    with RedisServer() as redis:
        used = redis.admin.info("memory")["used_memory"]
        redis.admin.config_set("maxmemory", used + 300_000)
        limiter = Limiter(store=RedisStore(redis.url, timeout=10))
        login = Rule("5/hour", name="login")
        assert any(limiter.hit(login, number).degraded for number in range(20_000))
        redis.admin.config_set("maxmemory", 1)  # Or what Redis frees would let some calls in.
        assert sum(limiter.hit(login, "ann").allowed for _ in range(200)) == 5
        limiter.close()


@pytest.mark.parametrize(
    ("rule", "wait"),
    [(Rule("1/minute", ban="10m"), 600), (Rule("1/hour", algorithm="calendar"), 3600)],
    ids=["a ban", "a quota"],
)
def test_a_client_that_was_refused_stays_refused_until_its_wait_ends(
    open_site, store, clock, rule, wait
):
    site = open_site(rules=rule, store=store)
    assert site.statuses(2) == [200, 429]
    store.fail()
    clock.advance(wait - 5)
    assert (site.get().retry_after, site.get(ip=OTHER).status) == (5, 200)
    clock.advance(5)
    assert site.get().status == 200


def test_a_refusal_is_forgotten_once_the_store_has_let_the_client_in(open_site, store, clock):
    site = open_site(rules=Rule("2/hour", ban="1h"), store=store, namespace="shared")
    assert site.statuses(3) == [200, 200, 429]
    Limiter(**site.limiter.options).reset("all", CLIENT)
    clock.advance(1)
    assert site.get().status == 200
    store.fail()
    assert site.get().status == 200


def test_it_remembers_the_latest_10_000_refusals(store, clock):
    limiter, rule = Limiter(store=store, clock=clock), Rule("1/day", name="day", timezone="UTC")
    for number in range(10_001):
        assert [limiter.hit(rule, number).allowed for _ in range(2)] == [True, False]
    store.fail()
    clock.advance(1)
    assert [limiter.hit(rule, number).allowed for number in (0, 1, 10_000)] == [True, False, False]


def test_once_a_stalled_store_has_opened_the_breaker_only_the_probe_waits(open_site, store, clock):
    site = open_site(limit="9/hour", store=store, controls=True)
    store.fail(waited=0.25)
    site.statuses(3)
    for _ in range(12):
        clock.advance(1)
        store.calls = 0
        site.statuses(2)
        with pytest.raises(StoreError):
            site.limiter.shared("value").get()
        assert store.calls == 1
    store.recover()
    clock.advance(1)
    assert site.get().figures is not None


@pytest.mark.parametrize("is_lifted", [False, True])
def test_a_manual_ban_lasts_through_an_outage_unless_it_was_lifted(store, clock, is_lifted):
    rule = Rule("5/hour", name="login", ban="1h")
    limiter = Limiter(store=store, clock=clock)
    limiter.ban(rule, "ann", "1d")
    if is_lifted:
        Limiter(store=store, clock=clock).reset(rule, "ann")
        assert limiter.hit(rule, "ann")
    store.fail()
    assert limiter.hit(rule, "ann").allowed is is_lifted
