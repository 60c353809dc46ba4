"""Costs, and limits that are worked out for each request."""

import pytest

from throttle_core import ConfigError, Rule


def by_query(request):
    return int(request.query)


def test_a_request_spends_its_cost_and_a_cheaper_one_may_still_fit(make_site):
    site = make_site(rules=[Rule("10/minute", cost=by_query)])
    assert site.get(query="7").figures == (10, 3, 60)
    refused = site.get(query="4")
    assert (refused.status, refused.figures) == (429, (10, 3, 60))
    assert site.get(query="3").figures == (10, 0, 60)


def test_cost_0_passes_a_full_limit_and_shows_in_no_header(make_site):
    site = make_site(rules=[Rule("1/minute", cost=by_query)])
    site.get(query="1")
    free = site.get(query="0")
    assert (free.status, free.figures) == (200, None)


@pytest.mark.parametrize("cost", [11, 10**40])
def test_a_cost_that_can_never_fit_says_so_and_starts_no_ban(make_site, cost):
    site = make_site(rules=[Rule("10/minute", cost=by_query, ban="1h")])
    reply = site.get(query=str(cost))
    assert (reply.status, reply.retry_after, reply.figures) == (429, None, (10, 10, 60))
    assert "will not help" in reply.json["detail"]
    assert site.get(query="10").status == 200


def test_a_limit_can_be_rates_an_int_or_none(make_site):
    plans = {"free": "1/minute", "paid": 3, "both": ["2/second", "9/hour"], "staff": None}
    site = make_site(rules=[Rule(lambda r: plans[r.query], 30, key=lambda r: r.query)])
    figures = [site.get(query=plan).figures for plan in plans]
    assert figures == [(1, 0, 60), (3, 2, 30), (2, 1, 1), None]


def test_a_skipped_rule_does_not_replace_the_default(open_site):
    site = open_site(limit="1/minute", rules=[Rule(lambda request: None, path="/")])
    assert site.statuses(2) == [200, 429]


async def later(*arguments):
    return 1


@pytest.mark.parametrize(
    ("option", "result"),
    [
        *[("cost", bad) for bad in (-1, 1.5, True, None, "2", later)],
        *[("limit", bad) for bad in ("5/fortnight", 5, -1, True, 2.5, [], later)],
        *[(option, later) for option in ("key", "when", "count_if")],
    ],
)
def test_a_callback_that_returns_something_unusable_names_its_rule(open_site, option, result):
    options = {"limit": "5/minute", option: lambda _: result() if result is later else result}
    site = open_site(rules=[Rule(**options, name="the-rule")])
    with pytest.raises(ConfigError, match=f"rule 'the-rule'.* {option}"):
        site.get()


@pytest.mark.parametrize("key", [1.5, True, b"secret", ["a", "b"]])
def test_a_key_of_another_type_is_a_type_error_that_hides_it(open_site, key):
    site = open_site(rules=[Rule("5/minute", key=lambda request: key, name="the-rule")])
    with pytest.raises(TypeError, match=f"rule 'the-rule'.*not {type(key).__name__}$"):
        site.get()
