"""The apps that on_real_servers.py serves, on the store that $STORE names."""

import asyncio
import os

from starlette.applications import Starlette

import throttle_asgi
from throttle_core import Limiter, Rule

limiter = Limiter(store=os.environ["STORE"])
RULE = Rule("1 at once", name="slots", lease=3600, on_store_error="allow")


def wsgi(environ, start_response):
    start_response("200 OK", [])
    if environ["PATH_INFO"] == "/ping":
        return [b"pong"]
    if environ["PATH_INFO"] == "/async":
        decision = asyncio.run(limiter.ahit(RULE, "all"))
    else:
        decision = limiter.hit(RULE, "all")
    limiter.release(decision)
    return [decision.reason.encode()]


asgi = throttle_asgi.ThrottleMiddleware(Starlette(), limit="9/day", store=os.environ["STORE"])
