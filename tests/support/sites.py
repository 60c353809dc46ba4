"""One small app behind either adapter, driven the same way: WebTest for WSGI, httpx for ASGI."""

import asyncio
import json
from dataclasses import dataclass
from urllib.parse import quote

import httpx
import webtest

import throttle_asgi
import throttle_wsgi

CLIENT = "198.51.100.7"
OTHER = "198.51.100.8"


@dataclass
class Reply:
    status: int
    headers: httpx.Headers
    body: bytes

    @property
    def figures(self):
        """Limit, Remaining and Reset; None if there are none."""
        values = [self.headers.get(f"RateLimit-{name}") for name in ("Limit", "Remaining", "Reset")]
        return tuple(map(int, values)) if any(values) else None

    @property
    def retry_after(self):
        return int(self.headers["Retry-After"]) if "Retry-After" in self.headers else None

    @property
    def json(self):
        return json.loads(self.body)


class Site:
    """`view(decision)` gives the app's status, or its status and headers. The default is 200."""

    def __init__(self, **options):
        self.view = lambda decision: 200
        self.reached = []
        self.middleware = self.adapter.ThrottleMiddleware(self.app, **options)
        self.limiter = self.middleware.limiter

    def get(self, path="/", **details):
        return self.request("GET", path, **details)

    def post(self, path="/", **details):
        return self.request("POST", path, **details)

    def statuses(self, count, method="GET", path="/", **details):
        return [self.request(method, path, **details).status for _ in range(count)]

    def _answer(self, decision):
        self.reached.append(decision)
        answer = self.view(decision)
        status, headers = (answer, []) if isinstance(answer, int) else answer
        return status, [("Content-Type", "text/plain"), *headers]


class WsgiSite(Site):
    adapter = throttle_wsgi

    def app(self, environ, start_response):
        status, headers = self._answer(environ["throttle.decision"])
        start_response(f"{status} Whatever", headers)
        return [b"hello"]

    def request(self, method, path="/", *, ip=CLIENT, headers=None, query=""):
        environ = {"PATH_INFO": path.encode().decode("latin-1"), "QUERY_STRING": query}
        if ip is not None:
            environ["REMOTE_ADDR"] = ip
        request = webtest.TestRequest.blank("/", environ, method=method, headers=headers)
        # WebTest's linter checks our responses, but objects to the oddest requests.
        ordinary = method in ("GET", "HEAD", "POST", "OPTIONS") and path.startswith("/")
        app = webtest.TestApp(self.middleware, lint=ordinary)
        response = app.do_request(request, expect_errors=True)
        return Reply(response.status_int, httpx.Headers(response.headerlist), response.body)

    def call(self, name, *arguments, **keywords):
        return getattr(self.limiter, name)(*arguments, **keywords)

    def close(self):
        self.limiter.close()


class AsgiSite(Site):
    adapter = throttle_asgi

    def __init__(self, **options):
        super().__init__(**options)
        self._runner = asyncio.Runner()

    async def app(self, scope, receive, send):
        status, headers = self._answer(scope["throttle.decision"])
        encoded = [(name.lower().encode(), value.encode()) for name, value in headers]
        await send({"type": "http.response.start", "status": status, "headers": encoded})
        await send({"type": "http.response.body", "body": b"hello"})

    def request(self, method, path="/", *, ip=CLIENT, headers=None, query=""):
        async def untidied(scope, receive, send):
            # httpx would tidy the path and the method.
            scope.update(method=method, path=path, raw_path=quote(path).encode())
            await self.middleware(scope, receive, send)

        async def exchange():
            transport = httpx.ASGITransport(untidied, client=ip and (ip, 4711))
            lines = {name: value.encode("latin-1") for name, value in (headers or {}).items()}
            async with httpx.AsyncClient(transport=transport) as client:
                return await client.request("GET", f"http://site/?{query}", headers=lines)

        response = self._runner.run(exchange())
        return Reply(response.status_code, response.headers, response.content)

    def call(self, name, *arguments, **keywords):
        """The async version of the limiter's method."""
        return self._runner.run(getattr(self.limiter, "a" + name)(*arguments, **keywords))

    def close(self):
        self.call("close")
        self._runner.close()
