"""A refusal as an exception, and as Django's response."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.template import TemplateDoesNotExist, loader
from django.template.response import SimpleTemplateResponse

from throttle_core import Decision
from throttle_core.views import has_default_page, status_of

from ._request import STATE


class Refused(Exception):
    """A limit refused the request. Unless the view catches it, the middleware renders it.

    Attributes:
        decision: The refusal.
        status_code: 429; 403 for a blocked client; 503 if the store is down and the limit fails
            closed.
    """

    def __init__(self, decision: Decision) -> None:
        """Take the decision that refused the request."""
        self.status_code, message = status_of(decision)
        Exception.__init__(self, message)  # In DRF the next class would take it for its `wait`.
        self.decision = decision


class PendingRefusal(SimpleTemplateResponse):
    """A refusal that a view returns, since tracers take an exception that leaves it for an error.

    Django renders it after the view, and on a thread. So the app's handler may use the ORM, and
    decorators such as `cache_page` never get hold of what that handler returns.
    """

    def __init__(self, request: HttpRequest, refused: Refused) -> None:
        super().__init__("", {}, status=refused.status_code)
        self.content = b""
        # An exception that has crossed one of asgiref's futures is in a cycle with its frames.
        refused.__traceback__ = None
        self._refused_request, self._decision = request, refused.decision
        if (visit := getattr(request, STATE).visit) is not None:
            visit.pending = refused.decision

    def render(self) -> Any:
        middleware = getattr(self._refused_request, STATE).middleware
        return middleware.process_exception(self._refused_request, Refused(self._decision))


def build_response(request: HttpRequest, refusal: Decision) -> HttpResponse:
    """Return the limiter's own response, or the project's 429.html, for an app with no handler."""
    ours = refusal.response
    assert ours is not None
    response = HttpResponse(ours.body, status=ours.status, headers=dict(ours.headers))
    if ours.status == 429 and ours.body and has_default_page(refusal):
        try:
            template = loader.get_template("429.html")
        except TemplateDoesNotExist:
            return response
        response.content = template.render({"decision": refusal}, request)
        response["Content-Length"] = len(response.content)
    return response
