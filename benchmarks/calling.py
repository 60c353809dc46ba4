"""Calls an app in process, times it, and afterwards checks every response."""

import asyncio
import io
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Any

PROXY = "10.0.0.1"
BROWSER_HEADERS = {
    "Host": "localhost",
    "Connection": "keep-alive",
    "Sec-CH-UA": '"Chromium";v="140", "Not=A?Brand";v="24", "Google Chrome";v="140"',
    "Sec-CH-UA-Mobile": "?0",
    "Sec-CH-UA-Platform": '"Linux"',
    "Upgrade-Insecure-Requests": "1",
    "User-Agent": "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) "
    "Chrome/140.0.0.0 Safari/537.36",
    "Accept": "text/html,application/xhtml+xml,application/xml;q=0.9,image/webp,*/*;q=0.8",
    "Sec-Fetch-Site": "same-origin",
    "Sec-Fetch-Mode": "navigate",
    "Sec-Fetch-User": "?1",
    "Sec-Fetch-Dest": "document",
    "Referer": "http://localhost/",
    "Accept-Encoding": "gzip, deflate, br, zstd",
    "Accept-Language": "en-US,en;q=0.9",
    "Cookie": "theme=dark; consent=necessary",
}

Timer = Callable[[], float]


class WrongResponse(Exception):
    pass


def addresses(count: int) -> list[str]:
    """Public-looking, so that none is taken for a proxy. Nothing is ever sent to them."""
    return [f"198.{18 + (n >> 16)}.{n >> 8 & 255}.{n & 255}" for n in range(count)]


def ipv6_addresses(count: int) -> list[str]:
    """Each in a /64 of its own."""
    return [f"2001:db8:{n >> 8:x}:{n & 255:x}:5c1e:9a2b:{n:x}:77d1" for n in range(count)]


def call_wsgi(
    app: Any,
    clients: Sequence[str],
    *,
    counted: bool,
    proxied: bool = False,
    timer: Timer = perf_counter,
) -> float:
    """Seconds a request. Behind the proxy, each client is also a user of its own."""
    base = {
        "REQUEST_METHOD": "GET",
        "PATH_INFO": "/",
        "QUERY_STRING": "",
        "SERVER_NAME": "localhost",
        "SERVER_PORT": "80",
        **{f"HTTP_{k.upper().replace('-', '_')}": v for k, v in BROWSER_HEADERS.items()},
        "wsgi.url_scheme": "http",
        "wsgi.input": io.BytesIO(),
    }
    peers = [
        {"REMOTE_ADDR": PROXY, "HTTP_X_FORWARDED_FOR": each, "HTTP_X_USER": f"user-{each}"}
        if proxied
        else {"REMOTE_ADDR": each}
        for each in clients
    ]
    replies, bodies = [], []

    def start_response(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> None:
        replies.append((status, headers))

    started = timer()
    for peer in peers:
        body = app(base | peer, start_response)
        bodies.append(b"".join(body))
        body.close()
    seconds = timer() - started
    _check([(int(status[:3]), headers) for status, headers in replies], bodies, clients, counted)
    return seconds / len(clients)


async def call_asgi(
    app: Any,
    clients: Sequence[str],
    *,
    counted: bool,
    proxied: bool = False,
    timer: Timer = perf_counter,
    tasks: int = 1,
) -> float:
    """As `call_wsgi`, from this many tasks at once."""
    base = {
        "type": "http",
        "method": "GET",
        "scheme": "http",
        "path": "/",
        "root_path": "",
        "query_string": b"",
        "headers": [(k.lower().encode(), v.encode()) for k, v in BROWSER_HEADERS.items()],
    }

    def peer(client: str) -> dict[str, Any]:
        if not proxied:
            return {"client": (client, 4711)}
        lines = [(b"x-forwarded-for", client.encode()), (b"x-user", f"user-{client}".encode())]
        return {"client": (PROXY, 4711), "headers": [*base["headers"], *lines]}

    peers, replies, bodies = [*map(peer, clients)], [], []

    async def send(message: dict[str, Any]) -> None:
        if message["type"] == "http.response.start":
            replies.append((message["status"], message["headers"]))
        else:
            bodies.append(message["body"])

    async def work(share: Sequence[dict[str, Any]]) -> None:
        for each in share:
            await app(base | each, None, send)

    started = timer()
    await asyncio.gather(*(work(peers[first::tasks]) for first in range(tasks)))
    seconds = timer() - started
    _check(replies, bodies, clients, counted)
    return seconds / len(clients)


def _check(replies: list[Any], bodies: list[bytes], clients: Sequence[str], counted: bool) -> None:
    """A limiter that failed open, or refused, would look fast."""
    seen = [
        (status, any("ratelimit-remaining" in str(name).lower() for name, _ in headers))
        for status, headers in replies
    ]
    if seen != [(200, counted)] * len(clients) or bodies != [b"ok"] * len(clients):
        raise WrongResponse(f"As (status, has headers): {set(seen)}")
