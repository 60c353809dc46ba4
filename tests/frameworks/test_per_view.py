"""`per_view`: when a view's limit replaces it, `keep_per_view`, and redirects to a login page."""

from secrets import token_hex

import fastapi
import flask_login
import pytest
from django.contrib.auth.decorators import login_required

from throttle_core import ConfigError, Rule

from ..support.sites import CLIENT, OTHER
from .apps import Django, DjangoUnderAsgi, FastAPI, Flask


def test_with_keep_per_view_both_limits_count_and_the_tighter_one_refuses(make_app):
    app = make_app(per_view="2/hour")
    app.add("/replaced", app.limit("3/hour"))
    app.add("/kept", app.limit("3/hour", keep_per_view=True))
    app.add("/tight", app.limit("1/hour", keep_per_view=True))
    assert app.statuses(4, "/replaced") == [200, 200, 200, 429]
    assert app.statuses(4, "/kept") == [200, 200, 429, 429]
    assert app.statuses(2, "/tight") == [200, 429]
    assert app.get("/kept", ip=OTHER).figures == (2, 1, 3600)


def test_keep_per_view_goes_with_a_rule_object_too(make_app):
    app = make_app(per_view="1/hour")
    app.add("/", app.limit(Rule("5/hour", name="own"), keep_per_view=True))
    assert app.statuses(2) == [200, 429]


def test_another_limit_on_the_view_still_replaces_per_view_where_it_applies(make_app):
    app = make_app(per_view="1/hour")
    app.add("/", app.limit("9/hour", keep_per_view=True), app.limit("3/hour", methods="POST"))
    assert app.statuses(4, method="POST") == [200, 200, 200, 429]
    assert app.statuses(2, method="GET") == [200, 429]


def test_keep_per_view_must_be_true_or_false(make_app):
    with pytest.raises(ConfigError, match=r"keep_per_view.*True or False"):
        make_app().limit("1/hour", keep_per_view="no")


def failed(status):
    return status == 401


def test_per_view_is_a_counter_for_each_route(make_app):
    app = make_app(per_view="1/hour")
    app.add("/a")
    app.add("/b/{id}")
    paths = ["/a", "/b/1", "/a", "/b/2", "/none", "/none"]
    assert [app.get(path).status for path in paths] == [200, 200, 429, 429, 404, 404]


@pytest.mark.parametrize(
    ("rate", "options", "passed"),
    [
        ("3/hour", {}, 3),
        ("3/hour", {"methods": "GET", "when": lambda request: True}, 3),
        ("3/hour", {"methods": "POST"}, 2),
        ("3/hour", {"when": lambda request: False}, 2),
        (lambda request: None, {}, 2),
        ("3/hour", {"cost": 0}, 2),
        ("3/hour", {"key": lambda request: token_hex()}, 2),
        ("3/hour", {"count_if": failed}, 2),
        ("3/hour", {"dry_run": True}, 2),
    ],
)
def test_only_a_plain_limit_that_covers_the_request_replaces_per_view(
    make_app, rate, options, passed
):
    app = make_app(per_view="2/hour")
    app.add("/", app.limit(rate, **options))
    assert (app.statuses(5).count(200), len(app.reached)) == (passed, passed)


def assert_redirects_count_under_per_view(app):
    """A redirected request never meets its view's limit, and must not go unlimited."""
    replies = [app.get() for _ in range(3)]
    assert [(reply.status, reply.figures) for reply in replies] == [
        (302, (2, 1, 3600)),
        (302, (2, 0, 3600)),
        (429, (2, 0, 3600)),
    ]
    assert app.reached == []
    assert app.limiter.peek("shop.home", CLIENT).remaining == 9


def test_flask_logins_redirect_counts_under_per_view(open_app):
    app = open_app(Flask, per_view="2/hour")
    app.native.secret_key = "only for tests"
    logins = flask_login.LoginManager(app.native)
    logins.login_view = "/login"
    logins.user_loader(lambda user_id: None)
    app.add("/", flask_login.login_required, app.limit("9/hour"))
    assert_redirects_count_under_per_view(app)


@pytest.mark.parametrize("kind", [Django, DjangoUnderAsgi])
def test_djangos_redirect_counts_under_per_view(open_app, kind):
    app = open_app(kind, per_view="2/hour")
    app.settings["MIDDLEWARE"] = [
        "throttle_django.ThrottleMiddleware",
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ]
    app.add("/", login_required, app.limit("9/hour"))
    assert_redirects_count_under_per_view(app)


def test_a_fastapi_dependencys_redirect_counts_under_per_view(open_app):
    def redirect_to_login():
        raise fastapi.HTTPException(302, headers={"Location": "/login"})

    app = open_app(FastAPI, per_view="2/hour")
    app.native.router.dependencies.append(fastapi.Depends(redirect_to_login))
    app.add("/", app.limit("9/hour"))
    assert_redirects_count_under_per_view(app)
