"""What is done to a response on its way out."""

from typing import Any

from django.http import HttpRequest
from django.http.response import HttpResponseBase

from throttle_core import Decision

from ._asgi import find_exchange
from ._internals import HeaderPairs, add_missing_headers, move_closers
from ._ninja import find_operation
from ._refusal import render
from ._visit import DjangoVisit, ensure_visit

_OUR_HEADERS = "_throttle_headers"
"""The response's attribute that lists the headers which we added. A cache stores it too."""


def add_headers(response: HttpResponseBase, headers: HeaderPairs) -> None:
    """Add the headers that the app has not set itself, and note them on the response."""
    setattr(response, _OUR_HEADERS, add_missing_headers(response, headers))


def remove_stale_headers(response: HttpResponseBase) -> None:
    """Remove what we added for an earlier request, if the response is cached or used again."""
    for name, value in getattr(response, _OUR_HEADERS, ()):
        if response.headers.get(name) == value:
            response.headers.pop(name, None)


def has_checks_left(visit: DjangoVisit, response: HttpResponseBase) -> bool:
    """Whether the request was answered before some check of ours, so that `check_rest` is due."""
    if visit.raised is not None and getattr(response, "exception", False):
        visit.refusal = visit.raised  # DRF has rendered it.
    is_waiting = visit.deferred or visit.unworded_refusal is not None
    return bool(is_waiting) or visit.is_due(response.status_code)


def check_rest(
    visit: DjangoVisit, request: HttpRequest, answer: HttpResponseBase
) -> HttpResponseBase:
    """Make the checks that the request never reached. A refusal replaces the answer."""
    if visit.is_due(answer.status_code):
        visit.leave(*visit.locate(request))
    refusal = visit.unworded_refusal
    if visit.deferred and refusal is None and answer.status_code not in (401, 403):
        refusal = _check_deferred(visit, request)
    if refusal is None:
        return answer
    response = render(request, refusal)
    add_headers(response, visit.select_kept_headers(answer.items()))
    move_closers(answer, response)
    return response


def renew_between_chunks(request: HttpRequest, stream: Any, visit: DjangoVisit | None) -> None:
    """Under WSGI, keep a streamed response's slots, including those that its body will take.

    A file is left to the server's own wrapper, unless it holds a slot.
    """
    is_file = getattr(stream, "file_to_stream", None) is not None
    if stream.is_async or find_exchange(request) or (is_file and not (visit and visit.holds_slots)):
        return
    visit = ensure_visit(request)
    if visit.is_decided or not visit.site.checks_every_request():
        visit.get_decision(visit.describe(request))
        stream.streaming_content = iter(visit.hold(stream.streaming_content))


def _check_deferred(visit: DjangoVisit, request: HttpRequest) -> Decision | None:
    """Check the limits that are still deferred, and return the refusal if there is one."""
    if find_operation(request) is not None:
        return visit.check_deferred(request)
    from ._rest_framework import check_late  # DRF is optional.

    return check_late(visit, request)
