"""What throttle-django relies on in Django and DRF, beyond their documented interfaces."""

import inspect
import io

import django
import pytest
from django.core.handlers.asgi import ASGIHandler
from django.http import FileResponse, HttpRequest, HttpResponse
from django.urls import include, path, re_path, resolve
from django.utils.decorators import method_decorator
from django.utils.translation import gettext_lazy

from throttle_django import _internals as internals

from .sites import hello

pytestmark = pytest.mark.usefixtures("django_ready")


def parameters(method):
    return list(inspect.signature(method).parameters)


def test_the_methods_that_are_wrapped_take_what_the_wrappers_pass():
    assert parameters(ASGIHandler.handle)[1:] == ["scope", "receive", "send"]
    if django.VERSION >= (5, 0):
        assert parameters(ASGIHandler.run_get_response)[1:] == ["request"]


def test_method_decorator_decorates_a_stand_in_and_then_each_bound_method():
    decorated = []

    class Page:
        @method_decorator(lambda function: decorated.append(function) or function)
        def get(self):
            pass

    Page().get()
    assert [*map(internals.is_stand_in, [*decorated, hello])] == [True, False, False]
    assert isinstance(decorated[1].func.__self__, Page)


def test_the_last_pattern_that_was_tried_is_the_match(serve):
    inner = [path("a", hello), path("b", hello), path("c", hello)]
    serve(path("x", hello), outer := path("in/", include(inner)))
    assert internals.get_chain(resolve("/in/b")) == (outer, inner[1])


@pytest.mark.parametrize("make", [path, re_path])
def test_a_pattern_keeps_its_lazy_string(make):
    patterns = [make(text, hello) for text in (gettext_lazy("user"), "user")]
    assert [*map(internals.is_translated, patterns)] == [True, False]


@pytest.mark.parametrize("is_a_dict", [False, True])
def test_a_response_has_the_headers_that_are_put_in_its_store(is_a_dict):
    response = HttpResponse(headers={"x-own": "1"})
    if is_a_dict:
        response.headers = dict(response.headers)
    added = internals.add_missing_headers(response, [("X-Own", "2"), ("X-New", "3")])
    assert (added, response["x-own"], response["x-new"]) == ([("X-New", "3")], "1", "3")
    assert ("X-New", "3") in response.items()


def test_a_response_closes_the_files_that_are_moved_to_it():
    internals.move_closers(FileResponse(file := io.BytesIO()), target := HttpResponse())
    target.close()
    assert file.closed


def test_drfs_request_holds_djangos():
    from rest_framework.request import Request

    request = HttpRequest()
    found = map(internals.find_http_request, [request, Request(request), object()])
    assert [*found] == [request, request, None]


def test_api_views_handler_holds_the_function():
    from rest_framework.decorators import api_view
    from rest_framework.views import APIView

    cls = api_view()(hello).cls
    assert [*map(internals.find_api_view_function, [cls.get, cls.options])] == [hello, None]
    assert internals.find_api_view_class() is APIView


def test_ninjas_view_leads_to_the_operations_that_it_serves():
    from ninja import NinjaAPI
    from ninja.errors import HttpError

    (api := NinjaAPI(openapi_url=None)).get("/a")(function := lambda request: 1)

    @api.get("/{id}")
    def typed(request, id: int): ...

    (operation,), (item,) = (
        internals.find_path_view(p.callback).operations for p in api.urls[0][:2]
    )
    assert (operation.view_func, operation.api, operation.methods) == (function, api, ["GET"])
    assert isinstance(operation, internals.find_ninja_class("Operation"))
    assert internals.find_path_view(hello) is None
    assert internals.validate_path_params(item, HttpRequest(), {"id": "007"}) == {"id": 7}
    api.add_exception_handler(KeyError, hello)
    assert [internals.find_ninja_handler(api, each) for each in (KeyError, OSError)] == [
        hello,
        None,
    ]
    assert internals.find_ninja_class("HttpError") is HttpError
