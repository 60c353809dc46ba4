"""Raising a refusal, and choosing who renders it."""

from typing import Any, NoReturn

from asgiref.sync import async_to_sync, iscoroutinefunction, sync_to_async
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from django.urls import get_callable, get_resolver

from throttle_core import Decision
from throttle_core.views import status_of

from ._errors import Refused, build_response
from ._internals import find_ninja_class
from ._ninja import RefusalHandler, find_operation
from ._request import has_passed_middleware
from ._routes import find_class, is_drf_class
from ._visit import ensure_visit


def refuse(request: object, decision: Decision) -> NoReturn:
    """Raise `Refused`. For DRF's request, it is also an exception that DRF's handler takes."""
    ensure_visit(request).raised = decision
    if not isinstance(request, HttpRequest):
        from ._rest_framework import RefusedInDrf  # DRF is optional.

        raise RefusedInDrf(decision)
    if not has_passed_middleware(request) and (http_error := find_ninja_class("HttpError")):
        # ninja's test client may serve a router through an API of its own, without our handler.
        raise type("Refused", (Refused, http_error), {"__str__": Exception.__str__})(decision)
    raise Refused(decision)


async def arefuse(request: object, decision: Decision) -> NoReturn:
    """The async version of `refuse`. A `message=` function may use the ORM, so it gets a thread."""
    await sync_to_async(status_of)(decision)  # The decision keeps its message.
    refuse(request, decision)


def render(request: HttpRequest, decision: Decision) -> HttpResponseBase:
    """Build the response: by DRF for its views, else by the app's handler, else by the limiter."""
    ensure_visit(request).refusal = decision
    refused, match = Refused(decision), request.resolver_match
    if match is not None and is_drf_class(find_class(match.func)):
        from ._rest_framework import render_in_drf  # DRF is optional.

        return render_in_drf(request, decision)
    operation = find_operation(request)
    handler = operation and RefusalHandler.find_own(operation.api)
    handler = handler or find_handler(refused.status_code, getattr(request, "urlconf", None))
    if not handler:
        return build_response(request, decision)
    call = async_to_sync(handler) if iscoroutinefunction(handler) else handler
    response: Any = call(request, refused)
    return response.render() if hasattr(response, "render") else response  # type: ignore[no-any-return]


def find_handler(status: int, urlconf: str | None = None) -> Any:
    """Return the URLconf's `handler429`, or that of another status, or None."""
    handler = getattr(get_resolver(urlconf).urlconf_module, f"handler{status}", None)
    return handler and get_callable(handler)
