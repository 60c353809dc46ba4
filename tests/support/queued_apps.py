"""Apps whose requests wait for one of four slots, and a client that times them.

A view works for 0.1 s, and answers with when it began and ended. X-Waited is the time from
the start of the limit's check to its decision. STORE names the Redis, and MAX_DELAY may be set.
"""

import asyncio
import os
import time
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import accumulate
from typing import NamedTuple

from throttle_core import Rule

from .processes import served

SLOTS, WORK = 4, 0.1
_times = ContextVar("times")


def _note_time(name):
    _times.get()[name] = time.monotonic()


RULE = Rule(
    f"{SLOTS} at once",
    name="busy",
    key=lambda request: _note_time("asked") or "*",
    max_delay=os.environ.get("MAX_DELAY", "1m"),
)
SERVERS = {
    "threads": ["gunicorn", "--threads", 16],
    "gevent": ["gunicorn", "-k", "gevent", "--preload"],
    "uvicorn": ["uvicorn", "--factory"],
}


class Reply(NamedTuple):
    status: int
    worker: int
    waited: float
    began: float
    ended: float


@contextmanager
def queued_server(app, server, redis, **env):
    """Two workers. Yields the port."""
    program, *options = SERVERS[server]
    name = f"{__name__}:{app}{'()' * (program == 'gunicorn')}"
    env["STORE"] = redis.url + "?timeout=10"  # A slow machine must not pass for an outage.
    with served(program, name, "--workers", 2, *options, env=env) as (url, output):
        yield int(url.rpartition(":")[2])
        assert "Traceback" not in output(), output()


async def ask(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"GET / HTTP/1.0\r\nHost: localhost\r\n\r\n")
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()
    await writer.wait_closed()
    status = int(head.split()[1])
    waited, worker = head.lower().partition(b"x-waited: ")[2].split()[:2]
    began, ended = map(float, body.split(b"|")[1:3]) if status == 200 else (0, 0)
    return Reply(status, int(worker), float(waited), began, ended)


def count_most_at_once(replies):
    served = [each for each in replies if each.status == 200]
    steps = sorted(step for each in served for step in ((each.began, 1), (each.ended, -1)))
    return max(accumulate(change for _, change in steps))


def _work():
    began = time.monotonic()
    time.sleep(WORK)
    return f"|{began}|{time.monotonic()}|"


async def _awork():
    began = time.monotonic()
    await asyncio.sleep(WORK)
    return f"|{began}|{time.monotonic()}|"


def _list_options():
    return {"store": os.environ["STORE"], "on_decision": lambda decision: _note_time("decided")}


def _describe_wait(times):
    return f"{times['decided'] - times['asked']} {os.getpid()}"


def _time_wsgi(app):
    def timed(environ, start_response):
        def start(status, headers):
            return start_response(status, [*headers, ("X-Waited", _describe_wait(times))])

        _times.set(times := {})
        return app(environ, start)

    return timed


def _time_asgi(app):
    async def timed(scope, receive, send):
        async def send_timed(message):
            if "status" in message:
                line = b"x-waited", _describe_wait(times).encode()
                message = {**message, "headers": [*message["headers"], line]}
            await send(message)

        _times.set(times := {})
        if scope["type"] == "http":
            await app(scope, receive, send_timed)

    return timed


def wsgi():
    from throttle_wsgi import ThrottleMiddleware

    def app(environ, start_response):
        body = _work().encode()
        start_response("200 OK", [])
        return [body]

    return _time_wsgi(ThrottleMiddleware(app, rules=RULE, **_list_options()))


def asgi():
    from throttle_asgi import ThrottleMiddleware

    async def app(scope, receive, send):
        body = (await _awork()).encode()
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": body})

    return _time_asgi(ThrottleMiddleware(app, rules=RULE, **_list_options()))


def flask():
    from flask import Flask

    from throttle_flask import Throttle, limit

    Throttle(app := Flask(__name__), **_list_options())
    app.get("/")(limit(RULE)(_work))
    return _time_wsgi(app)


def fastapi():
    from fastapi import FastAPI

    from throttle_fastapi import Throttle, limit

    Throttle(app := FastAPI(), **_list_options())
    app.get("/")(limit(RULE)(_awork))
    return _time_asgi(app)


urlpatterns = []


def _set_up_django():
    from django.conf import settings
    from django.http import HttpResponse
    from django.urls import path

    from throttle_django import limit

    urlpatterns.append(path("", limit(RULE)(lambda request: HttpResponse(_work()))))
    settings.configure(
        ROOT_URLCONF=__name__,
        MIDDLEWARE=["throttle_django.ThrottleMiddleware"],
        THROTTLE=_list_options(),
    )


def django_wsgi():
    from django.core.wsgi import get_wsgi_application

    _set_up_django()
    return _time_wsgi(get_wsgi_application())


def django_asgi():
    from django.core.asgi import get_asgi_application

    _set_up_django()
    return _time_asgi(get_asgi_application())
