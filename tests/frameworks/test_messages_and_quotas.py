"""Messages, pages, headers, anchors and quotas, in every framework."""

from datetime import UTC, datetime

import pytest

from throttle_core import Rule

BROWSER = {"Sec-Fetch-Dest": "document"}
TOKENS = Rule("100/day", name="tokens", cost=10)


def test_a_rules_message_is_in_the_body_the_page_and_the_exception(make_app):
    app, caught = make_app(), []

    def catching(call):
        try:
            call.charge(Rule("1/day", name="own", message=lambda d: f"{d.rule} is gone"), cost=2)
        except app.package.Refused as refused:
            caught.append(str(refused))

    app.add("/", app.limit("1/hour", message="One export an hour."))
    app.add("/catch", run=catching)
    app.get()
    assert app.get().json["detail"] == "One export an hour."
    page = app.get(headers=BROWSER)
    assert (page.status, b"<p>One export an hour.</p>" in page.body) == (429, True)
    app.get("/catch")
    assert "own is gone" in caught[0]


@pytest.mark.parametrize("site", [{}, {"limit": "9/minute"}], ids=["view only", "with site"])
def test_the_apps_own_headers_and_usage_cover_the_views_limits(make_app, site):
    app, seen = make_app(headers=lambda qs: {f"X-{q.rule}": q.used for q in qs}, **site), []

    def settling(call):
        call.limiter().settle(call.decision(), 150, rule="tokens")
        seen.extend((quota.rule, quota.used) for quota in call.decision().all_quotas)

    app.add("/", app.limit(TOKENS), run=settling)
    replies = [app.get(), app.get()]
    assert seen == [("tokens", 150), *[("default", 1)] * len(site)]
    assert [(each.status, each.headers.get_list("X-tokens")) for each in replies] == [
        (200, ["150"]),
        (429, ["150"]),
    ]
    assert [each.headers.get("X-default") for each in replies] == (
        ["1", "2"] if site else [None] * 2
    )


def test_a_headers_function_that_raises_holds_no_slot(make_app):
    app = make_app(headers=lambda quotas: 1 / 0)
    app.add("/", app.limit("9/hour; 1 at once", name="a"))
    for _ in range(2):
        try:
            assert app.get().status == 500
        except ZeroDivisionError:
            continue
    assert app.reached == ["home"] * 2


def test_a_views_limit_takes_an_anchor_and_bans_that_escalate(make_app, clock):
    start = datetime.fromtimestamp(clock() + 3 * 86_400, UTC)
    app = make_app()
    app.add("/quota", app.limit("1/month", anchor=lambda request: start))
    app.add("/login", app.limit("1/second", ban=["1m", "1h"]))
    assert [app.get("/quota").retry_after for _ in range(2)] == [None, 3 * 86_400]
    assert [app.get("/login").retry_after for _ in range(2)] == [None, 60]
    clock.advance(60)
    assert [app.get("/login").retry_after for _ in range(2)] == [None, 3600]
