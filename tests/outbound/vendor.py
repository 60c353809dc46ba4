"""A vendor's API on loopback, and worker processes that call it. The benchmark uses both."""

import asyncio
import threading
import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import ContextVar
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import httpx
import httpx2
import requests

from throttle_core import Limiter
from throttle_outbound import Pacer
from throttle_outbound.httpx import AsyncTransport, Transport
from throttle_outbound.httpx2 import Transport as Transport2
from throttle_outbound.requests import Adapter


class Vendor(ThreadingHTTPServer):
    """It notes when each request arrives, and the most that it has been working on at once.

    The query gives the `status`, the seconds of `work`, and any headers. The path gives the body:
    /stream stops after one chunk until the vendor closes, /broken hangs up there, and /silent
    never answers.
    """

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.arrivals = []
        self.at_once = self.most_at_once = 0
        self.lock = threading.Lock()
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()


def most_within(seconds, times):
    """To the millisecond, as the limiter counts."""
    times, period = sorted(round(each * 1000) for each in times), round(seconds * 1000)
    return max(bisect_left(times, each + period) - n for n, each in enumerate(times))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_GET(self):
        vendor, url = self.server, urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        with vendor.lock:
            vendor.arrivals.append(time.time())
            vendor.at_once += 1
            vendor.most_at_once = max(vendor.most_at_once, vendor.at_once)
        vendor.closing.wait(None if url.path == "/silent" else float(query.pop("work", 0)))
        with vendor.lock:
            vendor.at_once -= 1
        self.send_response_only(int(query.pop("status", 200)))
        framing = {} if "Content-Length" in query else {"Transfer-Encoding": "chunked"}
        for header in {**query, **framing}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "HEAD":
            return
        if not framing:
            self.wfile.write(b"x" * int(query["Content-Length"]))
            return
        self.wfile.write(b"5\r\nhello\r\n")
        if url.path == "/stream":
            vendor.closing.wait()
        if url.path == "/broken":
            self.close_connection = True
        else:
            self.wfile.write(b"0\r\n\r\n")

    do_HEAD = do_GET


def work(library, url, store, rates, *, callers, calls, start=0.0, **options):
    """One worker process, whose threads or tasks make calls. Returns when each was let through."""
    asked_at, turns = ContextVar("asked_at"), []

    def clock():
        asked_at.set(time.time())
        return asked_at.get()

    def note_turn(decision):
        if decision:
            turns.append(asked_at.get())

    limiter = Limiter(store=store, clock=clock, on_decision=note_turn, on_store_error="deny")
    pacer = Pacer(rates, name="vendor", limiter=limiter, **options)

    async def call_from_tasks():
        async def call():
            await asyncio.sleep(start - time.time())
            for _ in range(calls):
                (await client.get(url)).raise_for_status()

        async with httpx.AsyncClient(transport=AsyncTransport(pacer), timeout=30) as client:
            await asyncio.gather(*(call() for _ in range(callers)))
        await limiter.aclose()

    def call_from_thread(_):
        time.sleep(max(start - time.time(), 0))
        for _ in range(calls):
            client.get(url, timeout=30).raise_for_status()

    if library == "httpx-async":
        asyncio.run(call_from_tasks())
    else:
        with open_client(library, pacer) as client, ThreadPoolExecutor(callers) as threads:
            list(threads.map(call_from_thread, range(callers)))
    limiter.close()
    return turns


def open_client(library, pacer, **options):
    if library == "httpx":
        return httpx.Client(transport=Transport(pacer, **options), follow_redirects=True)
    if library == "httpx2":
        return httpx2.Client(transport=Transport2(pacer, **options), follow_redirects=True)
    session = requests.Session()
    session.trust_env = False
    session.mount("http://", Adapter(pacer, **options))
    return session
