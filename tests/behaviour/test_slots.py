"""Concurrency limits, in every store, by the sync calls and the async ones."""

import asyncio

import http_sf
import pytest
from hypothesis import given
from hypothesis import strategies as st

from throttle_core import ConfigError, Limiter, Rule, StoreError

from ..support.loops import until
from ..support.sites import CLIENT
from ..support.stores import FlakyStore

TWO = Rule("2 at once", name="two")


def free(site, rule=TWO, key="ann"):
    return site.call("peek", rule, key).quotas[-1].remaining


def test_slots_are_taken_and_given_back(make_site):
    site = make_site(rules=TWO)
    first, second, third = [site.call("hit", TWO, "ann") for _ in range(3)]
    assert [bool(first), bool(second), bool(third)] == [True, True, False]
    assert (third.reason, third.retry_after, third.lease, first.lease) == ("limited", 1, None, 60)
    assert [(q.limit, q.period, q.remaining) for q in first.quotas] == [(2, 0, 1)]
    assert [site.call("release", each) for each in (first, first, third)] == [True, False, False]
    assert (first.lease, free(site)) == (None, 1)
    assert site.call("hit", TWO, "ann"), "a refusal for slots is never repeated from memory"


def test_a_request_takes_its_cost_and_is_charged_all_or_none(make_site):
    rule = Rule("3 at once; 5/minute", name="both")
    site = make_site(rules=rule)
    held = site.call("hit", rule, "ann", cost=2)
    assert [q.remaining for q in site.call("hit", rule, "ann", cost=2).quotas] == [3, 1]
    site.call("release", held)
    site.call("release", site.call("hit", rule, "ann", cost=3))
    refused = site.call("hit", rule, "ann")
    assert (refused.retry_after, [q.remaining for q in refused.quotas]) == (60, [0, 3])
    assert site.call("hit", rule, "bob", cost=4).retry_after is None


def test_a_lease_ends_unless_it_is_renewed(make_site, clock, caplog):
    rule = Rule("2 at once", name="two", lease="30s")
    site = make_site(rules=rule)
    kept, lost = site.call("hit", rule, "ann"), site.call("hit", rule, "ann")
    clock.advance(29.999)
    assert (site.call("renew", kept), free(site, rule)) == (True, 0)
    clock.advance(0.001)
    assert site.call("hit", rule, "ann")
    assert (site.call("renew", lost), site.call("release", lost), free(site, rule)) == (0, 0, 0)
    assert (site.call("release", kept), free(site, rule)) == (True, 1)
    assert ["under rule 'two': its slot expired" in each for each in caplog.messages] == [True]


def test_after_a_reset_a_release_frees_nobody_elses_slot(make_site, clock):
    site = make_site(rules=TWO)
    old = site.call("hit", TWO, "ann")
    site.call("reset", TWO, "ann")
    clock.advance(1)
    site.call("hit", TWO, "ann")
    assert (site.call("renew", old), site.call("release", old), free(site)) == (False, False, 1)


def test_no_settlement_touches_a_slot(make_site):
    rule = Rule("2 at once; 900/hour", name="model", count_if=lambda status: False, ban=60)
    site = make_site(rules=rule)
    settled, uncounted = site.call("hit", rule, "ann"), site.call("hit", rule, "ann")
    assert site.call("settle", settled, 500)
    site.call("finish", uncounted, 200)
    assert [q.remaining for q in site.call("peek", rule, "ann").quotas] == [400, 0]


def test_a_refusal_for_slots_starts_no_ban(make_site):
    rule = Rule("1 at once; 2/minute", name="one", ban="1h")
    site = make_site(rules=rule)
    held = site.call("hit", rule, "ann")
    assert site.call("hit", rule, "ann").retry_after == 1
    site.call("release", held)
    assert site.call("hit", rule, "ann")
    assert site.call("hit", rule, "ann").retry_after == 3600


def test_a_release_reaches_the_calls_that_joined(make_site):
    site = make_site(rules=TWO)
    request = site.call("hit", Rule("9/minute", name="rate"), "ann")
    first, _ = [site.call("hit", TWO, "ann", within=request) for _ in range(2)]
    for _ in range(200):  # More than a ledger keeps.
        site.call("hit", Rule("900/minute", name="message"), "ann", within=request)
    assert (site.call("release", first), request.lease, free(site)) == (True, 60, 1)
    assert (site.call("release", request), request.lease, free(site)) == (True, None, 2)


def test_a_dry_run_holds_slots_and_refuses_nobody(make_site):
    rule = Rule("1 at once", name="trial", dry_run=True)
    site = make_site(rules=rule)
    first, second = site.call("hit", rule, "ann"), site.call("hit", rule, "ann")
    assert (second.allowed, second.would_refuse) == (True, ("trial",))
    assert [site.call("release", each) for each in (second, first)] == [False, True]


def test_headers_speak_of_slots_only_to_explain_a_refusal(make_site):
    site = make_site(limit="1 at once; 9/minute", headers=["ratelimit", "draft-10"])
    passed = site.get()
    assert (passed.figures, passed.headers["RateLimit-Policy"]) == (
        (9, 8, 60),
        '"default";q=9;w=60',
    )
    site.call("hit", "default", CLIENT)
    refused = site.get()
    assert (refused.status, refused.figures, refused.retry_after) == (429, (1, 0, 1), 1)
    policies = http_sf.parse(refused.headers["RateLimit-Policy"].encode(), tltype="list")
    assert policies[1] == ("default:at-once", {"q": 1, "qu": "concurrent-requests"})
    assert refused.json["violated-policies"] == ["default:at-once"]
    assert make_site(limit="1 at once").get().figures is None


def test_a_later_refusal_does_not_blame_the_requests_own_slot():
    limiter = Limiter()
    request = limiter.hit(Rule("1 at once", name="one", ban=9), "ann", now=0)
    rate = Rule("5/minute", name="rate")
    limiter.hit(rate, "ann", cost=5, now=0)
    assert dict(limiter.finish(request, 200)) == {}
    refused = limiter.hit(rate, "ann", within=request, now=0)
    assert (refused.limit, refused.retry_after) == (5, 60)


@pytest.mark.parametrize("policy", ["allow", "local"])
def test_in_an_outage_a_release_raises_nothing_and_the_lease_frees_the_slot(clock, policy):
    store = FlakyStore()
    limiter = Limiter(store=store, clock=clock, on_store_error=policy)
    before = limiter.hit(TWO, "ann", cost=2)
    store.fail()
    assert (limiter.renew(before), limiter.release(before)) == (False, False)
    during = limiter.hit(TWO, "ann", cost=2)
    assert bool(limiter.hit(TWO, "ann")) == (policy == "allow")
    assert limiter.release(during) == (policy == "local")
    assert limiter.hit(TWO, "ann")
    store.recover()
    clock.advance(59)
    assert not limiter.hit(TWO, "ann")
    clock.advance(1)
    assert limiter.hit(TWO, "ann", cost=2)


@pytest.mark.parametrize("were_made", [[True], [False], [True, False], [False, True], [True, True]])
def test_a_renewal_that_got_no_answer_may_have_been_made(clock, were_made):
    class Mute(FlakyStore):
        def apply(self, batch):
            if not faults:
                return super().apply(batch)
            if faults.pop():
                super().apply(batch)
            raise StoreError("no reply")

    faults, limiter = [], Limiter(store=Mute(), clock=clock)
    mine = limiter.hit(TWO, "ann")
    for is_made in were_made:
        clock.advance(15)
        faults.append(is_made)
        assert not limiter.renew(mine)
    for _ in range(3):
        clock.advance(20)
        assert (limiter.renew(mine), limiter.peek(TWO, "ann").remaining) == (True, 1)
    assert (limiter.release(mine), limiter.peek(TWO, "ann").remaining) == (True, 2)


def test_a_release_while_a_renewal_is_on_its_way(clock):
    class Slow(FlakyStore):
        async def aapply(self, batch):
            await asyncio.sleep(0)
            return self.apply(batch)

    async def race():
        mine, _ = await limiter.ahit(TWO, "ann"), await limiter.ahit(TWO, "ann")
        clock.advance(1)
        await asyncio.gather(limiter.arenew(mine), limiter.arenew(mine), limiter.arelease(mine))

    limiter = Limiter(store=Slow(), clock=clock)
    asyncio.run(race())
    assert limiter.peek(TWO, "ann").remaining == 1
    clock.advance(59)
    assert limiter.peek(TWO, "ann").remaining == 2


@pytest.mark.parametrize("store_url", ["redis", "sqlite", "postgres"], indirect=True)
def test_a_call_that_is_cancelled_on_its_way_to_the_store_keeps_no_slot(store_url, clock):
    limiter = Limiter(store=store_url, clock=clock, namespace="cancelled")
    rule = Rule("50 at once", name="many")

    async def all_are_free():
        return (await limiter.apeek(rule, "ann")).remaining == 50

    async def cancel_at_each_turn():
        await limiter.aclear()
        for turns in range(20):
            call = asyncio.create_task(limiter.ahit(rule, "ann"))
            for _ in range(turns):
                await asyncio.sleep(0)
            if not call.cancel():
                await limiter.arelease(call.result())
        await asyncio.gather(call, return_exceptions=True)
        await limiter.ahit(Rule("1/minute", name="after-them-all"), "ann")
        await until(all_are_free)
        await limiter.aclose()

    asyncio.run(cancel_at_each_turn())


STEPS = st.tuples(
    st.sampled_from([0, 0, 1, 400, 999, 1000]),
    st.sampled_from(["hit", "hit", "release", "renew"]),
    st.integers(1, 3),
)


@given(st.integers(3, 6), st.lists(STEPS, max_size=60))
def test_against_a_model_in_which_each_lease_has_an_owner(limit, steps):
    rule, limiter = Rule(f"{limit} at once", name="r", lease=1), Limiter()
    now, decisions, leases = 0, [], {}
    for wait, action, number in steps:
        now += wait
        leases = {owner: lease for owner, lease in leases.items() if lease[0] > now}
        if action == "hit":
            decisions.append(decision := limiter.hit(rule, "k", cost=number, now=now / 1000))
            assert bool(decision) == (sum(n for _, n in leases.values()) + number <= limit)
            leases |= {decision: (now + 1000, number)} if decision else {}
        elif decisions:
            decision = decisions[-number % len(decisions)]
            lease = leases.pop(decision, None)
            assert getattr(limiter, action)(decision, now=now / 1000) == bool(lease)
            leases |= {decision: (now + 1000, lease[1])} if lease and action == "renew" else {}
        left = limiter.peek(rule, "k", now=now / 1000).remaining
        assert left == limit - sum(n for _, n in leases.values())


@pytest.mark.parametrize("text", ["1000 at once", " 1,000  AT ONCE\r\n", "1000 at-once"])
def test_spellings(text):
    assert Rule(text).rates == ((1000, 0),)


@pytest.mark.parametrize(
    ("limit", "options", "fix"),
    [
        ("1001 at once", {}, "use 1 to 1,000 at once"),
        ("0 at once", {}, "use 1 to 1,000 at once"),
        ("3 at a time", {}, '"3 at once"'),
        ("5/minute", {"lease": 30}, 'for a rate like "3 at once"'),
        ("3 at once", {"lease": 0}, "use a duration"),
        ("3 at once; 9/s", {"cost": 4, "burst": 9}, "at most the limit, 3"),
        ("3 at once", {"burst": 2}, 'for a rate like "5/second"'),
        ("5/s", {"max_delay": 2, "algorithm": "sliding-log"}, 'algorithm="token-bucket"'),
        ("5/day", {"max_delay": 2, "timezone": "UTC"}, "drop one"),
    ],
)
def test_mistakes(limit, options, fix):
    with pytest.raises(ConfigError, match=fix):
        Rule(limit, **options)


@pytest.mark.parametrize("options", [{"burst": 5}, {"algorithm": "calendar"}, {"max_delay": 1}])
def test_slots_go_with_any_algorithm(options):
    rule, limiter = Rule("1 at once; 5/day", name="r", **options), Limiter()
    assert [bool(limiter.hit(rule, "ann")) for _ in range(2)] == [True, False]
