"""A request is freed as soon as it would be without throttle, with no help from the collector."""

import asyncio
import gc
import io
import weakref
from contextlib import suppress

import pytest
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View

from throttle_core import Rule
from throttle_django import Refused, acharge, charge, limit

from ...support.loops import until
from ...support.sites import CLIENT
from .sites import OURS, Connection, hello

BODY = b"x" * 2_000_000
RULE = Rule("2/hour; 5 at once", name="one", key=lambda request: len(request.body), count_if=bool)


def charging(request):
    with suppress(Refused):
        charge(request, RULE)
    return HttpResponse()


@limit("9/hour")
async def charging_async(request):
    await acharge(request, RULE)
    return HttpResponse()


def charging_early(get_response):
    def middleware(request):
        charge(request, Rule("9/hour", name="early"))
        return get_response(request)

    return middleware


def streaming(request):
    return StreamingHttpResponse([b"chunk"])


@method_decorator(limit(RULE), name="post")
class Page(View):
    def post(self, request):
        return HttpResponse()


def make_ninja_view():
    from ninja import NinjaAPI

    (api := NinjaAPI(openapi_url=None)).post("/")(limit(RULE)(lambda request: 1))
    return api.urls[0][0].callback


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def post_to_wsgi(app):
    environ = {"REQUEST_METHOD": "POST", "REMOTE_ADDR": CLIENT, "wsgi.input": io.BytesIO(BODY)}
    environ |= {"CONTENT_LENGTH": str(len(BODY)), "HTTP_HOST": "testserver"}
    response = app.served(environ, lambda *_: None)
    b"".join(response)
    response.close()
    return response.status_code


@pytest.mark.filterwarnings("ignore:StreamingHttpResponse must consume synchronous iterators")
@pytest.mark.parametrize(
    ("view", "rules", "last_status"),
    [
        (hello, [], 200),
        (hello, [RULE], 429),
        (limit(RULE)(hello), [], 429),
        (limit(RULE)(hello), [Rule("9/hour", name="site")], 429),
        (limit(RULE)(streaming), [], 429),
        (Page.as_view(), [], 429),
        (make_ninja_view, [], 429),
        (charging, [], 200),
        (charging_async, [], 429),
    ],
)
@pytest.mark.parametrize("above", [[], [f"{__name__}.charging_early"]], ids=["", "charged above"])
def test_a_big_post_is_freed(
    serve, kind, no_collector, monkeypatch, view, rules, last_status, above
):
    view = view() if view is make_ninja_view else view
    app = serve(path("", view), kind=kind, rules=rules, MIDDLEWARE=[*above, OURS])
    requests = weakref.WeakSet()

    class Watched(app.served.request_class):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            requests.add(self)

    async def post_to_asgi():
        await (connection := Connection(app, "POST", body=BODY)).start()
        await until(lambda: not requests)  # A thread may still be returning.
        return connection.statuses[0]

    app.served.request_class = Watched
    # pytest keeps each log record, and Django puts the request in its record of a 429.
    monkeypatch.setattr("logging.Logger.isEnabledFor", lambda *_: False)
    statuses = [asyncio.run(post_to_asgi()) if app.is_asgi else post_to_wsgi(app) for _ in range(3)]
    assert (statuses, len(requests)) == ([200, 200, last_status], 0)


def test_a_limit_that_is_built_in_each_request_counts_and_is_not_kept(serve, kind):
    def view(request):
        def work(request):
            return HttpResponse()

        built.add(work)
        return limit("150/hour", name="work")(work)(request)

    built = weakref.WeakSet()
    statuses = serve(path("", view), kind=kind).statuses(151)
    gc.collect()
    assert (statuses, len(built) <= 2) == ([200] * 150 + [429], True)
