"""Refusals in Django REST framework's views. This is imported only once one has been met."""

from contextlib import suppress
from typing import Any

from django.http import HttpRequest
from django.http.response import HttpResponseBase
from rest_framework.exceptions import APIException, Throttled
from rest_framework.response import Response
from rest_framework.views import APIView

from throttle_core import Decision

from ._refusal import Refused
from ._visit import DjangoVisit, describe


class RefusedInDrf(Refused, Throttled):
    """DRF's exception handler takes it for its own."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.wait = decision.retry_after
        if self.status_code == Throttled.status_code:
            self.detail = Throttled(self.wait).detail
        else:
            self.detail = APIException(self.args[0], decision.reason.value).detail


def word_as_drf(request: HttpRequest, decision: Decision) -> HttpResponseBase:
    """What the view would answer to the refusal, though it was refused before it began."""
    view = _view_of(request)
    view.request.authenticators = ()  # A refused request must not get its password tried.
    try:
        raise RefusedInDrf(decision)
    except RefusedInDrf as refused:
        # DRF's own methods: a view's overrides may count on what its `initial` would have set.
        response = APIView.finalize_response(
            view, view.request, APIView.handle_exception(view, refused)
        )
    if isinstance(response, Response):
        response.render()
    return response


def check_late(visit: DjangoVisit, request: HttpRequest) -> Decision | None:
    """For a view that answered without DRF's checks: it is cached, or overrides them."""
    with suppress(APIException):  # Its credentials are wrong, which skips any limit.
        for limits in visit.take_what_waits():
            if not (decision := visit.check(describe(_view_of(request).request), limits)):
                return decision
    return None


def _view_of(request: HttpRequest) -> Any:
    match: Any = request.resolver_match
    view: Any = getattr(match.func, "cls", APIView)(**getattr(match.func, "initkwargs", {}))
    view.action_map = getattr(match.func, "actions", {})
    view.args, view.kwargs, view.headers = match.args, match.kwargs, {}
    view.request = view.initialize_request(request, *match.args, **match.kwargs)
    view.request.version = view.request.versioning_scheme = None
    view.format_kwarg = view.get_format_suffix(**match.kwargs)
    return view
