"""A refusal as an exception, and who words it."""

from typing import Any

from asgiref.sync import async_to_sync, iscoroutinefunction
from django.http import HttpRequest, HttpResponse
from django.http.response import HttpResponseBase
from django.urls import get_callable, get_resolver

from throttle_core import Decision
from throttle_core.views import status_of

from ._views import class_of, is_of_drf
from ._visit import visit_of


class Refused(Exception):
    """A limit refused the request. `status_code` is 429, 403 or 503."""

    def __init__(self, decision: Decision) -> None:
        self.status_code, message = status_of(decision)
        Exception.__init__(self, message)
        self.decision = decision


def raise_if_refused(decision: Decision, request: object) -> Decision:
    if decision:
        return decision
    visit_of(request).raised = decision
    if isinstance(request, HttpRequest):
        raise Refused(decision)
    from ._rest_framework import RefusedInDrf  # DRF is optional, and this request is one of its.

    raise RefusedInDrf(decision)


def word(request: HttpRequest, decision: Decision) -> HttpResponseBase:
    visit_of(request).refusal = decision
    refused, match = Refused(decision), request.resolver_match
    response: Any
    if match is not None and is_of_drf(class_of(match.func)):
        from ._rest_framework import word_as_drf

        return word_as_drf(request, decision)
    if handler := handler_for(refused.status_code, getattr(request, "urlconf", None)):
        response = (async_to_sync(handler) if iscoroutinefunction(handler) else handler)(
            request, refused
        )
    else:
        ours = decision.response
        assert ours is not None
        response = HttpResponse(ours.body, status=ours.status, headers=dict(ours.headers))
    return response.render() if hasattr(response, "render") else response  # type: ignore[no-any-return]


def handler_for(status: int, urlconf: str | None = None) -> Any:
    handler = getattr(get_resolver(urlconf).urlconf_module, f"handler{status}", None)
    return handler and get_callable(handler)
