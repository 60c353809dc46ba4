"""Refusals in Django REST framework's views. This is imported only once one has been met."""

from typing import Any

from django.http import HttpRequest
from django.urls import ResolverMatch
from rest_framework.exceptions import APIException, Throttled

from throttle_core import Decision

from ._refusal import Refused


class RefusedInDrf(Refused, Throttled):
    """DRF's exception handler takes it for its own."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.wait = decision.retry_after
        if self.status_code == Throttled.status_code:
            self.detail = Throttled(self.wait).detail
        else:
            self.detail = APIException(self.args[0], decision.reason.value).detail


def word_as_drf(request: HttpRequest, match: ResolverMatch, decision: Decision) -> Any:
    """What the view would answer to the refusal, though it was refused before it began."""
    function: Any = match.func
    view = function.cls(**function.initkwargs)
    view.action_map = getattr(function, "actions", {})
    view.args, view.kwargs, view.headers = match.args, match.kwargs, {}
    view.request = view.initialize_request(request, *match.args, **match.kwargs)
    view.request.authenticators = ()  # A refused request must not get its password tried.
    view.request.version = view.request.versioning_scheme = None
    view.format_kwarg = view.get_format_suffix(**match.kwargs)
    try:
        raise RefusedInDrf(decision)
    except RefusedInDrf as refused:
        return view.finalize_response(view.request, view.handle_exception(refused))
