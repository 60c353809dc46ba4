"""django-axes."""

import io
import subprocess
from datetime import UTC, datetime, timedelta

import pytest
from django.contrib import auth
from django.core.management import call_command
from django.http import HttpResponse
from django.utils import timezone

from .clients import ANN, BOB
from .django_sites import compare, make_user, new_site, old_site

MODEL = "django.contrib.auth.backends.ModelBackend"
NO_LIMITS = {"pair": None, "address": None, "account": None}


@pytest.fixture(autouse=True)
def _axes(clock, monkeypatch):
    class FakeDatetime(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromtimestamp(clock(), tz)

    monkeypatch.setattr(timezone, "datetime", FakeDatetime)
    call_command("axes_reset", stdout=io.StringIO())
    make_user("ann")


def log_in(request):
    if user := auth.authenticate(request, **request.POST.dict()):
        auth.login(request, user)
    return HttpResponse(status=200 if user else 401)


def home(request):
    return HttpResponse()


def axes(**given):
    return old_site(
        log_in,
        home,
        middleware=["axes.middleware.AxesMiddleware"],
        AUTHENTICATION_BACKENDS=["axes.backends.AxesStandaloneBackend", MODEL],
        **{"AXES_ENABLED": True, **given},
    )


def guard(**given):
    backends = ["throttle_django.LoginGuard", MODEL]
    return new_site(log_in, home, AUTHENTICATION_BACKENDS=backends, **given)


def attempt(site, name="ann", password="wrong", address=ANN):
    form = {"username": name, "password": password}
    return site(method="POST", address=address, data=form).status_code


def guess(times):
    return lambda site: [attempt(site) for _ in range(times)]


def test_the_defaults(clock):
    def visit(site):
        seen = [*guess(6)(site), attempt(site, password="right")]
        clock.advance(365 * 24 * 3600)
        return seen, attempt(site, password="right")

    assert compare(axes(), guard(), visit) == (
        ([401] * 2 + [429] * 5, 429),
        ([401] * 5 + [429] * 2, 200),
    )


def test_the_failure_limit_and_the_cooloff_time(clock):
    def visit(site):
        seen = [*guess(3)(site), attempt(site, password="right")]
        clock.advance(3601)
        return [*seen, attempt(site, password="right")]

    old = axes(AXES_FAILURE_LIMIT=3, AXES_COOLOFF_TIME=timedelta(hours=1))
    seen = compare(old, guard(login={"address": "3/hour"}), visit)
    assert seen == ([401, 401, 429, 429, 200], [401, 401, 401, 429, 200])


@pytest.mark.parametrize(
    ("parameters", "name", "expected"),
    [
        (["ip_address"], "address", [429, 429, 401]),
        (["username"], "account", [429, 401, 429]),
        ([["username", "ip_address"]], "pair", [429, 401, 401]),
    ],
)
def test_lockout_parameters(parameters, name, expected):
    def visit(site):
        guess(3)(site)
        return [attempt(site), attempt(site, name="bob"), attempt(site, address=BOB)]

    old, new = axes(AXES_LOCKOUT_PARAMETERS=parameters), guard(login=NO_LIMITS | {name: "3/hour"})
    assert compare(old, new, visit) == (expected, expected)


def test_reset_on_success():
    def visit(site):
        return [attempt(site, password=each) for each in ["x", "y", "right"] * 2]

    seen = compare(axes(AXES_RESET_ON_SUCCESS=True), guard(login={"pair": "3/hour"}), visit)
    assert seen == ([401, 401, 200] * 2,) * 2


def test_the_whitelist():
    old = axes(AXES_IP_WHITELIST=[ANN], AXES_NEVER_LOCKOUT_WHITELIST=True)
    seen = compare(old, guard(safelist=[ANN]), guess(7))
    assert seen == ([401] * 7,) * 2


def test_the_blacklist_covered_only_logins():
    def visit(site):
        return attempt(site, password="right"), site("/b").status_code

    seen = compare(axes(AXES_IP_BLACKLIST=[ANN]), guard(blocklist=[ANN]), visit)
    assert seen == ((401, 200), (403, 403))


def teapot(request, *_, **__):
    return HttpResponse(status=418)


def test_the_lockout_callable():
    seen = compare(axes(AXES_LOCKOUT_CALLABLE=teapot), guard(handler429=teapot), guess(6))
    assert [each[-1] for each in seen] == [418, 418]


def test_axes_reset_ip_username(redis_url, tmp_path):
    with axes() as site:
        assert guess(6)(site)[-1] == 429
        call_command("axes_reset_ip_username", ANN, "ann", stdout=io.StringIO())
        assert attempt(site, password="right") == 200

    # The command runs in a process of its own, on the real clock.
    store = f"{redis_url}?timeout=10"
    (tmp_path / "project.py").write_text(
        "from django.conf import settings\n"
        "from django.core.wsgi import get_wsgi_application\n"
        "settings.configure(\n"
        "    INSTALLED_APPS=['django.contrib.auth', 'django.contrib.contenttypes'],\n"
        "    MIDDLEWARE=['throttle_django.ThrottleMiddleware'],\n"
        "    AUTHENTICATION_BACKENDS=['throttle_django.LoginGuard'],\n"
        f"    THROTTLE={{'store': {store!r}}},\n"
        ")\n"
        "app = get_wsgi_application()\n"
    )
    with guard(store=store, clock=lambda: datetime.now(UTC).timestamp()) as site:
        assert guess(5)(site) == [401] * 5
        command = ["reset", "project:app", "login:pair", "ann", ANN]
        subprocess.run(["throttle", *command], cwd=tmp_path, check=True)
        assert guess(6)(site) == [401] * 5 + [429]
