"""What the tests run under real servers. The limiter's options come as JSON in $OPTIONS."""

import json
import os

from throttle_core import Limiter, wrap

limiter = Limiter(**json.loads(os.environ["OPTIONS"]))
# Under gunicorn --preload this connects before the fork.
limiter.peek("default", "192.0.2.1")


def _wsgi(environ, start_response):
    start_response("200 OK", [("Content-Type", "text/plain")])
    return [environ["throttle.decision"].request.ip.encode()]


async def _asgi(scope, receive, send):
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.close"})
    elif scope["type"] == "http":
        await send({"type": "http.response.start", "status": 200})
        ip = scope["throttle.decision"].request.ip
        await send({"type": "http.response.body", "body": ip.encode()})


wsgi, asgi = wrap(_wsgi, limiter), wrap(_asgi, limiter)
