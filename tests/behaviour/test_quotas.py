"""A decision's quotas: what is used, which rate refused, and whose counter it is."""

import dataclasses
import re

import pytest

from throttle_core import (
    Limiter,
    Quota,
    RequestInfo,
    Rule,
    header,
)

from ..stores.test_plugins import install  # noqa: F401
from ..support.sites import CLIENT
from ..support.stores import FlakyStore

TOKENS = Rule("5000/day", name="tokens", cost=100)
ADDRESS = "203.0.113.9"


def read_all(quota):
    return {name: getattr(quota, name) for name in dir(quota) if not name.startswith("_")}


def summary(quotas):
    return [(quota.rule, quota.used, quota.remaining) for quota in quotas]


@pytest.mark.parametrize(
    "algorithm", ["sliding-window", "sliding-log", "token-bucket", "fixed-window", "calendar"]
)
def test_used_exceeds_the_limit_after_a_settlement_that_overdrew(make_site, algorithm):
    site, rule = make_site(limit="9/minute"), TOKENS.replace(algorithm=algorithm)
    decision = site.call("hit", rule, "ann")
    site.call("settle", decision, 9000)
    assert summary(decision.quotas) == [("tokens", 100, 4900)]
    assert summary(decision.all_quotas) == [("tokens", 9000, 0)]
    assert summary(site.call("peek", rule, "ann").quotas) == [("tokens", 9000, 0)]


def test_a_quota_is_a_plain_frozen_dataclass():
    (quota,) = Limiter().hit(TOKENS, "ann", now=0).quotas
    plain = Quota("tokens", "ann", 5000, 86_400, 4900, 86_400)
    assert quota != plain
    assert quota == dataclasses.replace(plain, used=100, included=5000, client=quota.client)
    assert dataclasses.asdict(quota)["used"] == 100
    with pytest.raises(dataclasses.FrozenInstanceError):
        quota.used = 0


def test_all_quotas_has_each_counter_of_the_joined_calls_once_and_the_tightest_first(clock):
    limiter = Limiter(limit="50/minute", clock=clock)
    decision = limiter.decide(RequestInfo(remote_addr=CLIENT), clock())
    first = limiter.hit([TOKENS, Rule("3 at once", name="slots")], within=decision)
    clock.advance(10)
    limiter.hit(TOKENS, within=decision)
    limiter.settle(decision, 7, rule="tokens")
    assert summary(decision.all_quotas) == [
        ("slots", 1, 2),
        ("default", 1, 49),
        ("tokens", 107, 4893),
    ]
    assert decision.all_quotas[1].reset == 50
    assert [quota.rule for quota in first.all_quotas] == ["slots", "tokens"]
    assert summary(decision.quotas) == [("default", 1, 49)]


class TestQuotas:
    def test_which_rate_refused_and_whether_it_banned(self, make_site, clock):
        def stand():
            site.get()
            return [(q.rule, q.refused, q.dry_run, q.banned_until) for q in seen[-1].quotas]

        rules = [
            Rule("2/minute; 9/hour", name="a", ban="1h"),
            Rule("9/minute", name="b"),
            Rule("1/minute", name="c", dry_run=True),
        ]
        site = make_site(rules=rules, on_decision=(seen := []).append)
        a, b = ("a", False, False, None), ("b", False, False, None)
        assert stand() == [a, a, b, ("c", False, True, None)]
        assert stand() == [a, a, b, c := ("c", True, True, None)]  # The last unit is no refusal.
        banned = ("a", True, False, clock() + 3600)
        assert stand() == stand() == [banned, banned, b, c]

    def test_without_a_ban_only_the_full_rate_refuses(self, make_site):
        site = make_site(limit="1/minute; 9/hour")
        refusals = [site.call("hit", "default", ADDRESS, cost=cost) for cost in (2, 1, 1)]
        assert [[q.refused for q in each.quotas] for each in refusals] == [
            [True, False],
            [False, False],
            [True, False],
        ]

    def test_the_client_is_an_address_a_shown_key_or_a_digest(self, make_site):
        rules = [
            Rule("9/hour", name="address"),
            Rule("9/hour", name="secret", key=header("Key")),
            Rule("9/hour", name="shown", key=lambda r: ("acme", 7), show_key=True),
        ]
        site = make_site(rules=rules)
        site.get(ip="2001:db8::1", headers={"Key": "sk-1"})
        address, secret, shown = (quota.client for quota in site.reached[0].quotas)
        assert (address, shown) == ("2001:db8::/64", "acme, 7")
        assert re.fullmatch(r"#[\w-]{8}", secret)
        for rule, key, client in [
            ("secret", "sk-1", secret),
            ("address", "sk-1", secret),
            ("address", ADDRESS, ADDRESS),
        ]:
            (quota,) = site.call("hit", rule, key).quotas
            assert (quota.key, quota.client) == (key, client)
        assert site.call("hit", "address", "unix").quotas[0].client == "unix"
        assert site.call("hit", "secret", "sk-2").quotas[0].client != secret

    @pytest.mark.parametrize(
        "options",
        [{"algorithm": name} for name in ("sliding-window", "sliding-log", "calendar")]
        + [{"algorithm": "token-bucket", "burst": 3, "max_delay": "1h"}],
    )
    def test_every_store_gives_the_same_quotas(self, options, clock):
        rule = Rule("7/minute", name="r", cost=2, **options)
        limiters = Limiter(clock=clock), Limiter(clock=clock, store=FlakyStore())
        for _ in range(12):
            decisions = [limiter.hit(rule, "key") for limiter in limiters]
            (in_memory,), (shared,) = (each.quotas for each in decisions)
            assert read_all(in_memory) == read_all(shared)
            assert [quota.used for quota in decisions[0].all_quotas] == [in_memory.used]
            clock.advance(7.3)
