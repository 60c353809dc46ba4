"""One request, as throttle sees it."""

from collections.abc import Sequence
from typing import Any

from django.http import HttpRequest
from django.http.response import HttpResponseBase

from throttle_core import ConfigError, Decision, Request
from throttle_core.views import PlacedLimit, Route, Visit, describe_request

from ._settings import MIDDLEWARE, has_middleware
from ._site import DjangoSite, current_site
from ._urls import aliases_of

_ATTRIBUTE = "_throttle_visit"


class DjangoVisit(Visit):
    site: DjangoSite

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(current_site())
        self.raised: Decision | None = None
        """The last refusal that was raised. The app may have caught it."""
        self.after_drfs_checks: list[Sequence[PlacedLimit]] = []
        setattr(request, _ATTRIBUTE, self)

    def take_what_waits(self) -> list[Sequence[PlacedLimit]]:
        waiting, self.after_drfs_checks = self.after_drfs_checks, []
        return waiting

    def has_more_to_do(self, response: HttpResponseBase) -> bool:
        if self.raised is not None and getattr(response, "exception", False):
            self.refusal = self.raised  # DRF has worded it.
        is_waiting = self.after_drfs_checks or self.unworded_refusal is not None
        return bool(is_waiting) or self.is_due(response.status_code)

    def route_of(self, request: Any) -> Route | None:
        if request.resolver_match is not None:
            return self.site.route_for(request.resolver_match, request.method)
        return self.site.find_route(describe(request), getattr(request, "urlconf", None))[0]


def describe(request: Any) -> Request:
    """From Django's request or DRF's."""
    meta, match = request.META, request.resolver_match
    return describe_request(
        request,
        method=request.method,
        path=request.path_info,
        peer=meta.get("REMOTE_ADDR"),
        query=meta.get("QUERY_STRING", ""),
        raw=getattr(request, "scope", meta),
        params=match.kwargs if match else {},
        other_paths=aliases_of(request.path_info, match) if match else (),
    )


def plain_request(request: object) -> HttpRequest | None:
    """Django's own, from that or from DRF's around it."""
    inner = request if isinstance(request, HttpRequest) else getattr(request, "_request", None)
    return inner if isinstance(inner, HttpRequest) else None


def visit_in(request: object) -> DjangoVisit | None:
    return getattr(request, _ATTRIBUTE, None)


def visit_of(request: object, *, needs_middleware: bool = True) -> DjangoVisit:
    """A view that a test calls with a RequestFactory's request has only its own limits."""
    if (plain := plain_request(request)) is None:
        raise ConfigError(f"pass the request first, not a {type(request).__name__}")
    if (visit := visit_in(plain)) is not None:
        return visit
    if needs_middleware and not has_middleware():
        raise ConfigError(f"a view has a limit that needs {MIDDLEWARE!r}: add it to MIDDLEWARE")
    return DjangoVisit(plain)
