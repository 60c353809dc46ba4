"""All that this package knows of the private parts of Django, DRF and django-ninja.

A test fails if any of it moves. DRF and ninja are optional, so this module never imports them: an
object can be theirs only if the app has.
"""

import inspect
import sys
from collections.abc import Callable
from functools import reduce
from operator import getitem
from typing import Any

from django.http import HttpRequest
from django.http.response import HttpResponseBase, ResponseHeaders
from django.urls import ResolverMatch, URLPattern, URLResolver
from django.utils.decorators import method_decorator
from django.utils.functional import Promise

HeaderPairs = list[tuple[str, str]]
Chain = tuple[URLResolver | URLPattern, ...]
"""A URL pattern, after the includes that lead to it."""

# adrf has a copy of DRF's `api_view`, for async functions.
_MODULES_WITH_API_VIEW = ("rest_framework.decorators", "adrf.decorators")
_NINJA_MODULES = {"NinjaAPI": "ninja", "Router": "ninja", "HttpError": "ninja.errors"}


def _find_code_of_stand_in() -> object:
    decorated: list[Any] = []

    def record(function: Any) -> Any:
        decorated.append(function)
        return function

    method_decorator(record)(lambda self: None)
    return decorated[0].__code__


_CODE_OF_STAND_IN = _find_code_of_stand_in()


def is_stand_in(function: object) -> bool:
    """Whether this is the empty function that `method_decorator` decorates to copy its marks."""
    return getattr(function, "__code__", None) is _CODE_OF_STAND_IN


def get_chain(match: ResolverMatch) -> Chain:
    """Return the pattern that matched. It is the last that Django tried."""
    return tuple(match.tried[-1]) if match.tried else ()


def is_translated(entry: URLResolver | URLPattern) -> bool:
    """Whether a pattern was given as a lazy string, such as `gettext_lazy` makes."""
    given = vars(entry.pattern)
    return isinstance(given.get("_route", given.get("_regex")), Promise)


def add_missing_headers(response: HttpResponseBase, headers: HeaderPairs) -> HeaderPairs:
    """Add the headers that a response lacks, and return those. They must be valid already.

    Django's own setter checks each name and value again, which was an eighth of a limit's cost.
    """
    if not isinstance(response.headers, ResponseHeaders):  # The app has assigned a plain dict.
        response.headers = ResponseHeaders(response.headers)
    store = vars(response.headers)["_store"]
    added = []
    for pair in headers:
        if (name := pair[0].lower()) not in store:
            store[name] = pair
            added.append(pair)
    return added


def move_closers(source: HttpResponseBase, target: HttpResponseBase) -> None:
    """Have `target` close the files of `source`, whose own `close` would end the request."""
    target._resource_closers += source._resource_closers  # type: ignore[attr-defined]


def find_http_request(request: object) -> HttpRequest | None:
    """Return Django's request, given that or DRF's request around it."""
    if isinstance(request, HttpRequest):
        return request
    inner = getattr(request, "_request", None)
    return inner if isinstance(inner, HttpRequest) else None


def find_api_view_class() -> Any:
    """Return DRF's `APIView`, or None if the app has not imported it."""
    return getattr(sys.modules.get("rest_framework.views"), "APIView", None)


def find_api_view_function(handler: Callable[..., Any]) -> Any:
    """Return the app's function if `api_view` made this handler to call it, and otherwise None."""
    handler = inspect.unwrap(handler, stop=_is_made_by_api_view)
    if not _is_made_by_api_view(handler):
        return None
    return inspect.getclosurevars(handler).nonlocals.get("func")


def find_ninja_class(name: str) -> Any:
    """Return one of django-ninja's classes, or None if the app has not imported it."""
    module = sys.modules.get(_NINJA_MODULES.get(name, "ninja.operation"))
    return getattr(module, name, None)


def find_path_view(view: Callable[..., Any]) -> Any:
    """Return the `PathView` that ninja made a URL pattern's view from, or None."""
    if (cls := find_ninja_class("PathView")) is None:
        return None
    view = inspect.unwrap(view)
    owner = getattr(view, "__self__", None)  # Older versions serve a method, not a closure.
    if owner is None and getattr(view, "__globals__", None) is vars(sys.modules[cls.__module__]):
        owner = next((cell.cell_contents for cell in view.__closure__ or ()), None)
    return owner if isinstance(owner, cls) else None


def validate_path_params(operation: Any, request: HttpRequest, texts: Any) -> dict[str, Any]:
    """Return a URL's placeholders as an operation's annotations convert them.

    Raises:
        Exception: Whatever pydantic, or a validator of the app's, raises for a bad value.
    """
    values = {}
    for model in operation.models:
        if model.__ninja_param_source__ == "path":
            nested = model.resolve(request, operation.api, texts).model_dump(by_alias=True)
            for name, keys in model.__ninja_flatten_map__.items():
                values[name] = reduce(getitem, keys, nested)
    return values


def find_ninja_handler(api: Any, kind: type[Exception]) -> Any:
    """Return the handler that an API has for this very class of exception, or None."""
    return api._exception_handlers.get(kind)


def _is_made_by_api_view(function: object) -> bool:
    modules = [sys.modules[name] for name in _MODULES_WITH_API_VIEW if name in sys.modules]
    return any(getattr(function, "__globals__", None) is vars(module) for module in modules)


def is_test_environment() -> bool:
    """Whether Django's test runner, or pytest-django, has called `setup_test_environment`.

    `mail.outbox` is no sign of that, because the locmem email backend makes one outside tests too.
    """
    utilities = sys.modules.get("django.test.utils")
    return hasattr(getattr(utilities, "_TestState", None), "saved_data")


def get_redis_client(cache: Any) -> object:
    """Return a redis-py client for the server that Django's own `RedisCache` writes to."""
    return cache._cache.get_client(write=True)
