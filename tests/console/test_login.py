import pytest

import throttle_flask

from ..frameworks import apps
from ..support.sites import CLIENT
from .operators import Operator, add_console


@pytest.mark.parametrize("key", [None, lambda request: request.headers.get("x-org")])
@pytest.mark.parametrize(
    ("rule", "typed"),
    [
        ("pair", f"ann, {CLIENT}"),
        ("pair", f" ANN,{CLIENT} "),
        ("address", CLIENT),
        ("address", f"ann, {CLIENT}"),
        ("account", f"ann, {CLIENT}"),
        ("account", "ann"),
        ("account", " Ánn "),
    ],
)
def test_an_operator_lets_a_locked_out_user_back_in(open_app, rule, typed, key):
    shop = open_app(apps.Flask, login={rule: "1/hour"}, store="memory://", key=key)
    shop.add("/login", run=lambda call: throttle_flask.login_attempt("Ann") and 401)
    add_console(shop)
    assert shop.statuses(2, "/login") == [401, 429]
    operator = Operator(shop)
    assert f"used up login:{rule}" in operator.look_up(typed).read(".verdict")
    assert "ann" not in operator.page.read("h1")
    operator.press("Reset")
    assert shop.get("/login").status == 401


def test_an_operator_finds_the_accounts_count_at_a_familiar_address(open_app):
    shop = open_app(apps.Flask, login={"account": "1/hour"}, store="memory://")
    shop.add("/right", run=lambda call: throttle_flask.login_attempt("Ann").succeed() or 200)
    shop.add("/login", run=lambda call: throttle_flask.login_attempt("Ann") and 401)
    add_console(shop)
    assert [shop.get(path).status for path in ("/right", "/login", "/right")] == [200, 401, 429]
    operator = Operator(shop)
    assert "used up login:account" in operator.look_up(f"ann, {CLIENT}").read(".verdict")
    operator.press("Reset")
    assert shop.get("/right").status == 200


@pytest.fixture
def lock_out(open_app, publish):
    def make(**options):
        shop = open_app(apps.Flask, login={"pair": "1/hour"}, store="memory://", **options)
        shop.add("/login", run=lambda call: throttle_flask.login_attempt("Ann") and 401)
        add_console(shop)
        assert shop.statuses(2, "/login") == [401, 429]
        publish()
        return Operator(shop)

    return make


@pytest.mark.parametrize("typed", ["Ann", CLIENT])
def test_without_the_monitor_the_page_says_how_to_find_a_lockout(lock_out, typed):
    verdict = lock_out().look_up(typed).read(".verdict.warn")
    assert verdict.startswith("It may be locked out: the console cannot see every count")
    assert "look up name, address" in verdict
    assert 'monitor="top"' in verdict


def test_with_the_monitor_a_name_finds_its_lockout(lock_out):
    operator = lock_out(monitor="top")
    assert f"used up login:pair from {CLIENT}" in operator.look_up("Ann").read(".verdict")
    assert operator.press("Reset").read(".verdict") == (
        "Within its limits now But it was refused 1 time in the last 24 hours."
    )


def test_no_block_is_offered_that_a_login_would_get_past(lock_out):
    operator = lock_out(controls=True)
    page = operator.look_up("Ann")
    assert "disable the account" in page.read(".actions")
    assert operator.send("POST", page.url, data={"do": "block", "duration": "1h"}).is_error
    assert operator.app.limiter.controls.list() == []
