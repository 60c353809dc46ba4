"""The WSGI adapter. It only translates: all policy is in the core."""

from __future__ import annotations  # Or each request would evaluate those of its closure.

import inspect
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from http.client import responses
from typing import Any, Unpack
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from throttle_core import ConfigError, Limiter, LimiterOptions, make_limiter
from throttle_core.serving import Keeper, LimiterHolder, read_signature

from ._environ import EnvironRequest

_CODES = {f"{code} {phrase}": int(code) for code, phrase in responses.items()}
_OUR_INITIALS = frozenset("RrXx")  # RateLimit, Retry-After and X-RateLimit


class ThrottleMiddleware(LimiterHolder):
    """Limits any WSGI app. The app finds the decision in `environ["throttle.decision"]`.

    Examples:
        `app = ThrottleMiddleware(app, limit="100/minute")`

    Attributes:
        app: The app inside.
        limiter: The limiter, for calls such as `hit` and `reset`.
    """

    def __init__(
        self,
        app: WSGIApplication,
        limiter: Limiter | None = None,
        **options: Unpack[LimiterOptions],
    ) -> None:
        """Take a `Limiter` or the options for one, never both.

        Raises:
            ConfigError: An option cannot be used, or `app` is not a WSGI app.
        """
        if not is_wsgi(app):
            raise ConfigError(
                f"app is a {type(app).__name__}, not a WSGI app that takes (environ, "
                "start_response); for an ASGI app, import ThrottleMiddleware from throttle_asgi"
            )
        self.app = app
        self.limiter = make_limiter(limiter, options, app)
        self._may_add_any_header = not isinstance(self.limiter.options["headers"], str)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        limiter = self.limiter
        outer = environ.get("throttle.decision")
        if outer is not None and environ.get("throttle.adapter") is self:
            outer = None  # Our own: the environ is being used again, for another request.
        request = EnvironRequest(environ)
        decision = limiter.decide(request, limiter.clock(), within=outer)
        environ["throttle.decision"], environ["throttle.adapter"] = decision, self
        if refusal := decision.response:
            status = refusal.status or 429
            start_response(f"{status} {responses.get(status, 'Refused')}", list(refusal.headers))
            request.detach()
            return [refusal.body]

        if decision is outer:
            return self.app(environ, start_response)  # That layer sees to all the rest.
        started = False

        def start(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
            nonlocal started
            started = True
            ours = limiter.finish(decision, _CODES.get(status) or int(status[:3]))
            for name, _ in headers:
                if name[:1] in _OUR_INITIALS or self._may_add_any_header:
                    ours = [pair for pair in ours if pair[0].lower() != name.lower()]
            if exc_info is None:
                return start_response(status, [*headers, *ours])
            return start_response(status, [*headers, *ours], exc_info)

        keeper = Keeper(limiter, decision, None, threading)
        try:
            if decision.delay:
                time.sleep(decision.delay)
            body = self.app(environ, start)
        except BaseException as error:
            request.detach()
            keeper.close()
            if isinstance(error, Exception):
                limiter.finish(decision, 500)
            raise
        if not started:
            watched = _WatchedBody(body, lambda: limiter.finish(decision, 500), request.detach)
            return keeper.hold(watched)
        request.detach()
        if decision.lease is not None:
            return keeper.hold(body)
        keeper.stop()
        return body  # Untouched, which keeps wsgi.file_wrapper working.


class _WatchedBody:
    """The body of an app that starts its response only when iterated, and may raise first."""

    def __init__(
        self, body: Iterable[bytes], on_error: Callable[[], object], on_close: Callable[[], None]
    ) -> None:
        self._body = body
        self._on_error = on_error
        self._on_close = on_close

    def __iter__(self) -> Iterator[bytes]:
        try:
            # Not `yield from`, which would close the body a second time.
            for chunk in self._body:  # noqa: UP028
                yield chunk
        except Exception:
            self._on_error()
            raise

    def close(self) -> None:
        self._on_close()
        if close := getattr(self._body, "close", None):
            close()


def is_wsgi(app: object) -> bool:
    if not callable(app) or any(map(inspect.iscoroutinefunction, (app, type(app).__call__))):
        return False
    try:
        read_signature(app, follow_wrapped=False).bind("environ", "start_response")
    except TypeError:
        return False
    except ValueError:
        pass  # Compiled code may publish no signature.
    return True
