"""The console can block customers. This is what keeps it safe, in each framework."""

import logging
from urllib.parse import urljoin

import flask
import pytest

import throttle_console
import throttle_flask
from throttle_core import ConfigError, Rule, header

from ..frameworks import apps
from ..support.sites import CLIENT
from .operators import DESK, Operator

PAGES = ["", "client", f"client?id={CLIENT}", "rules", "controls"]
BLOCK = {"do": "block", "duration": "1h"}
MARKUP = """"'><script>x()</script><img src=x onerror=x()>{{7*7}}&amp;"""


def test_a_stranger_gets_nothing_and_spends_the_sites_limits(make_shop):
    shop = make_shop(limit="7/minute")
    stranger = Operator(shop, name=None)
    replies = [stranger.send("GET", page) for page in [*PAGES, "console.css"]]
    replies.append(stranger.send("POST", f"client?id={CLIENT}", data=BLOCK))
    assert {(r.status_code, r.text) for r in replies} == {(403, "You may not use this console.")}
    assert stranger.open().status == shop.get(ip=DESK).status == 429
    assert shop.limiter.controls.list() == []


def test_an_operator_spends_nothing_and_gets_in_while_over_the_limit(make_shop):
    shop = make_shop(limit="2/minute", per_view="2/minute")
    operator = Operator(shop)
    assert [operator.open(page).status for page in [*PAGES, "console.js"]] == [200] * 6
    assert shop.statuses(3, ip=DESK) == [200, 200, 429]
    assert operator.open().status == 200


def test_what_authorize_raises_reaches_the_app_and_is_counted(make_shop):
    shop = make_shop(limit="1/minute", console={"authorize": lambda request: 1 / 0})
    assert [Operator(shop).open().status for _ in range(2)] == [500, 429]
    assert isinstance(shop.caught[0], ZeroDivisionError)


@pytest.mark.parametrize("answer", [True, flask.Response(status=302)], ids=["True", "redirect"])
def test_only_a_name_lets_anybody_in(make_shop, answer):
    shop = make_shop(console={"authorize": lambda request: answer})
    assert Operator(shop).open().status == 500
    assert "return the operator's name" in str(shop.caught[0])


def test_authorize_may_be_async(make_shop):
    async def authorize(request):
        return request.headers.get("X-User")

    shop = make_shop(console={"authorize": authorize})
    assert Operator(shop, "grace").open().read(".operator") == "grace"
    assert Operator(shop, name=None).open().status == 403


def test_only_a_post_changes_anything(make_shop):
    shop = make_shop()
    operator, url = Operator(shop), f"client?id={CLIENT}&do=block&duration=1h"
    for method in "GET", "HEAD", "PUT", "DELETE", "OPTIONS":
        assert operator.send(method, url, data=BLOCK).status_code in (200, 405)
    assert shop.limiter.controls.list() == []
    assert operator.send("POST", url, data=BLOCK).status_code == 303
    assert shop.get().status == 403


def test_a_post_from_another_origin_is_refused(make_shop):
    shop = make_shop()
    operator, url = Operator(shop), f"client?id={CLIENT}"
    for headers in [
        {"Origin": "https://other.example", "Sec-Fetch-Site": "cross-site"},
        {"Origin": "http://blog.testserver", "Sec-Fetch-Site": "same-site"},
        {"Origin": "http://testserver", "Sec-Fetch-Site": "cross-site"},
        {"Origin": "http://testserver.other.example"},
        {"Origin": "http://testserver:8080"},
        {"Origin": "null"},
        {},
    ]:
        assert operator.send("POST", url, headers, data=BLOCK).status_code == 403
    assert shop.limiter.controls.list() == []
    for headers in [
        {"Origin": "http://testserver"},
        {"Origin": "http://shop.example", "X-Forwarded-Host": "Shop.Example, inner"},
        {"Origin": "https://shop.example", "Sec-Fetch-Site": "same-origin"},
    ]:
        assert operator.send("POST", url, headers, data=BLOCK).status_code == 303


def test_the_apps_cors_does_not_let_another_origin_read_a_page(make_shop):
    assert Operator(make_shop()).send("GET", "controls", {"Origin": apps.ORIGIN}).status_code == 403


def test_no_page_can_be_framed_or_cached_or_runs_anything_but_its_own_file(make_shop):
    operator = Operator(make_shop())
    for page in map(operator.open, [*PAGES, "no-such-page"]):
        policy = page.response.headers["Content-Security-Policy"]
        sources = {word for part in policy.split(";") for word in part.split()[1:]}
        assert sources == {"'self'", "'none'"}
        assert "frame-ancestors 'none'" in policy
        assert "default-src 'none'" in policy
        assert page.response.headers["X-Frame-Options"] == "DENY"
        assert page.response.headers["Cache-Control"] == "no-store"
        assert not page.html.select("script:not([src]), style, [style]")


def test_markup_stays_text(make_shop, publish):
    rule = Rule("1/hour", key=header("X-Id"), name="<b>plan</b>", show_key=True, ban="1h")
    shop = make_shop(limit="9/hour", rules=[rule])
    shop.statuses(2, headers={"X-Id": MARKUP})
    publish()
    operator = Operator(shop, name=MARKUP)
    pages = [operator.open(), operator.follow(MARKUP), operator.follow(rule.name)]
    pages += [operator.look_up(MARKUP), operator.press("Override", limit=MARKUP, note=MARKUP)]
    pages += [operator.press("Override", limit="5/hour"), operator.open("controls")]
    assert pages[-1].rows("In force")[0].count(MARKUP) == 3  # The key, the operator and the note.
    for page in [*pages, operator.open("rules"), operator.open(f"?rule={MARKUP}")]:
        assert page.read(".operator") == MARKUP
        assert not page.html.select("[onerror], main script, main img, a b")
    assert all(MARKUP in page.read() for page in pages)


def test_text_cannot_reverse_the_words_around_it(open_shop):
    assert Operator(open_shop()).open("client?id=a%E2%80%AEb%00").read("h1") == r"Key a\u202eb\x00"


def test_a_secret_key_reaches_no_url_page_log_or_history(make_shop, publish, caplog):
    caplog.set_level(logging.DEBUG)
    rules = [
        Rule("1/hour", key=header("X-Key"), name="api"),
        Rule("1/hour", key=header("X-Id"), name="shown", show_key=True),
    ]
    shop = make_shop(rules=rules)
    shop.statuses(2, headers={"X-Key": "sk-secret"})
    publish()
    operator = Operator(shop)
    pages = [operator.look_up(" sk-secret\r\n")]
    assert pages[0].read(".verdict h2") == "Being refused now"
    assert pages[0].read("h1 bdi") in operator.open().read(".verdict")
    operator.open(pages[0].url)
    pages += [operator.press("Override", rule="shown", limit="9/hour"), operator.press("Reset")]
    pages += [operator.press("Block"), operator.open("controls")]
    history = shop.limiter.controls.history()
    assert len(history) == 3
    assert shop.get(headers={"X-Key": "sk-secret"}).status == 403
    seen = [*operator.urls, *(page.response.text for page in pages), caplog.text, str(history)]
    assert "secret" not in "".join(seen).replace("may be a secret", "")


def test_an_older_tab_cannot_act_on_a_newer_lookup(open_shop):
    operator = Operator(shop := open_shop())
    older = operator.look_up("first")
    operator.look_up("second")
    operator.page = older
    assert "Enter this one again" in operator.press("Block").read()
    assert shop.limiter.controls.list() == []


@pytest.mark.parametrize("target", ["203.0.113.77", "203.0.113.77:443", "203.0.113.0/24"])
def test_it_asks_before_blocking_the_operator_behind_a_proxy(make_shop, target):
    shop = make_shop()
    operator = Operator(shop, address="10.0.0.1", headers={"X-Forwarded-For": "203.0.113.77"})
    operator.look_up(target)
    page = operator.press("Block", duration="2 hours", note="a test")
    assert "your own address, 203.0.113.77" in page.read("[role=alert]")
    assert shop.limiter.controls.list() == []
    assert operator.press("Block", confirm="yes").status == 403
    (control,) = shop.limiter.controls.list()
    assert (control.address, control.note) == (target.removesuffix(":443"), "a test")


def test_it_asks_about_another_address_in_the_operators_ipv6_network(open_shop):
    operator = Operator(open_shop(), address="2001:db8:1:2::7")
    operator.look_up("2001:DB8:1:2::8")
    assert "2001:db8:1:2::/64" in operator.press("Block").read("[role=alert]")


def test_a_link_to_a_key_that_spells_a_network_leads_to_that_key_alone(open_shop, publish):
    shop = open_shop(rules=[Rule("1/hour", key=header("X-Id"), name="id", show_key=True)])
    chosen = {"X-Id": "203.0.113.0/24"}
    shop.statuses(2, headers=chosen)
    publish()
    operator = Operator(shop)
    operator.open()
    assert operator.follow("203.0.113.0/24").read("h1") == "Key 203.0.113.0/24"
    operator.press("Block")
    assert (shop.get(headers=chosen).status, shop.get(ip="203.0.113.9").status) == (403, 200)
    operator.look_up("203.0.113.0/24")
    operator.press("Block")
    assert shop.get(ip="203.0.113.9").status == 403
    operator.open("controls")
    assert operator.follow("203.0.113.0/24").read("h1") == "Network 203.0.113.0/24"


def test_read_only_has_no_actions_and_takes_none(make_shop):
    shop = make_shop(console={"read_only": True})
    shop.statuses(4)
    control = shop.limiter.controls.block("203.0.113.1", duration="1h")
    operator = Operator(shop)
    assert operator.look_up(CLIENT).read(".verdict h2") == "Being refused now"
    for page in map(operator.open, [*PAGES, "?rule=default"]):
        assert {each["value"] for each in page.html.select("[name=do]")} == {"look-up"}
    for action in "block", "allow", "override", "reset", "remove":
        form = {
            **BLOCK,
            "do": action,
            "rule": "default",
            "limit": "9/minute",
            "control": control.id,
        }
        assert operator.send("POST", f"client?id={CLIENT}", data=form).status_code == 403
    assert shop.limiter.controls.list() == [control]
    assert shop.get().status == 429


@pytest.mark.parametrize("prefix", [{"stripped": "/edge"}, {"root": "/shop"}], ids=str)
def test_it_works_under_a_prefix(make_shop, prefix):
    shop = make_shop(limit="1/minute")
    operator = Operator(shop, **prefix)
    for page in map(operator.open, PAGES):
        for element in page.html.select("[href], [src], [action]"):
            target = element.get("href") or element.get("src") or element["action"]
            assert urljoin(page.url, target).startswith(operator.home)
    operator.look_up("a key")
    assert operator.press("Block").read(".notice").startswith("Blocked.")
    if not isinstance(shop, apps.Django):  # There, adding the slash is CommonMiddleware's job.
        assert operator.open(operator.home.rstrip("/")).url == operator.home


def test_a_large_form_is_refused(make_shop):
    reply = Operator(make_shop()).send("POST", "client", data={"client": "x" * 20_000})
    assert (reply.status_code, reply.text) == (413, "A form may have at most 16,384 bytes.")


def test_djangos_csrf_middleware_lets_its_forms_through(open_shop):
    shop = open_shop(apps.Django)
    ours = "throttle_django.ThrottleMiddleware"
    shop.settings["MIDDLEWARE"] = ["django.middleware.csrf.CsrfViewMiddleware", ours]
    assert Operator(shop).look_up(CLIENT).read("h1") == f"Address {CLIENT}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"authorize": None}, "authorize= must be a function"),
        ({"read_only": "no"}, "use True or False"),
        ({"rules": ["plan"]}, "list of Rule objects"),
        ({"path": "/"}, "below the root"),
        ({"path": "/<tenant>/throttle"}, "a fixed path"),
        ({"app": object()}, "In Django use django_urls"),
        ({"app": flask.Flask("bare")}, "has no Throttle yet"),
    ],
)
def test_a_mistake_in_mounting_names_its_fix(arguments, message):
    throttle_flask.Throttle(app := flask.Flask("shop"), limit="1/minute")
    with pytest.raises(ConfigError, match=message):
        throttle_console.mount(**{"app": app, "path": "/t", "authorize": str, **arguments})
