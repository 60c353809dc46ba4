"""Ending a visit when its response has been sent. No hook of Flask's comes so late."""

import inspect
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from ._visit import SERVED_VISITS, FlaskVisit

# A body that fits a socket's buffer is as good as sent when it is handed over.
# That matters for Flask's test client, which neither reads a body to its end nor closes it.
_SMALL_BODY = 65_536


@dataclass(eq=False)
class ReleaseMiddleware:
    """Wraps `app.wsgi_app`. It keeps a request's slots while the body is sent."""

    app: WSGIApplication

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        visits: list[FlaskVisit] = []
        environ[SERVED_VISITS] = visits
        try:
            body = self.app(environ, start_response)
        except BaseException as error:
            for visit in visits:
                try:
                    if isinstance(error, Exception):  # In debug and testing, it gets no response.
                        visit.finish(500)
                finally:
                    visit.release()
            raise
        finally:
            environ.pop(SERVED_VISITS, None)  # Nothing would release a later one.
        for visit in visits:
            body = _release_after(body, visit)
        return body

    def __getattr__(self, name: str) -> Any:
        """The app's own middleware may have been `app.wsgi_app`, and its attributes still are."""
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.app, name)


def _release_after(body: Iterable[bytes], visit: FlaskVisit) -> Iterable[bytes]:
    response = visit.response
    if not (visit.holds_slots or (response is not None and is_streamed(response))):
        visit.release()
        return body
    has_code_after = response is None or inspect.isgenerator(response.response)
    length = None if response is None or has_code_after else response.content_length
    small = length if length and length <= _SMALL_BODY else None
    return visit.hold(body, small)


def is_streamed(response: Any) -> bool:
    """Whether the app's code runs while the body is sent, and so may yet charge a rule."""
    if hasattr(response.response, "__len__"):
        return False
    return inspect.isgenerator(response.response) or not response.direct_passthrough  # A file.
