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
