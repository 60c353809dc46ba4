"""Responses that are cached or replaced, and how Django and DRF render a refusal."""

import asyncio
import io

import pytest
from django.conf import settings
from django.core.cache import cache
from django.http import FileResponse, HttpResponse
from django.template import engines
from django.template.response import TemplateResponse
from django.urls import path

from throttle_core import Response, Rule
from throttle_django import limit

from ...support.sites import CLIENT
from ..apps import Django, DjangoUnderAsgi
from .sites import OURS, hello

AROUND_OURS = [
    "django.middleware.cache.UpdateCacheMiddleware",
    OURS,
    "django.middleware.cache.FetchFromCacheMiddleware",
]
BROWSER = {"Sec-Fetch-Dest": "document"}


@pytest.fixture(autouse=True)
def empty_cache(django_ready):
    cache.clear()


def read_remaining(app, count):
    return [app.get().headers.get("RateLimit-Remaining") for _ in range(count)]


def from_a_template(request):
    return TemplateResponse(request, engines["django"].from_string("hello"))


@pytest.mark.parametrize("view", [hello, from_a_template])
def test_a_cached_page_counts_down(serve, kind, view):
    calls = []
    pattern = path("", lambda request: calls.append(1) or view(request))
    app = serve(pattern, kind=kind, MIDDLEWARE=AROUND_OURS, limit="3/hour")
    assert (read_remaining(app, 3), app.get().status, calls) == (["2", "1", "0"], 429, [1])


def test_a_cached_page_that_no_limit_counts_has_no_figures(serve, kind):
    app = serve(path("", limit("3/hour")(hello)), kind=kind, MIDDLEWARE=AROUND_OURS)
    assert read_remaining(app, 3) == ["2", None, None]


def test_one_response_object_counts_down(serve, kind):
    response = HttpResponse()
    app = serve(path("", limit("3/hour")(lambda request: response)), kind=kind)
    assert read_remaining(app, 3) == ["2", "1", "0"]


def test_the_apps_own_headers_are_kept(serve, kind):
    pattern = path("", lambda request: HttpResponse(headers={"ratelimit-limit": "3"}))
    app = serve(pattern, kind=kind, MIDDLEWARE=AROUND_OURS, limit="9/hour")
    assert [app.get().figures[:2] for _ in range(2)] == [(3, 8), (3, 7)]


async def status_under_asgi(handler, path):
    """The client stays connected: Django closes no response once its client has gone."""
    incoming, sent = asyncio.Queue(), asyncio.Queue()
    incoming.put_nowait({"type": "http.request"})
    scope = {"type": "http", "method": "GET", "path": path, "client": (CLIENT, 4711)}
    await handler({**scope, "headers": [(b"host", b"testserver")]}, incoming.get, sent.put)
    return sent.get_nowait()["status"]


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume synchronous iterators")
@pytest.mark.parametrize("kind", [Django, DjangoUnderAsgi])
def test_the_file_of_a_replaced_response_is_closed(open_app, kind):
    files = []

    def not_found_page(request, exception):
        files.append(io.BytesIO(b"no such page"))
        return FileResponse(files[-1], status=404)

    app = open_app(kind, limit="1/hour")
    app.urls.handler404 = not_found_page
    app.add("/")
    if app.is_asgi:
        statuses = [asyncio.run(status_under_asgi(app.served, "/none")) for _ in range(2)]
    else:
        statuses = app.statuses(2, "/none")
    assert statuses == [404, 429]
    assert [file.closed for file in files] == [True, True]


@pytest.mark.parametrize("kind", [Django, DjangoUnderAsgi])
def test_django_shows_a_browser_the_projects_template(open_app, kind, tmp_path):
    (tmp_path / "429.html").write_text("{{ decision.message }} Wait {{ decision.retry_after }} s")

    def respond(request, decision):
        return Response(body="own") if request.path == "/own" else None

    app = open_app(
        kind, rules=Rule("1/minute", message="<Slow>"), response=respond, blocklist="/no"
    )
    for each in ("/", "/own", "/no"):
        app.add(each)
    app.settings["TEMPLATES"] = [{**settings.TEMPLATES[0], "DIRS": [tmp_path]}]
    app.get()
    page = app.get(headers=BROWSER)
    assert (page.status, page.body, page.retry_after) == (429, b"&lt;Slow&gt; Wait 60 s", 60)
    assert page.headers["Content-Length"] == str(len(page.body))
    assert app.get().json["detail"] == "<Slow>"
    assert app.get("/own", headers=BROWSER).body == b"own"
    assert b"Forbidden" in app.get("/no", headers=BROWSER).body


def test_drf_gives_a_rules_message_as_its_detail(open_app):
    from rest_framework.response import Response as DrfResponse  # These need the settings.
    from rest_framework.views import APIView

    app = open_app(Django)

    class Export(APIView):
        @app.limit("1/hour", message="One export an hour.")
        def get(self, request):
            return DrfResponse({})

    app.route("/")(Export.as_view())
    assert [app.get().json for _ in range(2)] == [{}, {"detail": "One export an hour."}]
