"""Apps whose views note in Redis how many of them run at once, and end in the way the path says.

THROTTLE_STORE names the Redis, and LEASE may set the lease.
"""

import asyncio
import os
import time
from contextlib import contextmanager

import redis

from throttle_core import Rule, everyone

SLOTS = 4
RULE = Rule(f"{SLOTS} at once", name="busy", key=everyone, lease=os.environ.get("LEASE", 300))
NEVER = Rule(lambda request: 0, name="never")
_NOTE = "redis.call('ZADD', 'most', 'GT', redis.call('INCR', 'running'), 'views')"


def store():
    return os.environ["THROTTLE_STORE"] + "?timeout=10"


@contextmanager
def running(notes={}):  # noqa: B006
    if not notes:
        notes["in"] = redis.Redis.from_url(os.environ["THROTTLE_STORE"])
    notes["in"].eval(_NOTE, 0)
    try:
        yield
    finally:
        notes["in"].decr("running")


def work(ending):
    with running():
        time.sleep(300 if ending == "hangs" else 0.002)
    if ending == "raises":
        raise ValueError(ending)


async def awork(ending):
    with running():
        await asyncio.sleep(300 if ending == "hangs" else 0.002)
    if ending == "raises":
        raise ValueError(ending)
    if ending == "is-cancelled":
        asyncio.current_task().cancel()
        await asyncio.sleep(1)


def chunks(ending):
    for _ in range(2):
        yield b"chunk"
        work("raises" if ending == "stream-raises" else ending)


async def achunks(ending):
    for _ in range(2):
        yield b"chunk"
        await awork("raises" if ending == "stream-raises" else ending)


def wsgi():
    from throttle_wsgi import ThrottleMiddleware

    def app(environ, start_response):
        ending = environ["PATH_INFO"][1:]
        work(ending)
        is_refused = ending == "is-refused-later" and not site.limiter.hit(
            NEVER, within=environ["throttle.decision"]
        )
        start_response("429 Refused" if is_refused else "200 OK", [])
        return chunks(ending) if "stream" in ending else [b"done"]

    return (site := ThrottleMiddleware(app, rules=RULE, store=store()))


def asgi():
    from throttle_asgi import ThrottleMiddleware

    async def app(scope, receive, send):
        if scope["type"] == "websocket":
            await receive()
            with running():
                await send({"type": "websocket.accept"})
                await receive()
        elif scope["type"] == "http":
            await awork(ending := scope["path"][1:])
            if ending == "is-refused-later":
                await site.limiter.ahit(NEVER, within=scope["throttle.decision"])
            await send({"type": "http.response.start", "status": 200})
            if "stream" in ending:
                async for chunk in achunks(ending):
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})

    return (site := ThrottleMiddleware(app, rules=RULE, store=store()))


def flask():
    from flask import Flask

    from throttle_flask import Throttle, charge, limit

    Throttle(app := Flask(__name__), store=store())

    @app.get("/<ending>")
    @limit(RULE)
    def view(ending):
        work(ending)
        if ending == "is-refused-later":
            charge(NEVER)
        return chunks(ending) if "stream" in ending else "done"

    return app


def fastapi():
    from fastapi import Depends, FastAPI, Request, WebSocket
    from fastapi.responses import StreamingResponse

    from throttle_fastapi import Throttle, charge, limit

    Throttle(app := FastAPI(), store=store())

    @app.websocket("/socket", dependencies=[Depends(limit(RULE))])
    async def socket(socket: WebSocket):
        with running():
            await socket.accept()
            await socket.receive()

    @app.api_route("/{ending}", methods=["GET", "HEAD"])
    async def view(request: Request, ending: str):
        await charge(request, RULE)
        await awork(ending)
        if ending == "is-refused-later":
            await charge(request, NEVER)
        return StreamingResponse(achunks(ending)) if "stream" in ending else "done"

    return app


urlpatterns = []


def _django(make_chunks):
    from django.conf import settings
    from django.http import HttpResponse, StreamingHttpResponse
    from django.urls import path

    from throttle_django import charge, limit

    @limit(RULE)
    def view(request, ending):
        work(ending)
        if ending == "is-refused-later":
            charge(request, NEVER)
        return StreamingHttpResponse(make_chunks(ending)) if "stream" in ending else HttpResponse()

    urlpatterns.append(path("<ending>", view))
    settings.configure(
        ROOT_URLCONF=__name__,
        MIDDLEWARE=["throttle_django.ThrottleMiddleware"],
        THROTTLE={"store": store()},
    )


def django_wsgi():
    from django.core.wsgi import get_wsgi_application

    _django(chunks)
    return get_wsgi_application()


def django_asgi():
    from django.core.asgi import get_asgi_application

    _django(achunks)
    return get_asgi_application()
