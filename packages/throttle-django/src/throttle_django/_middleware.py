"""The middleware: the site's check before the view, and the headers on the response."""

import asyncio
import threading
from collections.abc import Callable
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction, sync_to_async
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from ._asgi import find_exchange, wait_for_thread
from ._errors import Refused
from ._hooks import hook_into_django
from ._refusal import render
from ._request import STATE
from ._response import (
    add_headers,
    check_rest,
    has_checks_left,
    remove_stale_headers,
    renew_between_chunks,
)
from ._site import get_site
from ._visit import RequestState, ensure_visit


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
        hook_into_django()
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)
            self.process_view = self._aprocess_view  # type: ignore[method-assign, assignment]

    def __call__(self, request: HttpRequest) -> Any:
        """Serve a request. Under ASGI this returns a coroutine."""
        if (state := getattr(request, STATE, None)) is None:
            setattr(request, STATE, state := RequestState())
        elif state.middleware is not None:  # It is listed twice.
            return self.get_response(request)
        elif state.visit is not None and state.visit.exchange is None:
            state.visit.renew_with(threading)  # Middleware above ours has charged the request.
        state.middleware = self
        if self._is_async:
            return self._acall(request, state)
        try:
            if get_site().checks_every_request():
                ensure_visit(request)
            response = self.get_response(request)
            remove_stale_headers(response)
            if (visit := state.visit) is not None and has_checks_left(visit, response):
                response = check_rest(visit, request, response)
            if response.streaming:
                renew_between_chunks(request, response, visit)
            if visit is not None:
                add_headers(response, visit.finish(response.status_code))
            return response
        except BaseException:
            if state.visit is not None:
                state.visit.release()
            raise

    async def _acall(self, request: HttpRequest, state: RequestState) -> HttpResponseBase:
        site, exchange = get_site(), find_exchange(request)
        if exchange is None:  # Django's ASGI handler is not the caller; its test client may be.
            ensure_visit(request).loop = asyncio.get_running_loop()
        elif site.checks_every_request():
            ensure_visit(request)
        try:
            response: HttpResponseBase = await self.get_response(request)
            remove_stale_headers(response)
            if (visit := state.visit) is None:
                return response
            if visit.is_due(response.status_code) and not site.entering_calls_the_app:
                await visit.aleave(*visit.locate(request))
            if has_checks_left(visit, response):
                response = await visit.run_in_thread(check_rest, visit, request, response)
            if response.streaming:
                renew_between_chunks(request, response, visit)
            if site.finishing_calls_the_app:
                headers = await visit.run_in_thread(visit.finish, response.status_code)
            else:
                headers = await visit.afinish(response.status_code)
            add_headers(response, headers)
            return response
        except BaseException:
            if exchange is None and state.visit is not None and state.visit.holds_slots:
                await state.visit.arelease(after=wait_for_thread)
            raise

    def process_view(self, request: HttpRequest, *_: object) -> HttpResponseBase | None:
        """Check the site's limits just before the view, and return the refusal if there is one."""
        if not get_site().checks_every_request() or (visit := ensure_visit(request)).has_entered:
            return None
        decision = visit.enter(*visit.locate(request))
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
        return render(request, error.decision) if isinstance(error, Refused) else None
