"""A crowd of clients at one of busy_apps.py, under a real server with two workers and Redis."""

import socket
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import cycle, islice

from throttle_core import Limiter

from .busy_apps import RULE
from .processes import served, wait_until

SERVERS = {
    "wsgi": "gunicorn",
    "flask": "gunicorn",
    "django_wsgi": "gunicorn",
    "asgi": "uvicorn",
    "fastapi": "uvicorn",
    "django_asgi": "uvicorn",
}
_ENDINGS = [
    "GET /returns",
    "GET /raises",
    "GET /stream",
    "GET /stream-raises",
    "HEAD /stream",
    "GET /is-cancelled",
    "GET /is-refused-later",
    "GET /hangs-up",
    "GET /stream-hangs-up",
]
_UPGRADE = (
    "Connection: Upgrade\r\nUpgrade: websocket\r\n"
    "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n"
)


@contextmanager
def busy_server(app, redis, workers=2, **env):
    """Yields its port."""
    server = SERVERS[app]
    name, more = (f"{app}()", ["--threads", 8]) if server == "gunicorn" else (app, ["--factory"])
    env = {"THROTTLE_STORE": redis.url, **env}
    arguments = f"tests.support.busy_apps:{name}", "--workers", workers, *more
    with served(server, *arguments, env=env) as (url, _):
        yield int(url.rpartition(":")[2])


@contextmanager
def asking(port, line):
    headers = _UPGRADE if line.endswith("/socket") else "Connection: close\r\n"
    with socket.create_connection(("127.0.0.1", port), timeout=30) as connection:
        connection.sendall(f"{line} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n".encode())
        yield connection


def send_crowd(app, port, requests):
    """How many of each ending got a slot. A client that finds none tries again."""

    def visit(line):
        for _ in range(10_000):
            reply = b""
            with asking(port, line) as connection, suppress(ConnectionError):
                if line == "GET /hangs-up":
                    return line
                reply = connection.recv(65_536)
                while not line.endswith(("hangs-up", "socket")) and connection.recv(65_536):
                    pass
            if b"retry-after: 1\r\n" not in reply.lower():
                return line
        raise AssertionError(f"no slot came free for {line}")

    endings = _ENDINGS + ["GET /socket"] * (app in ("asgi", "fastapi"))
    with ThreadPoolExecutor(6) as clients:
        return Counter(clients.map(visit, islice(cycle(endings), requests)))


def count_free_slots(redis):
    limiter = Limiter(store=redis.url + "?timeout=10")
    try:
        return limiter.peek(RULE, "*").remaining
    finally:
        limiter.close()


def most_at_once(redis):
    wait_until(lambda: redis.admin.get("running") == b"0", "the last view")
    return redis.admin.zscore("most", "views")
