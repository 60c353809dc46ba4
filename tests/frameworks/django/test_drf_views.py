"""DRF views that override DRF's steps, or that other packages have wrapped.

DRF's modules read the settings as they are imported, so each test imports them itself.
"""

import pytest
from django.contrib.auth import get_user_model
from django.db import connection, transaction
from django.http import HttpResponse
from django.test import Client
from django.urls import path
from django.utils.decorators import method_decorator
from django.views.decorators.cache import never_cache

from throttle_django import exempt, limit

from ...support.sites import CLIENT
from .sites import hello

pytestmark = pytest.mark.usefixtures("django_ready")


def own_check_throttles(self, request):
    """It does not call DRF's."""


def own_initialize_request(self, request):
    from rest_framework.request import Request

    return Request(request)


def own_initial(self, request):
    self.format_kwarg = None
    self.check_throttles(request)


@pytest.mark.parametrize("override", [own_check_throttles, own_initialize_request, own_initial])
@pytest.mark.parametrize("on_dispatch", [False, True])
def test_a_limit_comes_before_the_handler_whatever_is_overridden(serve, override, on_dispatch):
    from rest_framework.views import APIView

    calls, once = [], limit("1/hour", key=lambda request: request.query_params["q"])
    methods = {"get": lambda self, request: calls.append(1) or HttpResponse()}
    cls = type("Page", (APIView,), {**methods, override.__name__.removeprefix("own_"): override})
    view = (method_decorator(once, name="dispatch") if on_dispatch else once)(cls).as_view()
    before = dict(vars(APIView))
    assert (serve(path("", view)).statuses(2, "/?q=a"), calls) == ([200, 429], [1])
    assert vars(APIView) == before


def test_limits_with_a_decorator_between_them_are_each_charged_once(serve):
    from rest_framework.views import APIView

    @limit("9/hour", name="outer")
    @method_decorator([limit("8/hour"), never_cache, limit("2/hour")], name="dispatch")
    class Page(APIView):
        def get(self, request):
            return HttpResponse()

    app = serve(path("", Page.as_view()))
    assert app.statuses(3) == [200, 200, 429]
    assert app.limiter.peek("outer", CLIENT).remaining == 6


def test_a_broken_body_is_counted_by_adjacent_limits(serve):
    from rest_framework.decorators import api_view

    by_email = limit("9/hour", key=lambda request: request.data["email"])
    app = serve(path("", limit("2/hour")(by_email(api_view(["POST"])(hello)))))
    broken = {"content": b"{", "headers": {"Content-Type": "application/json"}}
    assert app.statuses(3, method="POST", **broken) == [400, 400, 429]


def test_extend_schema_view_hides_no_mark_below_api_view(serve):
    from drf_spectacular.utils import extend_schema, extend_schema_view
    from rest_framework.decorators import api_view

    def document(function):
        return extend_schema_view(get=extend_schema(summary="Hello"))(api_view()(function))

    free, limited = document(exempt(hello)), document(limit("2/hour")(hello))
    app = serve(path("free", free), path("limited", limited), per_view="1/hour")
    assert (app.statuses(3, "/free"), app.statuses(3, "/limited")) == ([200] * 3, [200, 200, 429])


def test_a_class_that_is_only_named_like_api_views_is_an_ordinary_class(serve):
    from rest_framework.views import APIView

    func = exempt(hello)
    cls = type("WrappedAPIView", (APIView,), {"get": lambda self, request: func(request)})
    assert serve(path("", cls.as_view()), limit="1/hour").statuses(2) == [200, 429]


@pytest.mark.parametrize("refuser", ["limit", "per_view", "view", "way out"])
def test_a_refusal_leaves_a_tests_transaction_intact(serve, monkeypatch, refuser):
    from rest_framework.decorators import api_view
    from rest_framework.views import APIView

    view = api_view()(hello)
    if refuser == "way out":
        methods = {"initial": lambda *_: None, "get": hello, "format_kwarg": None}
        view = type("Lax", (APIView,), methods).as_view()
    if refuser in ("limit", "per_view"):
        serve(path("", view), **{refuser: "1/hour"})
    else:
        serve(path("", limit("1/hour")(view)))
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    with transaction.atomic():  # As TestCase does.
        assert [Client().get("/").status_code for _ in range(2)] == [200, 429]
        assert not get_user_model().objects.filter(username="nobody").exists()
