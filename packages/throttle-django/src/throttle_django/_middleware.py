"""The middleware: the site's check before the view, and the headers on the response."""

import asyncio
import threading
from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from throttle_core import Decision

from ._asgi import find_exchange, hook_into_asgi, wait_for_thread
from ._errors import Refused
from ._internals import HeaderPairs, add_missing_headers, move_closers
from ._ninja import find_operation
from ._refusal import render
from ._request import STATE
from ._site import get_site
from ._visit import DjangoVisit, RequestState, ensure_visit

_OUR_HEADERS = "_throttle_headers"
"""The response's attribute that lists the headers which we added. A cache stores it too."""


class ThrottleMiddleware:
    """Checks the limits of the THROTTLE setting, renders refusals and adds the headers.

    List it in MIDDLEWARE as "throttle_django.ThrottleMiddleware", below any CORS middleware. It
    serves both WSGI and ASGI. Views' own limits need it too.
    """

    sync_capable = True
    async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        """Take the next layer, as all Django middleware does.

        Raises:
            ConfigError: The THROTTLE setting cannot be used. This stops the server's start.
        """
        self.get_response = get_response
        get_site()
        hook_into_asgi()
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)
            self.process_view = self._aprocess_view  # type: ignore[method-assign, assignment]

    def __call__(self, request: HttpRequest) -> Any:
        """Serve a request. Under ASGI this returns a coroutine."""
        if (state := getattr(request, STATE, None)) is None:
            state = RequestState(request)
        elif state.middleware is not None:  # It is listed twice.
            return self.get_response(request)
        elif state.visit is not None and state.visit.exchange is None:
            state.visit.renew_with(threading)  # Middleware above ours has charged the request.
        state.middleware, state.is_inside = self, True
        if self._is_async:
            return self._acall(request, state)
        try:
            if get_site().checks_every_request():
                ensure_visit(request)
            response = self.get_response(request)
            _remove_stale_headers(response)
            if (visit := state.visit) is not None and _has_checks_left(visit, response):
                response = _check_rest(visit, request, response)
            if response.streaming:
                _renew_between_chunks(request, response, visit)
            if visit is not None:
                _add_headers(response, visit.finish(response.status_code))
            return response
        except BaseException:
            if state.visit is not None:
                state.visit.release()
            raise
        finally:
            state.is_inside = False

    async def _acall(self, request: HttpRequest, state: RequestState) -> HttpResponseBase:
        site, exchange = get_site(), find_exchange(request)
        if exchange is None:  # Django's ASGI handler is not the caller; its test client may be.
            ensure_visit(request).loop = asyncio.get_running_loop()
        elif site.checks_every_request():
            ensure_visit(request)
        try:
            response: HttpResponseBase = await self.get_response(request)
            _remove_stale_headers(response)
            if (visit := state.visit) is None:
                return response
            if visit.is_due(response.status_code) and not site.entering_calls_the_app:
                await visit.aleave(*visit.locate(request))
            if _has_checks_left(visit, response):
                response = await visit.run_in_thread(_check_rest, visit, request, response)
            if response.streaming:
                _renew_between_chunks(request, response, visit)
            if site.finishing_calls_the_app:
                headers = await visit.run_in_thread(visit.finish, response.status_code)
            else:
                headers = await visit.afinish(response.status_code)
            _add_headers(response, headers)
            return response
        except BaseException:
            if exchange is None and state.visit is not None and state.visit.holds_slots:
                await state.visit.arelease(after=wait_for_thread)
            raise
        finally:
            state.is_inside = False

    def process_view(self, request: HttpRequest, *_: object) -> HttpResponseBase | None:
        """Check the site's limits just before the view, and return the refusal if there is one."""
        if not get_site().checks_every_request() or (visit := ensure_visit(request)).has_entered:
            return None
        try:
            decision = visit.enter(*visit.locate(request))
        except Refused as refused:  # A callback has charged a rule, or has signed a lazy user in.
            decision = refused.decision
        return None if decision else render(request, decision)

    async def _aprocess_view(self, request: HttpRequest, *_: object) -> HttpResponseBase | None:
        if not get_site().checks_every_request() or (visit := ensure_visit(request)).has_entered:
            return None
        if visit.site.entering_calls_the_app:
            return await visit.run_in_thread(ThrottleMiddleware.process_view, self, request)
        decision = await visit.aenter(*visit.locate(request))
        return None if decision else await sync_to_async(render)(request, decision)

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponseBase | None:
        """Render a `Refused` that the view raised. Other exceptions are left to the app."""
        if isinstance(error, Refused):
            error.__traceback__ = None  # Having crossed a future, it is in a cycle with its frames.
            return render(request, error.decision)
        if (visit := getattr(request, STATE).visit) is not None:
            visit.raised = None  # The app caught that refusal, so its 500 is for this error.
        return None


def _add_headers(response: HttpResponseBase, headers: HeaderPairs) -> None:
    """Add the headers that the app has not set itself, and note them on the response."""
    setattr(response, _OUR_HEADERS, add_missing_headers(response, headers))


def _remove_stale_headers(response: HttpResponseBase) -> None:
    """Remove what we added for an earlier request, if the response is cached or used again."""
    for name, value in getattr(response, _OUR_HEADERS, ()):
        if response.headers.get(name) == value:
            response.headers.pop(name, None)


def _has_checks_left(visit: DjangoVisit, response: HttpResponseBase) -> bool:
    """Whether the request was answered before some check of ours, so that `_check_rest` is due."""
    if visit.raised is not None and getattr(response, "exception", False):
        visit.refusal = visit.raised  # DRF has rendered it.
    elif visit.raised is not None and response.status_code == 500:
        visit.pending = visit.raised  # Middleware below ours has taken it for an error.
    is_waiting = visit.deferred or _find_unworded_refusal(visit) is not None
    return bool(is_waiting) or visit.is_due(response.status_code)


def _check_rest(
    visit: DjangoVisit, request: HttpRequest, answer: HttpResponseBase
) -> HttpResponseBase:
    """Make the checks that the request never reached. A refusal replaces the answer."""
    if visit.is_due(answer.status_code):
        visit.leave(*visit.locate(request))
    refusal = _find_unworded_refusal(visit)
    if visit.deferred and refusal is None and answer.status_code not in (401, 403):
        refusal = _check_deferred(visit, request)
    if refusal is None:
        return answer
    response = render(request, refusal)
    _add_headers(response, visit.select_kept_headers(answer.items()))
    move_closers(answer, response)
    return response


def _renew_between_chunks(request: HttpRequest, stream: Any, visit: DjangoVisit | None) -> None:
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


def _find_unworded_refusal(visit: DjangoVisit) -> Decision | None:
    is_pending = visit.pending is not None and visit.refusal is None
    return visit.pending if is_pending else visit.unworded_refusal


def _check_deferred(visit: DjangoVisit, request: HttpRequest) -> Decision | None:
    """Check the limits that are still deferred, and return the refusal if there is one."""
    if find_operation(request) is not None:
        return visit.check_deferred(request)
    from ._rest_framework import check_late  # DRF is optional.

    return check_late(visit, request)
