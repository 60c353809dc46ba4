"""`LoginGuard` among Django's other backends. tests/login/under_django.py has the real apps."""

import base64
from typing import ClassVar

import django
import pytest
from asgiref.sync import async_to_sync
from django.contrib import auth
from django.core import checks
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.test import Client, RequestFactory
from django.urls import path
from django.utils.functional import SimpleLazyObject
from django.views.debug import ExceptionReporter

from throttle_core.views import find_site

from .sites import OURS

GUARD, MODEL = "throttle_django.LoginGuard", "django.contrib.auth.backends.ModelBackend"
SPY, TOKENS = f"{__name__}.Spy", f"{__name__}.Tokens"
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    OURS,
]


class Spy:
    calls: ClassVar = []

    def authenticate(self, request, **credentials):
        self.calls.append(credentials)
        if credentials.get("username") == "denied":
            raise PermissionDenied
        if credentials.get("username") == "broken":
            raise RuntimeError("the directory is down")

    async def aauthenticate(self, request, **credentials):
        return self.authenticate(request, **credentials)


class Tokens:
    def authenticate(self, request, token):
        return None


def log_in(request):
    if user := auth.authenticate(request, **request.POST.dict()):
        auth.login(request, user)
    return HttpResponse(request.session.get(auth.BACKEND_SESSION_KEY), status=200 if user else 401)


async def alog_in(request):
    if user := await auth.aauthenticate(request, **request.POST.dict()):
        await auth.alogin(request, user)
    return HttpResponse(user and user.backend, status=200 if user else 401)


@pytest.fixture
def guarded(serve):
    def guarded(*patterns, backends=(GUARD, TOKENS, SPY, MODEL), **options):
        users = auth.get_user_model().objects
        users.filter(username="guarded").delete()
        users.create_user("guarded", password="right")
        Spy.calls.clear()
        views = [path("sync", log_in), path("async", alog_in), *patterns]
        views.append(path("me", lambda request: HttpResponse(request.user.get_username())))
        options = {"MIDDLEWARE": MIDDLEWARE, **options}
        return serve(*views, AUTHENTICATION_BACKENDS=backends, **options)

    return guarded


@pytest.mark.parametrize("view", ["/sync", "/async"][: 1 + (django.VERSION >= (5, 0))])
def test_each_backend_is_asked_once_and_none_after_a_refusal(guarded, kind, view):
    app, failures = guarded(kind=kind), []

    def note(**details):
        failures.append(details)

    auth.user_login_failed.connect(note)
    passwords = ["a", "b", "right", "c", "right", *"defgh", "right"]
    replies = [app.post(view, data={"username": "guarded", "password": each}) for each in passwords]
    auth.user_login_failed.disconnect(note)
    assert [each.status for each in replies] == [401, 401, 200, 401, 200, *[401] * 5, 429]
    assert (len(Spy.calls), len(failures), replies[2].body.decode()) == (10, 8, MODEL)


def test_sessions_and_force_login_keep_working(guarded):
    guarded()
    user = auth.get_user_model().objects.get(username="guarded")
    old, new, forced, second_step = Client(), Client(), Client(), Client()
    old.force_login(user, MODEL)
    new.post("/sync", {"username": "guarded", "password": "right"})
    forced.force_login(user)
    second_step.force_login(user, GUARD)
    for client in old, new, forced, second_step:
        assert (client.get("/me").content, client.session["_auth_user_backend"]) == (
            b"guarded",
            MODEL,
        )
    assert not user.has_perm("auth.add_user")


def test_a_second_step_can_load_the_user_through_its_backend(guarded):
    guarded()
    user = auth.authenticate(RequestFactory().get("/"), username="guarded", password="right")
    backend = auth.load_backend(user.backend)
    assert backend.get_user(user.pk) == async_to_sync(backend.aget_user)(user.pk) == user
    assert backend.get_user(-1) is None


@pytest.mark.parametrize(
    ("credentials", "account"),
    [
        ({"username": "Ann", "email": "a@example.com"}, "ann"),
        ({"username": "", "email": "A@example.com", "phone": "555"}, "a@example.com"),
        ({"phone": "555"}, "555"),
        ({"username": "denied"}, "denied"),
        ({"badge": "B7"}, "b7"),
        ({"login": "ann", "company": "acme"}, "acme ann"),
        ({}, ""),
    ],
)
def test_the_account_is_the_first_name_that_is_given(guarded, credentials, account):
    app = guarded()
    assert app.post("/sync", data={**credentials, "password": ""}).status == 401
    assert app.limiter.peek("login:account", account).remaining == 99


def test_the_user_models_own_field_comes_first(guarded, monkeypatch):
    app = guarded()
    monkeypatch.setattr(auth.get_user_model(), "USERNAME_FIELD", "last_name")
    app.post("/sync", data={"username": "ann", "last_name": "Lee", "password": "x"})
    assert app.limiter.peek("login:account", "lee").remaining == 99


def test_a_call_with_no_password_or_no_request_is_left_to_the_other_backends(guarded, caplog):
    app = guarded(login={"address": "1/hour"})
    assert [app.post("/sync", data={"token": "x"}).status for _ in "123"] == [401] * 3
    assert all(auth.authenticate(username="guarded", password="right") for _ in "123")
    assert auth.authenticate(HttpRequest(), username="guarded", password="right").backend == MODEL
    assert "LoginGuard did not limit it" in caplog.text


def test_a_request_from_a_factory_is_limited_with_no_wait(guarded, monkeypatch):
    guarded(login={"pair": "1/hour"})
    monkeypatch.setattr("time.sleep", pytest.fail)
    assert auth.authenticate(RequestFactory().get("/"), username="guarded", password="x") is None
    assert not auth.authenticate(RequestFactory().get("/"), username="guarded", password="right")
    assert len(Spy.calls) == 1


def require_password(get_response):
    def middleware(request):
        user = auth.authenticate(request, **request.GET.dict())
        return get_response(request) if user else HttpResponse(status=401)

    return middleware


@pytest.mark.parametrize(("place", "refused"), [(0, 401), (3, 429)], ids=["above", "below"])
def test_middleware_may_authenticate_above_ours_or_below(guarded, kind, place, refused):
    layers = [*MIDDLEWARE[:place], f"{__name__}.require_password", *MIDDLEWARE[place:]]
    app = guarded(kind=kind, MIDDLEWARE=layers, login={"pair": "2/hour"})
    passwords = "right", "a", "b", "right"
    replies = [app.get(f"/me?username=guarded&password={each}") for each in passwords]
    assert [each.status for each in replies] == [200, 401, 401, refused]
    assert len(Spy.calls) == 3


def name_the_user(get_response):
    def middleware(request):
        response = get_response(request)
        response["X-User"] = auth.authenticate(request, **request.GET.dict())
        return response

    return middleware


def test_middleware_above_ours_may_authenticate_after_the_view(guarded, kind):
    layers = [f"{__name__}.name_the_user", *MIDDLEWARE]
    app = guarded(kind=kind, MIDDLEWARE=layers, login={"pair": "1/hour"})
    replies = [app.get(f"/me?username=guarded&password={each}") for each in ("right", "a", "right")]
    seen = [(each.status, each.headers["X-User"]) for each in replies]
    assert seen == [(200, "guarded"), (200, "None"), (200, "None")]


def sign_in_through_drf(get_response):
    from rest_framework.authentication import BasicAuthentication
    from rest_framework.exceptions import AuthenticationFailed
    from rest_framework.request import Request

    def middleware(request):
        try:
            request.user = Request(request, authenticators=[BasicAuthentication()]).user
        except AuthenticationFailed:
            request.user = None
        return get_response(request)

    return middleware


def sign_in_lazily(get_response):
    def middleware(request):
        request.user = SimpleLazyObject(lambda: auth.authenticate(request, **request.GET.dict()))
        return get_response(request)

    return middleware


def show_user(request):
    return HttpResponse(getattr(request.user, "username", "nobody"))


def test_middleware_above_ours_may_authenticate_through_drf_and_leave_no_user(guarded, kind):
    layers = [f"{__name__}.sign_in_through_drf", OURS]
    options = {"MIDDLEWARE": layers, "limit": "9/hour", "login": {"pair": "1/hour"}}
    app, bodies = guarded(path("who", show_user), kind=kind, **options), []
    for password in b"right", b"a", b"right":
        header = "Basic " + base64.b64encode(b"guarded:" + password).decode()
        bodies.append(app.get("/who", headers={"Authorization": header}).body)
    assert bodies == [b"guarded", b"nobody", b"nobody"]


@pytest.mark.parametrize(
    ("option", "statuses"), [("safelist", [200] * 2), ("blocklist", [403] * 2)]
)
def test_a_list_may_read_a_user_who_signs_in_lazily(guarded, kind, option, statuses):
    def is_listed(request):
        return getattr(request.user, "username", None) == "guarded"

    options = {"MIDDLEWARE": [f"{__name__}.sign_in_lazily", OURS], option: is_listed}
    app = guarded(path("who", show_user), kind=kind, limit="1/hour", **options)
    assert app.statuses(2, "/who?username=guarded&password=right") == statuses
    assert len(Spy.calls) == 2
    assert app.statuses(2, "/who?username=guarded&password=wrong") == [200, 429]


def test_a_refusal_of_a_lazy_user_in_the_sites_key_is_no_server_error(guarded, kind, caplog):
    options = {"MIDDLEWARE": [f"{__name__}.sign_in_lazily", OURS], "login": {"pair": "1/hour"}}
    options |= {"limit": "9/hour", "key": lambda request: getattr(request.user, "pk", None)}
    app = guarded(path("who", show_user), kind=kind, **options)
    assert app.statuses(2, "/who?username=guarded&password=wrong") == [200, 429]
    assert [each for each in caplog.records if each.levelname == "ERROR"] == []


def test_drf_renders_the_refusal_and_a_callback_may_read_the_user(guarded, kind):
    from rest_framework.decorators import api_view

    view = api_view()(lambda request: HttpResponse(request.user.get_username()))
    app = guarded(path("api", view), kind=kind, safelist=lambda request: request.user.is_staff)

    def get(password):
        token = base64.b64encode(f"guarded:{password}".encode()).decode()
        return app.get("/api", headers={"Authorization": f"Basic {token}"})

    assert [get(each).status for each in ["right", *"abcde"]] == [200, *[403] * 5]
    refused = get("right")
    assert (refused.status, b"Request was throttled" in refused.body) == (429, True)


def test_an_error_report_does_not_show_the_password(guarded):
    guarded()
    request, password = RequestFactory().get("/"), "-".join(["hunter", "2"])
    with pytest.raises(RuntimeError) as raised:
        auth.authenticate(request, username="broken", password=password)
    report = ExceptionReporter(request, raised.type, raised.value, raised.tb.tb_next)
    frames = report.get_traceback_frames()
    assert any("_login.py" in frame["filename"] for frame in frames)
    assert password not in str([frame["vars"] for frame in frames])


@pytest.mark.parametrize(
    ("backends", "ids"),
    [([GUARD, MODEL], []), ([MODEL], []), ([MODEL, GUARD], ["E004"]), ([GUARD], ["E005"])],
)
def test_the_system_check_and_the_list_of_rules(guarded, backends, ids):
    site = find_site(guarded(backends=backends).served)
    assert len(site.rules()) == 3 * (GUARD in backends)
    assert [each.id[-4:] for each in checks.run_checks(tags=["throttle"])] == ids
