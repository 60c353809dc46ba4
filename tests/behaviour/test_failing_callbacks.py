"""A callback that raises is the app's error, and the other rules still count the request."""

import pytest

from throttle_core import Limiter, RequestInfo, Rule

from ..support.sites import CLIENT


def read_body(request):
    raise ValueError("broken JSON")


BROKEN_RULES = {
    "key": Rule("9/hour", name="body", key=read_body),
    "when": Rule("9/hour", name="body", when=read_body, key=lambda request: "a"),
    "cost": Rule("9/hour", name="body", cost=read_body),
    "limit": Rule(read_body, name="body"),
}


@pytest.mark.parametrize("rule", BROKEN_RULES.values(), ids=BROKEN_RULES)
def test_the_error_stands_until_the_other_rules_refuse(make_site, rule):
    site = make_site(limit="3/hour", rules=[rule])
    for _ in range(3):
        with pytest.raises(ValueError, match="broken JSON"):
            site.post()
    assert (site.statuses(2, "POST"), site.reached) == ([429, 429], [])


@pytest.mark.parametrize("option", ["safelist", "blocklist"])
def test_the_same_goes_for_a_test_on_a_list(open_site, option):
    site = open_site(limit="1/hour", **{option: read_body})
    with pytest.raises(ValueError, match="broken JSON"):
        site.get()
    assert (site.get().status, site.reached) == (429, [])


def test_such_a_request_takes_no_slot(make_site):
    site = make_site(limit="1 at once; 5/hour", rules=[BROKEN_RULES["key"]])
    with pytest.raises(ValueError, match="broken JSON"):
        site.get()
    quotas = site.call("peek", "default", CLIENT).quotas
    assert [quota.remaining for quota in quotas] == [4, 1]


def test_a_call_from_app_code_is_all_or_none():
    limiter, request = Limiter(), RequestInfo(remote_addr=CLIENT)
    plain = Rule("3/hour", name="a")
    with pytest.raises(ValueError, match="broken JSON"):
        limiter.hit([plain, BROKEN_RULES["key"]], request)
    assert limiter.peek(plain, request).remaining == 3


@pytest.mark.parametrize(("counted", "remaining"), [(500, 2), (401, 3)])
def test_count_if_takes_such_a_request_for_a_500(make_site, counted, remaining):
    failures = Rule("3/hour", name="failures", count_if=lambda status: status == counted)
    site = make_site(rules=[failures, BROKEN_RULES["key"]])
    with pytest.raises(ValueError, match="broken JSON"):
        site.get()
    assert site.call("peek", failures, CLIENT).remaining == remaining
