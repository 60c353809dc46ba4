"""`login_attempt` in every framework."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import anyio
import flask
import pytest
from django.http import HttpResponse
from starlette.requests import Request
from starlette.responses import Response

import throttle_django
import throttle_flask
import throttle_starlette
import throttle_wsgi
from throttle_core import MemoryStore
from throttle_core.views import find_site

from . import apps
from .starlette_app import Starlette

KINDS = [*apps.KINDS, Starlette]


def add_login(app, check=lambda: None):
    """The password is right if it is "right". `check` stands for the time that hashing takes."""

    def in_flask():
        attempt = throttle_flask.login_attempt(flask.request.args["name"])
        check()
        if flask.request.args["password"] != "right":
            return "", 401
        attempt.succeed()
        return ""

    async def in_starlette(request: Request):
        attempt = await app.package.login_attempt(request, request.query_params["name"])
        await anyio.to_thread.run_sync(check)
        if request.query_params["password"] != "right":
            return Response(status_code=401)
        await attempt.asucceed()
        return Response()

    def in_django(request):
        attempt = throttle_django.login_attempt(request, request.GET["name"])
        check()
        if request.GET["password"] != "right":
            return HttpResponse(status=401)
        attempt.succeed()
        return HttpResponse()

    async def in_async_django(request):
        attempt = await throttle_django.alogin_attempt(request, request.GET["name"])
        await asyncio.to_thread(check)
        if request.GET["password"] != "right":
            return HttpResponse(status=401)
        await attempt.asucceed()
        return HttpResponse()

    views = {apps.Flask: in_flask, apps.Django: in_django, apps.DjangoUnderAsgi: in_async_django}
    app.route("/login")(views.get(type(app), in_starlette))
    app.served  # noqa: B018
    return lambda password, name="ann": app.post(f"/login?name={name}&password={password}")


@pytest.fixture(params=KINDS, ids=lambda kind: kind.__name__)
def make_app(request, open_app):
    return lambda **options: open_app(request.param, **options)


@pytest.mark.parametrize("options", [{}, {"limit": "100/minute", "on_decision": lambda _: None}])
def test_only_failures_count(make_app, options):
    log_in = add_login(make_app(**options))
    passwords = ["a", "b", "right", "c", "right", *"defgh", "right"]
    statuses = [log_in(each).status for each in passwords]
    assert statuses == [401, 401, 200, 401, 200, *[401] * 5, 429]
    headers = log_in("right").headers
    assert (headers["Retry-After"], headers["RateLimit-Limit"]) == ("900", "5")
    assert headers["Access-Control-Allow-Origin"] == apps.ORIGIN


def test_an_attempt_that_is_let_in_leaves_the_headers_to_the_apps_own_limits(make_app):
    def list_rules(quotas):
        return {"X-Rules": " ".join(quota.rule for quota in quotas)}

    log_in = add_login(make_app(limit="100/minute", headers=["draft-10", list_rules]))
    for reply in log_in("wrong"), log_in("right"):
        assert reply.headers["RateLimit-Policy"] == '"default";q=100;w=60'
        assert reply.headers["X-Rules"] == "default"


def test_a_refusal_looks_the_same_whether_or_not_the_account_exists(make_app):
    app = make_app(login={"pair": "1/10m"}, headers=["ratelimit", "draft-10"])
    log_in = add_login(app)
    assert app.post("/login?name=ann&password=right", ip="192.0.2.1").status == 200
    real, made_up = ([log_in("wrong", name) for _ in "12"][1] for name in ("ann", "nobody"))
    assert (real.status, real.headers["Retry-After"]) == (429, "600")
    assert (real.status, real.headers, real.body) == (made_up.status, made_up.headers, made_up.body)


@pytest.mark.parametrize(("password", "statuses"), [("right", {200: 20}), ("", {401: 5, 429: 15})])
def test_twenty_attempts_in_parallel(make_app, password, statuses):
    is_crowded, waiting = Event(), []

    class Watched(MemoryStore):
        def apply(self, batch):
            if not (outcome := super().apply(batch)).admitted:
                waiting.append(batch)
            if len(waiting) >= 15:  # Nobody is answered until others have found the limit full.
                is_crowded.set()
            return outcome

    log_in = add_login(make_app(store=Watched()), check=lambda: is_crowded.wait(30))
    with ThreadPoolExecutor(20) as threads:
        got = [reply.status for reply in threads.map(log_in, [password] * 20)]
    assert {status: got.count(status) for status in got} == statuses
    assert is_crowded.is_set()


def test_an_error_in_the_view_counts_as_a_failure(make_app):
    log_in = add_login(make_app(login={"pair": "1/10m"}), check=lambda: 1 / 0)
    assert [log_in("right").status for _ in "12"] == [500, 429]


def test_an_attempt_can_be_made_before_the_sites_own_check(open_app):
    app = open_app(apps.Flask, limit="100/minute", login={"pair": "1/10m"})
    app.native.before_request(lambda: throttle_flask.login_attempt("ann") and None)
    app.add("/")
    first, second = app.get(), app.get()
    assert (first.status, first.headers["RateLimit-Remaining"], second.status) == (200, "99", 429)


@pytest.mark.parametrize("kind", [Starlette, apps.DjangoUnderAsgi])
def test_an_attempt_that_is_never_awaited_fails_the_request(open_app, kind):
    async def view(request):
        if kind is Starlette:
            throttle_starlette.login_attempt(request, "ann")
            return Response()
        throttle_django.alogin_attempt(request, "ann")
        return HttpResponse()

    app = open_app(kind)
    app.route("/")(view)
    assert "never awaited" in app.mistake()


def test_an_async_django_view_cannot_make_a_sync_attempt(open_app):
    async def view(request):
        throttle_django.login_attempt(request, "ann")

    app = open_app(apps.DjangoUnderAsgi)
    app.route("/")(view)
    assert "await alogin_attempt()" in app.mistake()


def test_the_rules_are_listed_only_once_the_app_is_known_to_use_them(open_app):
    log_in = add_login(app := open_app(apps.Flask))
    site = find_site(app.served)
    assert (site.rules(), app.limiter.peek("login:account", "ann").remaining) == ([], 100)
    log_in("wrong")
    assert [rule.name for rule in site.rules()] == ["login:pair", "login:address", "login:account"]


def test_a_plain_middleware_that_shares_the_limiter_leaves_the_rules_alone(open_app):
    app = open_app(apps.Flask, limit="9/minute", login={"account": "7/day"})
    throttle_wsgi.ThrottleMiddleware(app.served, app.limiter)
    assert app.limiter.peek("login:account", "ann").limit == 7
