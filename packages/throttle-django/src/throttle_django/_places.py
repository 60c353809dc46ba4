"""Keeping a request's places until its response has been sent.

Middleware ends too soon for that, and one further out may swap the response for another. Under WSGI
the last step is that Django closes the request. Under ASGI it skips that for a client that has
gone, so there the handler itself is wrapped.
"""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from throttle_core.serving import HeldBody
from throttle_core.views import Visit

_SERVED = "throttle.django_served"


@dataclass
class _Served:
    loop: asyncio.AbstractEventLoop
    visits: list[Visit] = field(default_factory=list)
    task: "asyncio.Task[object] | None" = None
    """The one that runs the view and sends the response."""


def release_at_the_end(request: HttpRequest, visit: Visit) -> None:
    if served := _served(request):
        visit.loop = served.loop
        served.visits.append(visit)
        return
    close = request.close

    def close_and_release() -> None:
        visit.release()
        close()

    request.close = close_and_release  # type: ignore[method-assign]


def release_after_each_request(asgi_handler: Any) -> None:
    handle, get_response = asgi_handler.handle, asgi_handler.get_response_async

    def noting_the_task(request: HttpRequest) -> Any:
        if served := _served(request):
            served.task = asyncio.current_task()
        return get_response(request)

    async def handle_and_release(scope: dict[str, Any], receive: Any, send: Any) -> None:
        served = scope[_SERVED] = _Served(asyncio.get_running_loop())
        try:
            await handle(scope, receive, send)
        except BaseException:
            for visit in served.visits:
                orphan = served.task if served.task is not asyncio.current_task() else None
                holds_places = visit.is_decided and visit.decision.lease
                await visit.arelease(partial(_end_the_view, orphan) if holds_places else None)
            raise
        for visit in served.visits:
            await visit.arelease()

    asgi_handler.handle, asgi_handler.get_response_async = handle_and_release, noting_the_task


async def arelease_after_a_failure(request: HttpRequest, visit: Visit) -> None:
    if not _served(request) and visit.is_decided and visit.decision.lease:
        await visit.arelease(after=_end_the_view)


def renew_between_chunks(request: HttpRequest, visit: Visit, response: HttpResponseBase) -> None:
    """Under WSGI. A file is left to the server's own wrapper, unless it holds a place."""
    stream: Any = response
    if response.streaming and visit.is_decided and not _served(request) and not stream.is_async:
        is_file = getattr(response, "file_to_stream", None) is not None
        if visit.decision.lease or not is_file:
            chunks = HeldBody(stream.streaming_content, visit.site.limiter, visit.decision)
            stream.streaming_content = iter(chunks)


def _served(request: HttpRequest) -> _Served | None:
    served: _Served | None = getattr(request, "scope", {}).get(_SERVED)
    return served


async def _end_the_view(orphan: "asyncio.Task[object] | None" = None) -> None:
    """A handler that is cancelled leaves the view's task running."""
    if orphan is not None:
        orphan.cancel()
        await asyncio.wait([orphan])
    # A sync view cannot be cancelled. A request has one thread, so this queues behind it.
    await sync_to_async(lambda: None)()
