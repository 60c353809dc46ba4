"""Knowing when a request under ASGI has really ended, so that its slots can be released.

Django does not close a request whose client has gone. If the handler is cancelled, the request's
task and its thread may even go on without it. No hook sees that, so two methods of Django's ASGI
handler are wrapped.
"""

import asyncio
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

from asgiref.sync import sync_to_async
from django.core.handlers.asgi import ASGIHandler
from django.http import HttpRequest

from throttle_core.serving import Waiter
from throttle_core.views import Visit

_Method = Callable[..., Any]
_SCOPE_KEY = "throttle.django_exchange"
_LONGEST_WAIT_FOR_A_VIEW = 0.25

# The loop holds its tasks only weakly.
_endings: set[asyncio.Task[None]] = set()


class Exchange:
    """One call of Django's ASGI handler.

    Attributes:
        is_abandoned: Whether the client has hung up, or the handler has failed or been cancelled.
        task: The task that runs the view and sends the response. Django 4.2 does not say.
        waiter: The request's latest wait for a slot.
    """

    is_abandoned = False
    task: asyncio.Task[Any] | None = None
    waiter: Waiter | None = None
    _orphan: asyncio.Task[Any] | None = None
    _has_ended = False

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._visits: list[Visit] = []

    @property
    def holds_slots(self) -> bool:
        return any(visit.holds_slots for visit in self._visits)

    def add(self, visit: Visit) -> None:
        """Renew the visit's slots until the request ends, and then release them."""
        if not self._has_ended:
            visit.loop = self._loop
            self._visits.append(visit)

    def abandon(self) -> None:
        self.is_abandoned = True
        if self.waiter is not None:
            self.waiter.wake()

    async def end(self) -> None:
        visits, self._visits, self._has_ended = self._visits, [], True
        self.task = self._orphan = None
        for visit in visits:
            await visit.arelease()

    async def end_after_failure(self) -> None:
        """End the exchange once its view has stopped. A view that holds a slot is cancelled."""
        self.abandon()
        # Only Django 5 gives the view a task of its own, and it leaves that task running.
        self._orphan = None if self.task is asyncio.current_task() else self.task
        ending = asyncio.create_task(self._end_when_idle())
        _endings.add(ending)
        ending.add_done_callback(_endings.discard)
        self.stop_orphan()
        # Even a wait of 0 lets `ending` start, while the request still has its own thread.
        await asyncio.wait([ending], timeout=_LONGEST_WAIT_FOR_A_VIEW if self.holds_slots else 0)

    def stop_orphan(self) -> None:
        """Cancel the view's task if it has outlived the handler and holds a slot."""
        if self._orphan is not None and self.holds_slots:
            self._orphan.cancel()

    async def _end_when_idle(self) -> None:
        try:
            if self._orphan is not None:
                await asyncio.wait([self._orphan])
            await wait_for_thread()
        finally:
            await self.end()


def find_exchange(request: HttpRequest) -> Exchange | None:
    """Return None under WSGI, and for a request of Django's test client."""
    exchange: Exchange | None = getattr(request, "scope", {}).get(_SCOPE_KEY)
    return exchange


async def wait_for_thread() -> None:
    """Wait for the request's sync code, which cannot be cancelled, by queueing behind it."""
    await sync_to_async(lambda: None)()


@cache
def hook_into_asgi() -> None:
    for name, wrap in ("handle", _wrap_handle), ("run_get_response", _wrap_run_get_response):
        if original := getattr(ASGIHandler, name, None):  # Django 4.2 has only the first.
            setattr(ASGIHandler, name, wraps(original)(wrap(original)))


def _wrap_handle(original: _Method) -> _Method:
    """Make each call of `ASGIHandler.handle` an exchange."""

    async def handle(handler: object, scope: dict[str, Any], receive: Any, send: Any) -> None:
        exchange = scope[_SCOPE_KEY] = Exchange()

        async def receive_and_watch() -> Any:
            message = await receive()
            if message["type"] == "http.disconnect":
                exchange.abandon()
            return message

        try:
            await original(handler, scope, receive_and_watch, send)
        except (Exception, asyncio.CancelledError):
            await exchange.end_after_failure()
            raise
        await exchange.end()

    return handle


def _wrap_run_get_response(original: _Method) -> _Method:
    """Tell the exchange of the task in which Django calls `ASGIHandler.run_get_response`."""

    async def run_get_response(handler: object, request: HttpRequest) -> object:
        if (exchange := find_exchange(request)) is None:
            return await original(handler, request)
        exchange.task = asyncio.current_task()
        response = await original(handler, request)
        exchange.stop_orphan()  # An endless stream that nobody reads would hold its slots for good.
        return response

    return run_get_response
