"""The middleware: the site's check before the view, and the headers on the response."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.base import BaseHandler
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from ._places import arelease_after_a_failure, release_after_each_request, renew_between_chunks
from ._refusal import Refused, word
from ._site import current_site
from ._visit import DjangoVisit, describe, visit_in, visit_of


class ThrottleMiddleware:
    """It reads the THROTTLE setting, and serves both WSGI and ASGI."""

    sync_capable = True
    async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self.get_response = get_response
        current_site()  # A bad setting stops the start, not the first request.
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)
            self.process_view = self._aprocess_view  # type: ignore[method-assign, assignment]
        if (handler := _handler_that_is_loading_us()) is not None:
            # Django asks the middleware below ours first, and one that takes any exception would
            # make a refusal a 500. So far the list holds just those.
            handler._exception_middleware.insert(0, self.process_exception)
            if isinstance(handler, ASGIHandler):
                release_after_each_request(handler)

    def __call__(self, request: HttpRequest) -> Any:
        visit = visit_in(request) or DjangoVisit(request)
        if visit.has_passed_middleware:  # It is listed twice.
            return self.get_response(request)
        visit.has_passed_middleware = True
        if self._is_async:
            return self._acall(request, visit)
        try:
            response = self.get_response(request)
            if visit.has_more_to_do(response):
                response = _leave(visit, request, response)
            renew_between_chunks(request, visit, response)
            return _adding(response, visit.finish(response.status_code))
        except BaseException:
            visit.release()
            raise

    async def _acall(self, request: HttpRequest, visit: DjangoVisit) -> HttpResponseBase:
        visit.loop = visit.loop or asyncio.get_running_loop()
        try:
            response = await self.get_response(request)
            if visit.is_due(response.status_code) and not visit.site.entering_calls_the_app:
                await visit.aleave(describe(request), visit.route_of(request))
            if visit.has_more_to_do(response):
                response = await visit.on_a_thread(_leave, visit, request, response)
            renew_between_chunks(request, visit, response)
            return _adding(response, await visit.afinish(response.status_code))
        except BaseException:
            await arelease_after_a_failure(request, visit)
            raise

    def process_view(self, request: HttpRequest, *_: object) -> HttpResponseBase | None:
        visit = visit_of(request)
        decision = visit.enter(describe(request), visit.route_of(request))
        return None if decision else word(request, decision)

    async def _aprocess_view(self, request: HttpRequest, *_: object) -> HttpResponseBase | None:
        visit = visit_of(request)
        if visit.site.entering_calls_the_app:
            return await visit.on_a_thread(ThrottleMiddleware.process_view, self, request)
        decision = await visit.aenter(describe(request), visit.route_of(request))
        return None if decision else await sync_to_async(word)(request, decision)

    def process_exception(self, request: HttpRequest, error: Exception) -> HttpResponseBase | None:
        return word(request, error.decision) if isinstance(error, Refused) else None


def _leave(visit: DjangoVisit, request: HttpRequest, answer: HttpResponseBase) -> HttpResponseBase:
    """For a request that was answered before some check of ours."""
    if visit.is_due(answer.status_code):
        visit.leave(describe(request), visit.route_of(request))
    refusal = visit.unworded_refusal
    if visit.after_drfs_checks and refusal is None and answer.status_code not in (401, 403):
        from ._rest_framework import check_late  # DRF is optional, and this view is one of its.

        refusal = check_late(visit, request)
    if refusal is None:
        return answer
    cors = [pair for pair in answer.items() if pair[0].lower().startswith("access-control-")]
    response = _adding(word(request, refusal), cors)
    # Not answer.close(), which would announce the end of the request.
    response._resource_closers += answer._resource_closers  # type: ignore[attr-defined]
    return response


def _adding(response: HttpResponseBase, headers: list[tuple[str, str]]) -> HttpResponseBase:
    for name, value in headers:
        response.setdefault(name, value)
    return response


def _handler_that_is_loading_us() -> Any:
    """Django hands its middleware no reference to it."""
    frame = inspect.currentframe()
    while frame and not isinstance(frame.f_locals.get("self"), BaseHandler):
        frame = frame.f_back
    return frame.f_locals["self"] if frame and frame.f_code.co_name == "load_middleware" else None
