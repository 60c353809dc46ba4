"""One request, as throttle sees it."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from asgiref.sync import sync_to_async
from django.http import HttpRequest
from django.http.response import HttpResponseBase

from throttle_core import ConfigError, Decision, Request
from throttle_core.views import PlacedLimit, Route, Visit, describe_request

from ._places import release_at_the_end
from ._settings import MIDDLEWARE, has_middleware
from ._site import DjangoSite, current_site
from ._urls import aliases_of

_ATTRIBUTE = "_throttle_visit"
_Result = TypeVar("_Result")


class DjangoVisit(Visit):
    site: DjangoSite
    has_passed_middleware = False
    _owed: list[float] | None = None

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(current_site())
        self.raised: Decision | None = None
        """The last refusal that was raised. The app may have caught it."""
        self.after_drfs_checks: list[Sequence[PlacedLimit]] = []
        setattr(request, _ATTRIBUTE, self)
        release_at_the_end(request, self)

    def sleep(self, seconds: float) -> None:
        if self._owed is None:
            time.sleep(seconds)
        else:
            self._owed.append(seconds)

    async def asleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    async def on_a_thread(self, check: Callable[..., _Result], *arguments: object) -> _Result:
        """For a check whose callbacks may use the ORM. Any wait is done here, on the loop."""
        owed: list[float] = []

        def without_sleeping() -> _Result:
            self._owed = owed
            try:
                return check(*arguments)
            finally:
                self._owed = None

        result = await sync_to_async(without_sleeping)()
        if owed:
            await asyncio.sleep(sum(owed))
        return result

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
    plain = getattr(request, "_request", request)
    meta, match = plain.META, plain.resolver_match
    return describe_request(
        request,
        method=plain.method,
        path=plain.path_info,
        peer=meta.get("REMOTE_ADDR"),
        query=meta.get("QUERY_STRING", ""),
        raw=getattr(plain, "scope", meta),
        params=match.kwargs if match else {},
        other_paths=aliases_of(plain.path_info, match) if match else (),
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
