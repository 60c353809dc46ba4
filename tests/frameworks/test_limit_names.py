"""Which limits are the same limit, and which are charged apart."""

import django.http
import django.views
import fastapi
import flask.views
import pytest
import starlette.endpoints
from fastapi.testclient import TestClient

import throttle_fastapi
from throttle_core import Rule, header

from .apps import Django, DjangoUnderAsgi, FastAPI, Flask
from .starlette_app import Starlette


def respond(app):
    if isinstance(app, Flask):
        return "hello"
    return django.http.HttpResponse() if isinstance(app, Django) else fastapi.Response()


@pytest.mark.parametrize("kind", [Flask, FastAPI, Starlette, Django, DjangoUnderAsgi])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("are_views_too", [False, True])
def test_each_call_of_a_limited_helper_is_charged(open_app, kind, is_async, are_views_too):
    app, sent = open_app(kind), []

    def make_helper(name):
        def send(request: fastapi.Request = None):
            sent.append(name)
            return respond(app)

        async def asend(request: fastapi.Request = None):
            return send()

        helper = asend if is_async else send
        helper.__name__ = helper.__qualname__ = name
        helper = app.limit("4/hour", name="sms")(helper)
        return app.route(f"/{name}")(helper) if are_views_too else helper

    def view(request: fastapi.Request = None):
        return [helper(request=request) for helper in helpers][-1]

    async def aview(request: fastapi.Request = None):
        return [await helper(request=request) for helper in helpers][-1]

    helpers = [make_helper("code"), make_helper("alert")]
    app.route("/")(aview if is_async else view)
    assert (app.statuses(4), len(sent)) == ([200, 200, 429, 429], 4)


def test_each_limited_dependency_is_charged_but_a_routers_name_counts_once():
    def limit(name):
        return throttle_fastapi.limit("4/hour", name=name, key=fastapi.Depends(lambda: "ann"))

    app = fastapi.FastAPI(dependencies=[fastapi.Depends(limit("api"))])
    helpers = [fastapi.Depends(limit("sms")(lambda: None)) for _ in range(2)]
    app.get("/", dependencies=helpers)(limit("api")(lambda: None))
    limiter = throttle_fastapi.Throttle(app).limiter
    assert TestClient(app).get("/").status_code == 200
    assert [limiter.peek(name, "ann").remaining for name in ("sms", "api")] == [2, 3]


@pytest.mark.parametrize(
    ("upper", "lower", "passing"),
    [
        ({}, {}, 4),
        ({"key": header("Origin")}, {"key": header("Origin")}, 4),
        ({"key": lambda request: "ann"}, {"key": lambda request: "ann"}, 4),
        ({"methods": "POST"}, {}, 4),
        ({"key": lambda request: None}, {"when": lambda request: False}, 4),
    ],
)
def test_a_second_mention_of_a_name_is_never_dropped(make_app, upper, lower, passing):
    app = make_app(per_view="9/hour")
    app.add("/", app.limit("4/hour", name="a", **upper), app.limit("4/hour", name="a", **lower))
    assert app.statuses(6).count(200) == passing


def test_two_mentions_of_a_name_with_different_keys_both_apply(make_app):
    app = make_app()
    app.add("/", app.limit("1/hour", name="a"), app.limit("1/hour", name="a", key=app.user_of))
    asked = [("192.0.2.1", "ann"), ("192.0.2.2", "ann"), ("192.0.2.1", "bob"), ("192.0.2.3", "bob")]
    assert [app.get(ip=ip, user=user).status for ip, user in asked] == [200, 429, 429, 200]


@pytest.mark.parametrize("kind", [Flask, FastAPI, Starlette, Django, DjangoUnderAsgi])
def test_a_class_keeps_two_limits_whose_keys_differ_in_a_keyword_default(open_app, kind):
    app = open_app(kind)
    base = django.views.View if isinstance(app, Django) else starlette.endpoints.HTTPEndpoint

    class Page(flask.views.MethodView if kind is Flask else base):
        def get(self, *request):
            return respond(app)

    for name in "X-Team", "X-Org":
        app.limit("1/hour", key=lambda request, *, name=name: request.headers[name])(Page)
    if kind is FastAPI:
        app.native.add_route("/", Page)
    elif kind is Starlette:
        app.route("/")(Page)
    else:
        app.route("/")(Page.as_view(*["page"] * (kind is Flask)))
    asked = [{"X-Team": team, "X-Org": org} for team, org in ("aa", "ab", "ba", "cc")]
    assert [app.get(headers=each).status for each in asked] == [200, 429, 429, 200]


def test_one_name_may_have_several_periods_and_charged_rules_may_differ(make_app):
    app = make_app()
    app.add("/a", app.limit("1/hour", name="a"))
    app.add("/b", app.limit("2/day", name="a"))
    app.add("/plan", run=lambda call: call.charge(Rule("2/hour", name="a")) and 200)
    assert [app.get(path).status for path in ("/a", "/b", "/plan", "/plan")] == [200] * 3 + [429]


def test_helpers_of_one_name_must_allow_the_same(open_app):
    def code():
        return "sent"

    def alert():
        return "sent"

    app = open_app(Flask)
    helpers = [app.limit("4/hour", name="sms")(code), app.limit("9/hour", name="sms")(alert)]
    app.add("/", run=lambda call: all(helper() for helper in helpers) and 200)
    assert "code allows 4 and" in app.mistake()


def test_lambdas_inside_a_view_must_be_named(open_app):
    app = open_app(Flask)
    app.add("/", run=lambda call: [app.limit("9/hour")(f)() for f in (lambda: 1, lambda: 200)][1])
    assert "give each a name=" in app.mistake()
