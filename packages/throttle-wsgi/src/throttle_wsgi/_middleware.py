"""The WSGI adapter. It only translates: all policy is in the core."""

from __future__ import annotations  # Or each request would evaluate those of its closure.

import inspect
import os
import sys
import threading
import time
from collections.abc import Iterable
from http.client import responses
from types import GeneratorType
from typing import Any, Unpack
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from throttle_core import ConfigError, Limiter, LimiterOptions, Request, make_limiter
from throttle_core.serving import LimiterHolder, read_signature
from throttle_core.views import Site, Visit, describe_request

_CODES = {f"{code} {phrase}": int(code) for code, phrase in responses.items()}
_OUR_INITIALS = frozenset("RrXx")  # RateLimit, Retry-After and X-RateLimit


class _WsgiVisit(Visit):
    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)


class ThrottleMiddleware(LimiterHolder):
    """Limits any WSGI app. The app finds the decision in `environ["throttle.decision"]`.

    Examples:
        `app = ThrottleMiddleware(app, limit="100/minute")`

    Attributes:
        app: The app inside.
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
        self._site = Site({"limiter": make_limiter(limiter, options, app)})
        self._may_add_any_header = not isinstance(self.limiter.options["headers"], str)
        if os.environ.get("FLASK_RUN_FROM_CLI") and hasattr(app, "before_request_funcs"):
            app.before_request_funcs.setdefault(None, []).insert(0, _forbid_bypass)

    @property
    def limiter(self) -> Limiter:  # type: ignore[override]
        """The limiter, for calls such as `hit` and `reset`."""
        return self._site.limiter

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        visit, started = _WsgiVisit(self._site, None, threading), False

        def start(status: str, headers: list[tuple[str, str]], exc_info: Any = None) -> Any:
            nonlocal started
            started = True
            ours = visit.finish(_CODES.get(status) or int(status[:3]))
            for name, _ in headers:
                if name[:1] in _OUR_INITIALS or self._may_add_any_header:
                    ours = [pair for pair in ours if pair[0].lower() != name.lower()]
            if exc_info is None:
                return start_response(status, [*headers, *ours])
            return start_response(status, [*headers, *ours], exc_info)

        try:
            if refusal := visit.enter(_describe(environ)).response:
                code, started, body = refusal.status or 429, True, [refusal.body]
                start_response(f"{code} {responses.get(code, 'Refused')}", list(refusal.headers))
            elif visit.is_repeat:
                return self.app(environ, start_response)
            else:
                body = self.app(environ, start)  # type: ignore[assignment]
        except BaseException as error:
            if not visit.is_repeat:
                visit.release()
                if isinstance(error, Exception):
                    visit.finish(500)
            raise
        # A generator may take a slot later.
        if not started or visit.holds_slots or isinstance(body, GeneratorType):
            return visit.hold(body)
        visit.release()
        return body  # Untouched, which keeps wsgi.file_wrapper working.


def _describe(environ: WSGIEnvironment) -> Request:
    path = environ.get("PATH_INFO", "")
    if not path.isascii():
        # WSGI gives the path's bytes as latin-1; rules are written in the text they spell.
        path = path.encode("latin-1", "replace").decode("utf-8", "replace")
    peer, query = environ.get("REMOTE_ADDR"), environ.get("QUERY_STRING", "")
    return describe_request(None, environ["REQUEST_METHOD"], path, peer, query, environ, {})


def _forbid_bypass() -> None:
    """`flask run` looks for a Flask object, and passes over the middleware around it."""
    if "throttle.decision" not in sys.modules["flask"].request.environ:
        raise ConfigError(
            "`flask run` is serving the app inside ThrottleMiddleware, so nothing is limited: "
            "write app.wsgi_app = ThrottleMiddleware(app.wsgi_app, ...), or use throttle_flask"
        )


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
