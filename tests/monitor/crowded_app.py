"""What the tests run under real servers. The limiter's options come as JSON in $OPTIONS."""

import json
import os
from dataclasses import astuple

from throttle_core import Limiter, Rule, wrap
from throttle_monitor import activity

from .traffic import light

limiter = Limiter(
    rules=[
        Rule("5/day", name="login", path="/login", ban="1h"),
        Rule("15/day", name="search", path="/search"),
        Rule("9999/day", name="pages", path="/pages"),
    ],
    **{"monitor": "top", **json.loads(os.environ["OPTIONS"])},
)
PAGES = next(rule for rule in limiter.rules if rule.name == "pages")


def list_charges(query):
    """The light clients "first-last" come in one store call, or the run would take minutes."""
    first, _, last = query.partition("-")
    return [PAGES.on(light(number)) for number in range(int(first), int(last))]


def _wsgi(environ, start_response):
    if query := environ["QUERY_STRING"]:
        assert limiter.hit(list_charges(query)).reason == "ok"
    start_response("200 OK", [("Worker", str(os.getpid()))])
    if environ["PATH_INFO"] == "/totals":
        return [json.dumps(astuple(activity(limiter, since="24h").total)).encode()]
    return [b""]


async def _asgi(scope, receive, send):
    if scope["type"] == "http":
        if query := scope["query_string"].decode():
            assert (await limiter.ahit(list_charges(query))).reason == "ok"
        headers = [(b"worker", str(os.getpid()).encode())]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body"})


wsgi, asgi = wrap(_wsgi, limiter), wrap(_asgi, limiter)
