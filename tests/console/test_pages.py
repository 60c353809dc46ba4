"""What the person on call and the person in support come to do."""

from datetime import date

import pytest

import throttle_flask
from throttle_core import Rule, everyone, from_key, header
from throttle_core.views import find_site

from ..frameworks import apps
from ..support.redis_servers import RedisServer
from ..support.sites import CLIENT
from .operators import Operator

LOGIN = Rule("1/hour", path="/login", ban="2h", name="guesses")
PLANS = {"acme": 10}
MONTHLY = Rule(
    from_key(lambda customer: PLANS[customer]),
    anchor=date(2026, 3, 20),
    key=header("X-Customer"),
    overage="50%",
    show_key=True,
    name="monthly",
)


def test_the_overview_says_who_is_refused(open_shop, publish):
    shop = open_shop(rules=[LOGIN])
    shop.statuses(8)
    shop.statuses(2, "/login", ip="203.0.113.5")
    publish()
    page = Operator(shop).open()
    assert page.read(".verdict") == (
        "60% of requests were refused in the last 5 minutes "
        f"{CLIENT} had the most refusals: 5, under default."
    )
    assert page.rows("Most refused") == [f"{CLIENT} default 5", "203.0.113.5 guesses 1"]
    assert page.rows("Heaviest") == [f"{CLIENT} default 8", "203.0.113.5 guesses 2"]
    assert page.rows("Banned")[0].startswith("203.0.113.5 guesses in 2 hours")
    heights = [page.html.select_one(f"rect.{tone}")["height"] for tone in ("allowed", "refused")]
    assert heights == ["40.0%", "60.0%"]


def test_the_overview_looks_back_a_day_and_at_one_rule(open_shop, publish, clock):
    shop = open_shop(rules=[LOGIN])
    shop.statuses(4)
    shop.statuses(3, "/login")
    publish()
    clock.advance(3 * 3600)
    operator = Operator(shop)
    assert "No request was counted" in operator.open().read(".verdict")
    page = operator.follow("Look at the last 24 hours")
    assert page.rows("Most refused") == [f"{CLIENT} guesses 2", f"{CLIENT} default 1"]
    operator.follow("guesses")
    assert operator.follow("24 h").rows("Most refused") == [f"{CLIENT} guesses 2"]


def test_each_job_on_each_store(open_shop, store_url, clock, publish):
    shop = open_shop(store=store_url, rules=[LOGIN])
    operator = Operator(shop)

    def act(button, **typed):
        notice = operator.press(button, **typed).read(".notice.good")
        clock.advance(1.5)
        return notice

    shop.statuses(4)
    shop.statuses(2, "/login")
    publish()
    assert operator.open().rows("Banned")
    assert operator.follow(CLIENT).read(".verdict h2") == "Banned for another 2 hours"
    assert act("Lift ban").startswith("The ban is lifted")
    assert shop.get("/login").status == 200
    assert act("Reset: default").startswith("The count is back at zero")
    assert shop.get().status == 200
    assert act("Override", rule="default", limit=" 5 / Minute ", note="ticket 7")
    assert "overridden 1 of 5/minute" in " ".join(operator.page.rows("Limits"))
    assert shop.statuses(5) == [200] * 4 + [429]
    assert act("Allow")
    assert shop.get().status == 200
    assert act("Block", duration="3 Days")
    assert operator.page.read(".verdict h2") == "Blocked for another 3 days"
    assert "default" in operator.page.read(".usage")  # A block does not hide the counts.
    assert shop.get().status == 403
    assert len(operator.open("controls").rows("In force")) == 3
    assert act(f"Remove block {CLIENT}").startswith("Removed")
    assert shop.get().status == 200
    history = operator.page.rows("History")
    kinds = "remove block allow override reset lift"
    assert [row.split()[0] for row in history] == kinds.split()
    assert history[3].startswith(f"override default to 5 / Minute for 1 hour {CLIENT}")
    assert history[3].endswith("ada ticket 7")


def test_a_views_limit_is_found_by_address_and_by_key(make_shop, clock):
    def views(app):
        return {"/search": [app.limit("1/hour", name="search", key=header("X-Key"))]}

    shop = make_shop(limit=None, views=views, key=lambda request: request.headers.get("x-org"))
    operator = Operator(shop)
    for client, headers in (CLIENT, {}), ("k1", {"X-Key": "k1"}), ("o1", {"X-Org": "o1"}):
        assert shop.statuses(2, "/search", headers=headers) == [200, 429]
        assert "used up search" in operator.look_up(client).read(".verdict")
        operator.press("Reset")
        clock.advance(1.5)
        assert shop.get("/search", headers=headers).status == 200


def test_a_reload_repeats_neither_an_action_nor_its_message(open_shop):
    operator = Operator(shop := open_shop())
    operator.look_up(CLIENT)
    page = operator.press("Block")
    assert page.response.request.method == "GET"
    assert page.read(".notice")
    assert not operator.open(page.url).read(".notice")
    assert len(shop.limiter.controls.history()) == 1


def test_a_plan_shows_what_is_included_the_overage_and_the_periods_end(open_shop):
    shop = open_shop(console={"rules": [MONTHLY]})
    shop.limiter.hit(MONTHLY, "acme", cost=12)
    page = Operator(shop).look_up("acme")
    assert page.read("h1") == "Key acme"
    assert page.rows("Limits") == [
        "monthly 12 of 10/month Overage: 2 of the 5 allowed in 5 days 20 Jan 2027, 00:00 UTC Reset"
    ]


def test_a_key_that_the_app_does_not_know_is_not_repeated(open_shop):
    shop = open_shop(rules=[MONTHLY, Rule("1/hour", key=header("X-Key"), name="api")])
    page = Operator(shop).look_up("sk-typo")
    assert page.read(".verdict h2") == "The app may not know this key"
    assert "KeyError" in page.read()
    assert "sk-typo" not in page.response.text


@pytest.mark.parametrize(("key", "typed"), [(("ann", "10.1.1.1"), "ann,10.1.1.1"), ("a,b", "a,b")])
def test_commas_separate_a_tuple_unless_the_key_has_them(open_shop, publish, key, typed):
    rule = Rule("1/hour", key=lambda request: key, name="pair", show_key=True)
    shop = open_shop(rules=[rule])
    shop.statuses(2)
    publish()
    operator = Operator(shop)
    title = operator.look_up(typed).read("h1 bdi")
    operator.open()
    assert "used up pair" in operator.follow(title).read(".verdict")
    operator.press("Block")
    assert shop.get().status == 403


@pytest.mark.parametrize(
    ("rule", "client", "verdict", "row"),
    [
        (Rule(lambda r: "2/day", name="r"), CLIENT, "Compare its use", "r 2 used in 1 day"),
        (
            Rule("2/hour", key=everyone, name="r"),
            CLIENT,
            "All clients together",
            "r refusing shared",
        ),
        (Rule("2/hour", key=lambda r: r.address, name="r"), CLIENT, "used up r", "r refusing 2 of"),
        (Rule("1/hour", dry_run=True, name="r"), CLIENT, "Within its limits", "r dry run 1 of"),
        (Rule("2/hour; 9/day", cost=lambda r: 1, name="r"), CLIENT, "used up r", "r refusing 2 of"),
        (Rule("9 at once", name="r"), CLIENT, "Nothing is counted", "r 0 of 9 at once"),
    ],
)
def test_other_kinds_of_rule(open_shop, rule, client, verdict, row):
    shop = open_shop(limit=None, rules=[rule])
    shop.statuses(2)
    page = Operator(shop).look_up(client)
    assert verdict in page.read(".verdict")
    assert page.rows("Limits")[0].startswith(row)


def test_a_count_that_cannot_be_read_is_not_called_fine(open_shop, publish, monkeypatch):
    unlisted = Rule("1/hour", name="export")
    shop = open_shop(limit="9/hour", rules=[MONTHLY, Rule("99/hour", key=header("X-Customer"))])
    monkeypatch.setitem(PLANS, "acme", 1)
    assert shop.statuses(2, headers={"X-Customer": "acme"}) == [200, 429]
    assert [shop.limiter.hit(unlisted, "bob").allowed for _ in range(2)] == [True, False]
    publish()
    monkeypatch.delitem(PLANS, "acme")  # As if the plans' database were down.
    for typed, words in [
        ("bob", "It had 1 refusal under export"),
        ("acme", "It had 1 refusal under monthly"),
        (CLIENT, "The key acme, from this address, had 1 refusal under monthly"),
    ]:
        assert Operator(shop).look_up(typed).read(".verdict") == (
            f"It may be refused: the console cannot see every count {words} in the last 24 hours."
        )


def test_an_allow_that_does_not_free_a_rules_key_is_not_called_fine(open_shop):
    shop = open_shop(key=header("X-Org"), rules=[Rule("1/hour", key=header("X-Key"), name="api")])
    shop.get(headers={"X-Key": "k1"})
    operator = Operator(shop)
    operator.look_up("k1")
    assert operator.press("Allow").read(".verdict h2") == "Allowed, but it may still be refused"
    assert shop.get(headers={"X-Key": "k1"}).status == 429


def test_the_rules_page_does_not_name_a_lambda(open_shop):
    (row, _) = Operator(open_shop(rules=[MONTHLY])).open("rules").rows("Enforced")
    assert row.startswith("monthly set for each client")


def test_a_span_just_under_two_hours_is_not_given_in_minutes(open_shop, clock):
    (shop := open_shop(rules=[LOGIN])).statuses(2, "/login")
    clock.advance(5)
    assert Operator(shop).look_up(CLIENT).read(".verdict h2") == "Banned for another 2 hours"


def test_a_computed_limit_can_be_reset(open_shop, clock):
    shop = open_shop(limit=lambda request: "1/day")
    assert shop.statuses(2) == [200, 429]
    operator = Operator(shop)
    operator.look_up(CLIENT)
    operator.press("Reset")
    clock.advance(1.5)
    assert shop.get().status == 200


def test_text_that_app_code_charges_is_found(open_shop):
    shop = open_shop()
    shop.limiter.hit("default", "job-7", cost=3)
    page = Operator(shop).look_up("job-7")
    assert (page.read("h1"), page.read(".verdict h2")) == ("Key job-7", "Being refused now")


def test_the_lists_in_the_apps_settings_are_named(open_shop):
    shop = open_shop(
        safelist=["10.0.0.0/8", "/"], blocklist=["203.0.113.9", lambda r: not r.headers]
    )
    look_up = Operator(shop).look_up
    verdicts = [look_up(each).read(".verdict h2") for each in ("10.2.3.4", "203.0.113.9", CLIENT)]
    assert verdicts == [
        "On the safelist",
        "On the blocklist",
        "Nothing is counted for this address",
    ]


def test_a_digest_leads_to_its_address_and_a_network_to_its_clients(open_shop, publish):
    shop = open_shop(key=header("X-Key"))
    shop.statuses(4, headers={"X-Key": "sk-1"})
    publish()
    operator = Operator(shop)
    digest = operator.open().read(".verdict .client")
    page = operator.follow(digest)
    assert "enter the key itself" in page.read(".verdict")
    assert not page.html.select(".actions")
    for each in page, operator.follow(CLIENT), operator.look_up(f"{CLIENT}/16"):
        assert each.rows("The last 24 hours") == [f"{digest} last from {CLIENT} default 4 1"]


def test_an_id_within_its_limits_points_to_a_refused_key_at_its_address(open_shop, publish):
    shop = open_shop(rules=[MONTHLY, Rule("1/hour", key=header("X-Key"), name="api")])
    shop.statuses(3, headers={"X-Customer": "acme", "X-Key": "sk-1"})
    publish()
    verdict = Operator(shop).look_up("acme").read(".verdict.warn")
    assert verdict.startswith("Within its limits now")
    assert verdict.endswith("which has the same address and had 2 refusals (api).")


@pytest.mark.parametrize("key", [None, header("X-Org")])
def test_a_locked_account_is_found_by_its_name_alone(open_shop, publish, clock, key):
    shop = open_shop(limit=None, key=key)
    shop.native.post("/sign-in")(
        lambda: throttle_flask.login_attempt("Ann@Shop.example") and ("", 401)
    )
    operator = Operator(shop)
    assert "login:" not in operator.open("rules").read()
    assert shop.statuses(6, "/sign-in", "POST") == [401] * 5 + [429]
    shop.post("/sign-in", ip="203.0.113.5")
    publish()
    find_site(shop.native).has_login = False  # As in a worker that has served no login.
    assert "login:pair 5 per 15 minutes" in operator.open("rules").read()
    assert operator.look_up(CLIENT).rows("Limits")[0].startswith("login:address 5 of 30")
    assert "used up login:pair" in operator.look_up(f"ANN@shop.example,{CLIENT}").read(".verdict")
    page = operator.look_up("ANN@shop.example")
    assert f"used up login:pair from {CLIENT}" in page.read(".verdict")
    assert "shop.example" not in page.response.text.lower()
    assert len(page.rows("Limits")) == len(page.rows("The last 24 hours")) == 3
    assert "login:pair from 203.0.113.5 1 of 5" in " ".join(operator.press("Reset").rows("Limits"))
    clock.advance(1.5)
    assert shop.post("/sign-in").status == 401


def test_the_rules_page(open_shop, publish):
    def views(app):
        return {"/search": [app.limit("1/minute", name="search")]}

    shop = open_shop(
        limit="9/minute", views=views, rules=[Rule("1/hour", dry_run=True, name="try")]
    )
    shop.statuses(4, "/search")
    shop.limiter.hit(Rule("1/hour", name="exports"), "ann")
    publish()
    page = Operator(shop).open("rules")
    default, search, exports = page.rows("Enforced")
    assert default == "default 9/minute the rest address 4 0"
    assert search == "search 1/minute sliding-log /search address 4 3 (75%)"
    assert exports.startswith("exports The app's code charges this rule")
    assert page.rows("Dry runs") == ["try 1/hour dry run all address 4 3 (75%)"]
    assert "would have refused 75%" in Operator(shop).open("?rule=try").read(".verdict")


def test_a_rules_page_overrides_it_for_everybody(open_shop, clock):
    operator = Operator(shop := open_shop())
    operator.open("rules")
    operator.follow("default")
    assert "starts from zero" in operator.press("Override", limit="1/hour").read(".notice")
    clock.advance(1.5)
    assert shop.statuses(2) == [200, 429]
    assert "overridden to 1/hour" in operator.open("rules").read()


@pytest.mark.parametrize(
    ("field", "text", "message"),
    [
        ("duration", "soon", "Write a duration like"),
        ("duration", "", "Write a duration like"),
        ("duration", "30", "Add a unit, as in 30 minutes."),
        ("limit", "lots", "Write a limit like"),
        ("limit", "500", "Write a limit like"),
        ("limit", "5 per 7 minutes", "That does not suit this rule"),
        ("note", "x" * 201, "Use at most 200 characters. This has 201."),
    ],
)
def test_a_bad_entry_gets_a_message_beside_it_and_is_kept(open_shop, field, text, message):
    operator = Operator(shop := open_shop(algorithm="calendar"))
    operator.look_up(CLIENT)
    typed = {"limit": "9/minute", "duration": "2h", "note": "why", field: text}
    page = operator.press("Override", **typed)
    assert page.status == 400
    assert page.read(f"#override-{field}[aria-invalid] + .mistake").startswith(message)
    assert {name: page.html.select_one(f"#override-{name}")["value"] for name in typed} == typed
    assert page.html.select_one("#block-note")["value"] == ""
    assert shop.limiter.controls.list() == []


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (" ", "Enter an address"),
        ("10.0.0.256", "That is not an address"),
        ("é" * 600, "That is too"),
    ],
)
def test_a_bad_lookup_does_too(open_shop, text, message):
    page = Operator(open_shop()).look_up(text)
    assert page.read(".mistake").startswith(message)
    assert page.html.select_one("[name=client]")["value"] == text


def test_a_panel_that_is_off_shows_the_line_that_turns_it_on(open_shop):
    operator = Operator(open_shop(monitor=None, controls=False, enabled=False))
    lines = [
        operator.open(url).read(".empty p code") for url in ("", f"client?id={CLIENT}", "controls")
    ]
    assert lines == ['monitor="top"', 'monitor="top" controls=True', "controls=True"]
    assert "The limiter is switched off" in operator.open("rules").read(".notice")
    operator.open(f"client?id={CLIENT}")
    reply = operator.send("POST", operator.page.url, data={"do": "block", "duration": "1h"})
    assert "Nothing was changed" in operator.open(reply.headers["Location"]).read(".notice.bad")


def test_in_an_outage_each_page_says_so_and_no_action_claims_to_work(open_shop, clock, publish):
    with RedisServer(password="hunter2") as redis:
        url = redis.url.replace("//", "//:hunter2@") + "?timeout=10"
        operator = Operator(shop := open_shop(apps.Flask, store=url))
        shop.statuses(4)
        operator.look_up(CLIENT)
        before = operator.press("Allow")
        redis.kill()
        shop.get(ip="203.0.113.2")
        for button in "Reset", "Override", "Allow", "Block", "Remove":
            operator.page = before
            page = operator.press(button, limit="9/minute")
            assert page.read(".notice.bad").startswith("The store did not confirm that")
        for page in map(operator.open, ["", before.url, "client", "rules", "controls"]):
            assert page.read(".verdict h2") == "The store is down"
            assert "hunter2" not in page.response.text
        redis.start()
        clock.advance(60)
        shop.get()
        publish()
        page = operator.open()
        assert page.read(".verdict h2").startswith("The store failed for 1 of the requests")
        assert len(page.html.select("rect.outage")) == 1


def test_a_store_that_answers_but_cannot_count_is_down(open_shop):
    with RedisServer("maxmemory 1") as redis:
        page = Operator(open_shop(store=redis.url + "?timeout=10")).open()
        assert "unless the store is only full" in page.read(".verdict")
        assert page.read(".verdict h2") == "The store is down"
