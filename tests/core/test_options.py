"""Options as people write them, and what each mistake is told."""

import re
from datetime import timedelta

import pytest

from throttle_core import (
    ConfigError,
    Limiter,
    MemoryStore,
    RequestInfo,
    Response,
    Rule,
    everyone,
    header,
    wrap,
)


async def coroutine(*arguments):
    pass


@pytest.mark.parametrize(
    ("arguments", "rates"),
    [
        (["5/minute"], [(5, 60)]),
        ([" 10 PER 15 Minutes\r\n"], [(10, 900)]),
        (["100/hour; 2 / second;"], [(2, 1), (100, 3600)]),
        (["200 per day, 50 per hour"], [(50, 3600), (200, 86400)]),
        ([["1/s", "9/2d"]], [(1, 1), (9, 172_800)]),
        (["1,000/month"], [(1000, 30 * 86400)]),
        (["100/5m"], [(100, 300)]),
        (["9/minute; 5/60s"], [(5, 60)]),
        ([5, 0.5], [(5, 0.5)]),
        (["5", "15m"], [(5, 900)]),
        ([10**12, timedelta(days=366)], [(10**12, 366 * 86400)]),
    ],
)
def test_rates(arguments, rates):
    assert list(Rule(*arguments).rates) == rates


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ({}, "all"),
        ({"path": "/login", "methods": ["post"]}, "POST /login"),
        ({"path": ["/b", "/a"], "methods": "put, GET"}, "GET,PUT /a,/b"),
        ({"path": re.compile("/v[12]")}, "/v[12]"),
    ],
)
def test_default_names(options, name):
    assert Rule("1/s", **options).name == name


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": 5}, 'limit=5: add period=60, or write "5/minute"'),
        ({"limit": True, "period": 1}, "limit=True: use a whole number"),
        ({"limit": 0, "period": 1}, "limit=0: use 1 to 10^12"),
        ({"limit": 10**12 + 1, "period": 1}, "use 1 to 10^12"),
        ({"limit": "5/fortnight"}, "cannot read '5/fortnight'; write rates like"),
        ({"limit": ""}, "write rates like"),
        ({"limit": "1/s;" * 500}, "keep it to 1000 characters"),
        ({"limit": 5, "period": float("nan")}, "period=nan: use seconds"),
        ({"limit": 5, "period": True}, "period=True: use seconds"),
        ({"limit": 5, "period": 0.0001}, "from 1 ms to 366 days"),
        ({"limit": 5, "period": "367d"}, "from 1 ms to 366 days"),
        ({"period": 60}, "period=60: leave it out"),
        ({"path": "login"}, 'start it with a slash: "/login"'),
        ({"path": "/a*"}, "a * can only end a pattern"),
        ({"path": "/*/a"}, "a * can only end a pattern"),
        ({"path": "/a?b=1"}, "the query string is no part"),
        ({"path": "/a, /b"}, "several in a list"),
        ({"path": []}, "name a path"),
        ({"path": "/users/:id"}, "write the placeholder as {id}"),
        ({"path": "/login$"}, "drop the $"),
        ({"path": "ANY /a"}, 'write just "/a"'),
        ({"path": "GET /a", "methods": "POST"}, "each path names its own method"),
        *[({"methods": word}, "leave it out for all") for word in ("all", "*", True)],
        ({"key": header}, 'like header("X-API-Key")'),
        ({"methods": ["/login"]}, 'use "POST"'),
        ({"key": "X-API-Key"}, "use a function that takes (request)"),
        ({"key": lambda: 1}, "must take (request)"),
        *[
            ({name: coroutine}, "not async def")
            for name in ("key", "when", "cost", "limit", "count_if")
        ],
        ({"cost": 6}, "cost=6: no request could pass"),
        ({"cost": -1}, "0 or more"),
        ({"ban": 60, "key": everyone}, "one client could ban them all"),
        ({"ban": True}, "ban=True: use seconds"),
        ({"dry_run": "false"}, "use True or False"),
        ({"name": "a\nb"}, "one line of text"),
        ({"on_store_error": "closed"}, "on_store_error='closed'"),
        ({"method": "POST"}, "no option 'method'; did you mean 'methods'?"),
    ],
)
def test_a_bad_rule_says_how_to_mend_it(options, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Rule(**{"limit": "5/minute", **options})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": None, "period": 60}, "add limit="),
        ({"rules": ["5/minute"]}, "rules='5/minute': use a list like"),
        ({"rules": [Rule("1/s"), Rule("2/m")]}, "two rules are named 'all'"),
        ({"rules": Rule("1/s", name="default")}, "two rules are named 'default'"),
        ({"rules": Rule("1/s", ban=5), "key": everyone}, "could ban them all"),
        ({"whitelist": []}, "there is no option 'whitelist'"),
        ({"safe_list": []}, "did you mean 'safelist'?"),
        ({"safelist": "health"}, 'a path that starts with "/"'),
        ({"blocklist": "10.0.0.1/8"}, 'write "10.0.0.0/8" for the network'),
        ({"trusted_proxies": True}, "the number of proxies"),
        ({"trusted_proxies": "*"}, "addresses, CIDRs"),
        ({"trusted_proxies": 33}, "use 0 to 32"),
        ({"forwarded_header": "HTTP_X_REAL_IP"}, '"X-Real-Ip"'),
        ({"ipv6_prefix": 129}, "from 1 to 128"),
        ({"namespace": "a{b}"}, "no space or brace"),
        ({"on_store_error": "alow"}, "did you mean 'allow'?"),
        ({"headers": "draft10"}, "did you mean 'draft-10'?"),
        ({"headers": True}, "use one of 'draft-10'"),
        ({"response": Response()}, "a function that takes (request, decision)"),
        ({"on_decision": coroutine}, "not async def"),
        ({"clock": 0.0}, "clock=0.0: use a function"),
        ({"enabled": "no"}, "use True or False"),
        ({"store": "localhost:6379"}, "has no scheme"),
        ({"store": "mongodb://ann:hunter2@db"}, 'no installed plugin takes store="mongodb://..."'),
        ({"store": MemoryStore}, "use an instance"),
        ({"store": {}}, "gave a dict, which lacks apply"),
    ],
)
def test_a_bad_limiter_says_how_to_mend_it(options, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as raised:
        Limiter(**{"limit": "5/minute", **options})
    assert isinstance(raised.value, ValueError)
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "make",
    [
        lambda: Response(status=99),
        lambda: Response(body={"error": 1}),
        lambda: Response(headers={"Bad Name": "x"}),
        lambda: header("two words"),
        lambda: MemoryStore(max_keys=0),
    ],
)
def test_other_bad_values(make):
    with pytest.raises(ConfigError, match=r"^\w+=.*: use "):
        make()


def test_a_rule_cannot_be_changed():
    with pytest.raises(AttributeError, match="make a new one with another dry_run"):
        Rule("1/s").dry_run = True


def test_options_make_a_copy_even_from_a_generator():
    limiter = Limiter(rules=(Rule("1/s") for _ in "x"), store=" MEMORY:// ")
    limiter.enabled = False
    copy = Limiter(**limiter.options)
    assert (copy.rules, copy.enabled) == (limiter.rules, False)


def test_a_decision_is_read_only_and_needs_no_clock():
    limiter = Limiter(limit="1/minute", clock=lambda: 1 / 0)
    decision = limiter.decide(request_info=RequestInfo(remote_addr="testclient"), now=0.0)
    (quota,) = decision.quotas
    assert (quota.rule, quota.key) == ("default", "testclient")
    assert (quota.limit, quota.period, quota.remaining, quota.reset) == (1, 60, 0, 60)
    assert limiter.finish(decision, 200) == decision.headers
    with pytest.raises(AttributeError):
        decision.allowed = False
    with pytest.raises(AttributeError):
        quota.used = 0


@pytest.mark.parametrize("url", ["redis://:hunter2@cache", "postgresql://db/app?password=hunter2"])
def test_no_repr_or_error_shows_a_password(url):
    limiter = Limiter(store=url)
    assert (limiter.options["store"], "hunter2" in repr(limiter.options)) == (url, False)
    for mistake in {"limiter": url}, {"limit": "1/hour", "namespace": url + "{"}:
        with pytest.raises(ConfigError) as raised:
            wrap(print, **mistake)
        assert "hunter2" not in str(raised.value)


def test_an_option_cannot_be_set_later_to_no_effect():
    with pytest.raises(AttributeError, match="pass limit="):
        Limiter().limit = "1/hour"
