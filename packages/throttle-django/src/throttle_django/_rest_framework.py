"""Refusals in Django REST framework's views. This is imported only once one has been met."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.db import connections
from django.http import HttpRequest
from django.http.response import HttpResponseBase
from rest_framework.exceptions import APIException, Throttled
from rest_framework.response import Response
from rest_framework.views import APIView

from throttle_core import Decision
from throttle_core.views import has_own_message

from ._errors import Refused
from ._visit import DjangoVisit


class RefusedInDrf(Refused, Throttled):
    """A refusal that DRF's exception handler takes for its own `Throttled`."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision)
        self.wait = decision.retry_after
        if self.status_code == Throttled.status_code:
            own = Throttled(detail=self.args[0]) if has_own_message(decision) else None
            self.detail = (own or Throttled(self.wait)).detail
        else:
            self.detail = APIException(self.args[0], decision.reason.value).detail


def render_in_drf(request: HttpRequest, decision: Decision) -> HttpResponseBase:
    """Return what the view would answer to the refusal, though it was refused outside the view."""
    view = _build_view(request)
    view.request.authenticators = ()  # A refused request must not get its password tried.
    # These are DRF's own methods, since a view's overrides may need what `initial` sets. Nothing is
    # raised, or a tracer would mark the whole request as failed.
    with _keep_transactions():
        response = APIView.handle_exception(view, RefusedInDrf(decision))
    response = APIView.finalize_response(view, view.request, response)
    if isinstance(response, Response):
        response.render()
    return response


def check_late(visit: DjangoVisit, request: HttpRequest) -> Decision | None:
    """Check the limits of a view that answered without DRF's checks, as a cached one does.

    Returns:
        The refusal, if there is one.
    """
    with suppress(APIException):  # Wrong credentials skip every limit, here as in the view.
        return visit.check_deferred(_build_view(request).request)
    return None


def _build_view(request: HttpRequest) -> Any:
    match: Any = request.resolver_match
    view: Any = getattr(match.func, "cls", APIView)(**getattr(match.func, "initkwargs", {}))
    view.action_map = getattr(match.func, "actions", {})
    view.args, view.kwargs, view.headers = match.args, match.kwargs, {}
    view.request = view.initialize_request(request, *match.args, **match.kwargs)
    view.request.version = view.request.versioning_scheme = None
    view.format_kwarg = view.get_format_suffix(**match.kwargs)
    return view


@contextmanager
def _keep_transactions() -> Iterator[None]:
    """Undo the rollback that DRF's handler asks for under ATOMIC_REQUESTS.

    It means the view's transaction. Outside the view, an open one is a test's or a middleware's.
    """
    in_use = connections.all(initialized_only=True)
    intact = [each for each in in_use if each.in_atomic_block and not each.get_rollback()]
    try:
        yield
    finally:
        for connection in intact:
            connection.set_rollback(False)
