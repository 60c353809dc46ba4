"""Dry runs, `on_decision`, and when a refusal is reported."""

import asyncio

import pytest

from throttle_core import Limiter, Rule, header

from ..support.sites import CLIENT


def test_a_dry_run_reports_and_refuses_nothing(make_site, caplog):
    trial = Rule("1/minute", name="trial", key=header("X-Key"), dry_run=True)
    site = make_site(limit="9/minute", rules=[trial], headers=["ratelimit", "draft-10"])
    replies = [site.get(headers={"X-Key": "s3cret"}) for _ in range(2)]
    assert [(reply.status, reply.figures) for reply in replies] == [
        (200, (9, 8, 60)),
        (200, (9, 7, 60)),
    ]
    assert "trial" not in str(replies[1].headers.raw)
    assert [decision.would_refuse for decision in site.reached] == [(), ("trial",)]
    assert caplog.messages == [f"Dry run: rule 'trial' would refuse a request from '{CLIENT}'."]


def test_a_dry_run_counts_and_bans_as_if_enforced(make_site, clock):
    site = make_site(rules=[Rule("1/minute", ban="10m", dry_run=True)])
    for wait in (0, 0, 599, 1):
        clock.advance(wait)
        assert site.get().figures is None
    assert [bool(decision.would_refuse) for decision in site.reached] == [False, True, True, False]


def test_observers_see_every_decision_and_one_that_raises_changes_nothing(open_site, caplog):
    seen = []
    site = open_site(limit="1/minute", safelist="/up", on_decision=[lambda d: 1 / 0, seen.append])
    assert [site.get(path).status for path in ("/", "/", "/up")] == [200, 429, 200]
    site.call("hit", "default", "203.0.113.1")
    site.call("peek", "default", "203.0.113.1")
    assert [decision.reason for decision in seen] == ["ok", "limited", "safelisted", "ok"]
    assert [record.exc_info[0] for record in caplog.records] == [ZeroDivisionError] * 4


@pytest.mark.parametrize("is_async", [False, True])
def test_a_refusal_is_reported_only_when_its_caller_gives_up(clock, caplog, is_async):
    seen = []
    limiter = Limiter(limit="1/minute", clock=clock, on_decision=seen.append, log_refusals=True)

    def attempt():
        if is_async:
            return asyncio.run(limiter.ahit("default", "job", will_retry=True))
        return limiter.hit("default", "job", will_retry=True)

    allowed, refused = attempt(), attempt()
    assert (allowed.allowed, refused.allowed) == (True, False)
    assert (seen, caplog.text) == ([allowed], "")
    limiter.report(refused)
    assert seen == [allowed, refused]
    assert "refused reason=limited" in caplog.text


def test_a_lone_dry_run_shows_in_no_header(make_site):
    site = make_site(rules=Rule("5/minute", dry_run=True))
    assert site.get().figures is None
    assert site.reached[0].quotas[0].remaining == 4
