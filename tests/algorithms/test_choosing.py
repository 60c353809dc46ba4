"""The options that choose an algorithm."""

import pytest

from throttle_core import Batch, Change, ConfigError, Limiter, RequestInfo, Rule, advance


@pytest.mark.parametrize(
    ("options", "algorithm"),
    [
        ({}, None),
        ({"algorithm": " Token_Bucket\n"}, "token-bucket"),
        ({"algorithm": "MOVING-WINDOW"}, "sliding-log"),
        ({"algorithm": "sliding_window_counter"}, "sliding-window"),
        ({"algorithm": "fixed window"}, "fixed-window"),
        ({"burst": 3}, "token-bucket"),
        ({"timezone": "UTC"}, "calendar"),
    ],
)
def test_a_rule_names_or_implies_one(options, algorithm):
    assert Rule("5/minute", **options).algorithm == algorithm


@pytest.mark.parametrize(
    ("limit", "options", "fix"),
    [
        ("5/minute", {"algorithm": "tokenbucket"}, "did you mean 'token-bucket'"),
        ("5/minute", {"algorithm": 3}, "use one of 'calendar', 'fixed-window'"),
        ("5/minute", {"algorithm": "fixed-window", "burst": 9}, 'algorithm="token-bucket"'),
        ("5/minute", {"algorithm": "sliding-log", "timezone": "UTC"}, 'algorithm="calendar"'),
        ("5/minute", {"burst": 9, "timezone": "UTC"}, "drop one"),
        ("5/minute; 9/hour", {"burst": 9}, "needs a single rate"),
        *[("5/minute", {"burst": bad}, "from 1 to") for bad in (0, -1, 2.5, "3", True, 10**13)],
        ("5/minute", {"burst": 2, "cost": 3}, "at most the burst, 2"),
        ("5/day", {"timezone": "Europe/Pariss"}, "did you mean 'Europe/Paris'"),
        ("5/day", {"timezone": "Tokyo"}, "did you mean 'Asia/Tokyo'"),
        *[("5/day", {"timezone": bad}, "Europe/") for bad in ("", 2, "../x", "Europe", "x" * 999)],
        *[
            (limit, {"algorithm": "calendar"}, 'like "1000/month"')
            for limit in ("1000 per 30 days", "5/second", "5/60s", "5/2 hours", "5/day; 9/11 days")
        ],
        (5, {"period": 60, "algorithm": "calendar"}, 'like "1000/month"'),
    ],
)
def test_a_bad_choice_names_its_fix(limit, options, fix):
    with pytest.raises(ConfigError, match=fix):
        Rule(limit, **options)


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"algorithm": "leaky"}, "use one of"),
        ({"timezone": "Mars/Olympus"}, "no such zone"),
        ({"algorithm": "calendar", "limit": "5 per 2 days"}, "rule 'default': the calendar"),
        ({"algorithm": "calendar", "rules": Rule("5/s", cost=len)}, "rule 'all': the calendar"),
    ],
)
def test_so_does_a_limiters(options, fix):
    with pytest.raises(ConfigError, match=fix):
        Limiter(**{"limit": "5/day", **options})


def test_a_computed_limit_is_checked_when_it_is_known():
    limiter = Limiter(rules=Rule(lambda request: "1/second; 9/hour", burst=3, name="plan"))
    with pytest.raises(ConfigError, match="rule 'plan': burst= needs a single rate"):
        limiter.decide(RequestInfo(), 0)


def test_the_limiters_is_the_default_for_the_rules_of_hit_too():
    limiter = Limiter(limit="1/day", algorithm="token-bucket")
    rules = [Rule("6/minute", name="a"), Rule("6/minute", name="b", algorithm="fixed-window")]
    assert [quota.reset for quota in limiter.hit(rules, "ann", now=0).quotas] == [10, 60]


def test_a_copy_of_a_rule_differs_only_as_asked():
    rule = Rule(5, "90s", path=["/a", "/b"], methods="post", burst=7, ban=0.5, dry_run=True)
    copy = rule.replace(cost=2)
    public = {name: value for name, value in vars(rule).items() if name[0] != "_"}
    assert {name: getattr(copy, name) for name in public} == {**public, "cost": 2}
    assert rule.replace(path="/c").name == "POST /c"


@pytest.mark.parametrize("kind", ["spnd", "spend-leaky", "ban-log", ""])
def test_an_unknown_kind_is_an_error(kind):
    with pytest.raises(ValueError, match="unknown kind"):
        advance(Batch(["key"], [Change(kind, "rule", 1000, 5, 1)], 0), [None])
