"""hit, peek, settle, refund, reset and clear. Under ASGI these are their async versions."""

import asyncio
from secrets import token_hex
from uuid import UUID

import anyio
import pytest

from throttle_core import ConfigError, Limiter, RequestInfo, Rule, everyone, header

from ..support.loops import until
from ..support.sites import CLIENT, OTHER

TOKENS = Rule("100/minute", name="tokens", algorithm="sliding-window")


@pytest.fixture
def site(make_site):
    return make_site(limit="2/minute", safelist="/health", blocklist="/blocked")


def tokens_left(site):
    return site.call("peek", TOKENS, "ann").remaining


def test_hit_charges_and_peek_does_not(site):
    assert site.call("peek", TOKENS, "ann", cost=100).remaining == 100
    decision = site.call("hit", TOKENS, "ann", cost=60)
    assert (bool(decision), decision.remaining, decision.request) == (True, 40, None)
    assert site.call("peek", TOKENS, "ann", cost=41).retry_after == 60
    assert site.call("hit", TOKENS, "ann", cost=41).response.status == 429
    assert site.call("peek", TOKENS, "bob").remaining == 100


def test_peek_starts_no_ban(site, clock):
    rule = Rule("1/minute", name="strict", ban="1h")
    site.call("hit", rule, "ann")
    assert site.call("peek", rule, "ann").reason == "limited"
    clock.advance(60)
    assert site.call("hit", rule, "ann")


def test_a_list_of_rules_is_charged_all_or_none(site):
    rules = [TOKENS, Rule("1/minute", name="calls", path="/ignored", when=lambda r: False)]
    assert [bool(site.call("hit", rules, "ann")) for _ in range(2)] == [True, False]
    assert tokens_left(site) == 99


def test_keys_that_are_spelt_alike_are_one(site):
    uuid = UUID(int=7)
    keys = [42, "42", uuid, str(uuid)]
    assert [site.call("hit", TOKENS, key).remaining for key in keys] == [99, 98, 99, 98]
    with pytest.raises(TypeError, match="not NoneType"):
        site.call("hit", TOKENS, None)


def test_text_is_an_address_only_for_an_own_rule_that_counts_by_address(site):
    site.get()
    assert site.call("peek", "default", f" ::ffff:{CLIENT}").remaining == 1
    namesake = Rule("2/minute", name="default")
    assert site.call("peek", namesake, CLIENT).remaining == 2
    assert site.call("peek", namesake, site.reached[0].request).remaining == 1


def test_the_key_in_a_quota_finds_its_counter(make_site):
    rules = [
        Rule("5/minute", name="a", key=header("X-Key")),
        Rule("5/hour", name="b", key=everyone),
    ]
    site = make_site(limit="5/minute", rules=rules)
    site.get(ip="2001:db8::1", headers={"X-Key": "s3cret"})
    quotas = site.reached[0].quotas
    assert [quota.key for quota in quotas] == ["s3cret", "*", "2001:db8::/64"]
    assert [site.call("peek", quota.rule, quota.key).remaining for quota in quotas] == [4, 4, 4]
    assert "s3cret" not in repr((quotas, site.reached[0], site.reached[0].request))


def test_with_a_request_the_lists_apply(site):
    def reason(path):
        return site.call("hit", TOKENS, RequestInfo(path=path, remote_addr=CLIENT)).reason

    assert [reason("/health"), reason("/blocked"), reason("/")] == ["safelisted", "blocked", "ok"]


def test_peek_with_no_rule_asks_what_decide_would_do(site):
    site.statuses(2)
    assert site.call("peek", None, RequestInfo(remote_addr=CLIENT)).retry_after == 60


def test_a_computed_limit_needs_a_request(site):
    rule = Rule(lambda request: "3/minute", name="plan")
    assert site.call("hit", rule, RequestInfo(remote_addr=CLIENT)).limit == 3
    with pytest.raises(ConfigError, match="rule 'plan' computes its limit from the request"):
        site.call("hit", rule, "ann")


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("defualt", "did you mean 'default'"),
        (Rule("1/minute"), "give it a name="),
        ([], "at least one rule"),
        ([TOKENS, Rule("1/hour", name="tokens")], "two rules are named 'tokens'"),
    ],
)
def test_a_rule_that_cannot_be_told_is_an_error(open_site, rule, message):
    with pytest.raises(ConfigError, match=message):
        open_site(limit="1/minute").call("hit", rule, "ann")


def test_settle_replaces_the_charge_once(site):
    decision = site.call("hit", TOKENS, "ann", cost=10)
    assert [site.call("settle", decision, 30), site.call("refund", decision)] == [True, False]
    assert tokens_left(site) == 70


def test_settle_may_overdraw_and_the_debt_is_waited_off(site, clock):
    site.call("settle", site.call("hit", TOKENS, "ann", cost=0), 200)
    refused = site.call("hit", TOKENS, "ann")
    assert (refused.remaining, refused.retry_after) == (0, 91)


def test_a_charge_settles_in_its_own_window(site, clock):
    decision = site.call("hit", TOKENS, "ann", cost=80)
    clock.advance(90)
    site.call("hit", TOKENS, "ann", cost=10)
    site.call("settle", decision, 20)
    assert tokens_left(site) == 100 - 10 - 20 // 2


def test_nothing_is_given_back_once_the_window_has_gone(site, clock):
    decision = site.call("hit", TOKENS, "ann", cost=80)
    clock.advance(120)
    site.call("hit", TOKENS, "ann", cost=10)
    site.call("refund", decision)
    assert tokens_left(site) == 90


def test_one_rule_of_a_decision_can_be_settled_alone(site):
    calls = Rule("5/minute", name="calls")
    decision = site.call("hit", [TOKENS, calls], "ann")
    site.call("settle", decision, 40, rule="tokens")
    assert (tokens_left(site), site.call("peek", calls, "ann").remaining) == (60, 4)


def test_a_refusal_has_nothing_to_refund(site):
    site.call("hit", TOKENS, "ann", cost=100)
    assert site.call("refund", site.call("hit", TOKENS, "ann", cost=50)) is False
    assert tokens_left(site) == 0


def test_a_settlement_by_the_app_shows_in_the_final_headers(make_site):
    site = make_site(limit="100/minute")
    site.view = lambda decision: site.limiter.settle(decision, 25) and 200
    assert site.get().figures == (100, 75, 60)


def test_reset_forgets_one_client_under_one_rule_with_its_ban(make_site):
    site = make_site(limit="9/minute", rules=[Rule("1/minute; 5/hour", name="strict", ban="1h")])
    site.statuses(2)
    site.statuses(2, ip=OTHER)
    assert site.call("reset", "strict", CLIENT) is True
    assert [site.get().status, site.get(ip=OTHER).status] == [200, 429]
    assert site.call("peek", "default", CLIENT).remaining == 7


def test_clear_forgets_this_namespace_only(site, open_site):
    namespace = site.limiter.options["namespace"] + ":v1"
    neighbour = open_site(limit="2/minute", store=site.limiter.store, namespace=namespace)
    site.statuses(3)
    neighbour.statuses(2)
    assert site.call("clear") is True
    assert [site.get().status, neighbour.get().status] == [200, 429]


def test_now_overrides_the_clock(site, clock):
    site.call("hit", TOKENS, "ann", cost=100, now=clock() - 45)
    assert site.call("peek", TOKENS, "ann").retry_after == 15


def test_a_peek_into_the_future_forgets_nothing(site, clock):
    site.call("hit", TOKENS, "ann", cost=100)
    assert site.call("peek", TOKENS, "ann", now=clock() + 3600).remaining == 100
    assert tokens_left(site) == 0


def test_reset_lifts_a_ban_though_a_computed_limit_skips_the_request(make_site):
    site = make_site(rules=Rule(lambda r: "1/second" if r.path == "/a" else None, ban="1h"))
    site.statuses(2, path="/a")
    site.call("reset", "all", RequestInfo(remote_addr=CLIENT))
    assert site.call("peek", "all", RequestInfo(path="/a", remote_addr=CLIENT)).reason == "ok"


@pytest.mark.parametrize("is_connected", [True, False])
def test_a_client_that_hangs_up_pays_the_true_cost(store_url, clock, is_connected):
    """An `asettle` in a `finally` is carried out, even though its task is being cancelled."""
    tokens, daily = (Rule("50000/day", name=name, cost=500) for name in ("tokens", "daily"))
    limiter = Limiter(store=store_url, clock=clock, namespace=token_hex(6))

    async def is_settled():
        decision = await limiter.apeek([tokens, daily], "ann")
        return [quota.remaining for quota in decision.quotas] == [30_000, 30_000]

    async def main():
        decision = await limiter.ahit(tokens, "ann")
        await limiter.ahit(daily, "ann", within=decision)
        if not is_connected:
            await limiter.aclose()
        # As in Starlette: every await in a cancelled scope raises again.
        with anyio.CancelScope() as scope:
            try:
                scope.cancel()
                await asyncio.sleep(60)
            finally:
                await limiter.asettle(decision, 20_000, rule=[tokens, daily])
        await until(is_settled)
        await limiter.aclose()

    asyncio.run(main())


def test_a_rule_is_not_taken_for_an_earlier_one_of_the_same_name(clock):
    limiter, rule = Limiter(clock=clock), Rule("1/minute", name="a")
    assert limiter.hit(rule, "ann")
    assert limiter.hit(rule.replace(ban="1h"), "ann").retry_after == 3600
