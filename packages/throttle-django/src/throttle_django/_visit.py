"""One request, as throttle sees it."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

from asgiref.sync import sync_to_async
from django.conf import settings
from django.http import HttpRequest
from django.urls import get_script_prefix
from django.utils.functional import SimpleLazyObject

from throttle_core import ConfigError, Decision, Request
from throttle_core.serving import Waiter, find_loop
from throttle_core.views import Asked, PlacedLimit, Route, Rules, Visit, describe_request

from ._asgi import Exchange, find_exchange
from ._internals import find_http_request
from ._ninja import ValidatedParams, find_operation
from ._request import STATE, has_passed_middleware
from ._routes import find_class, find_match, is_drf_class
from ._site import MIDDLEWARE, DjangoSite, get_site, has_middleware

_Result = TypeVar("_Result")


class DjangoVisit(Visit):
    """The checks of one request.

    Attributes:
        exchange: The call of the ASGI handler that serves the request, and will release it.
        raised: The last refusal that was raised. The app may have caught it.
        pending: A refusal that the response must become, whatever the app has made of it.
        deferred: Limits that wait for DRF to authenticate the request, or for a stream to begin.
    """

    site: DjangoSite
    exchange: Exchange | None = None
    raised: Decision | None = None
    pending: Decision | None = None
    deferred: Sequence[Sequence[PlacedLimit]] = ()
    _description: Request | None = None
    _postponed_waits: list[float] | None = None

    def describe(self, native: Any) -> Request:
        """Describe Django's request or DRF's, which callbacks then get. A resolved one is kept."""
        earlier = self._description
        if earlier is not None and earlier.native is native:
            return earlier
        request: Any = find_http_request(native)
        # A copy of a request in Django 4.2.0, and a mock from ninja's test client, lack attributes.
        meta, match = request.META, getattr(request, "resolver_match", None)
        path, params = getattr(request, "path_info", ""), {} if match is None else match.kwargs
        if params and (operation := find_operation(native)) is not None:
            params = ValidatedParams(operation, native, params)
        meta.setdefault("REQUEST_METHOD", request.method)
        peer, query = meta.get("REMOTE_ADDR"), meta.get("QUERY_STRING", "")
        aliases = () if earlier is None else earlier.other_paths
        # The headers come from META under ASGI too, since middleware may have changed them there.
        found = describe_request(native, request.method, path, peer, query, meta, params, aliases)
        found.raw = getattr(request, "scope", meta)
        self._description = earlier if match is None else found
        return found

    def locate(self, request: HttpRequest) -> tuple[Request, Route | None]:
        """For the site's check, return the request with its path's aliases, and its route."""
        description = self.describe(request)
        # Django has not resolved a request that middleware answered.
        urlconf = getattr(request, "urlconf", None)
        match = request.resolver_match or find_match(description.path, urlconf)
        if match is None or (endpoint := self.site.find_endpoint(match)) is None:
            return description, None
        description.other_paths = endpoint.spellings.find_aliases(description.path, match)
        route = endpoint.get_route(description.method)
        if request.resolver_match is None and not route.exempt and _names_a_file(request):
            return description, None  # WhiteNoise has served it, though a catch-all would match.
        return description, route

    def enter(self, request: Request, route: Route | None = None) -> Decision:
        return self._with_user(super().enter, request, route)

    def check(self, request: Request, limits: Sequence[PlacedLimit]) -> Decision:
        return self._with_user(super().check, request, limits)

    def charge(self, request: Request, rule: Rules, key: Asked, cost: int | None) -> Decision:
        return self._with_user(super().charge, request, rule, key, cost)

    def peek(self, request: Request, rule: Rules, key: Asked, cost: int | None) -> Decision:
        return self._with_user(super().peek, request, rule, key, cost)

    def check_deferred(self, native: object) -> Decision | None:
        """Check the deferred limits in their order, and return the refusal if there is one."""
        deferred, self.deferred = self.deferred, ()
        for limits in deferred:
            if not (decision := self.check(self.describe(native), limits)):
                return decision
        return None

    def sleep(self, seconds: float) -> None:
        if self._postponed_waits is None:
            time.sleep(seconds)
            self._stop_if_abandoned()
        else:
            self._postponed_waits.append(seconds)

    async def asleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        self._stop_if_abandoned()

    def sleep_in_line(self, waiter: Waiter, seconds: float) -> None:
        if find_loop():
            raise ConfigError(
                "async code made a sync call that has to wait for a slot, which would hold up "
                "every request: await acharge(), or make the limited function `async def`"
            )
        with self._leaving_if_abandoned(waiter):
            waiter.sleep(seconds, threading.Event())

    async def asleep_in_line(self, waiter: Waiter, seconds: float) -> None:
        with self._leaving_if_abandoned(waiter):
            await waiter.asleep(seconds, asyncio.get_running_loop())

    async def run_in_thread(self, check: Callable[..., _Result], *arguments: object) -> _Result:
        """Run a check whose callbacks may use the ORM. A rate's wait follows, on the loop."""
        waits: list[float] = []

        def run_without_sleeping() -> _Result:
            self._postponed_waits = waits
            try:
                return check(*arguments)
            finally:
                self._postponed_waits = None

        result = await sync_to_async(run_without_sleeping)()
        if waits:
            await self.asleep(sum(waits))
        return result

    def finish(self, status: int) -> list[tuple[str, str]]:
        headers = super().finish(status)
        self.pause()  # No code of ours runs between this and the server's call of `close`.
        return headers

    def release(self) -> None:
        self._description = self.raised = self.pending = None
        super().release()

    async def arelease(self, after: Callable[[], Awaitable[object]] | None = None) -> None:
        self._description = self.raised = self.pending = None
        await super().arelease(after)

    def _with_user(self, step: Callable[..., Decision], request: Request, *rest: Any) -> Decision:
        """Run a step whose callbacks may read `request.user`, which knows nothing of tokens."""
        native = request.native
        given = vars(native)
        has_token = "auth" in given or ("user" in given and "HTTP_AUTHORIZATION" in native.META)
        if not (has_token and isinstance(native, HttpRequest)):
            return step(request, *rest)
        user, had_user = given.get("user"), "user" in given
        given["user"] = stand_in = SimpleLazyObject(lambda: self._find_api_user(native, user))
        try:
            return step(request, *rest)
        finally:
            if given["user"] is stand_in:
                given["user"] = user
                if not had_user:
                    del given["user"]

    def _find_api_user(self, request: HttpRequest, user: Any) -> Any:
        if user is not None and user.is_authenticated:
            return user
        operation, auth = find_operation(request), vars(request).get("auth")
        # ninja's test client resolves no URL, and runs no middleware.
        if auth is not None and (operation is not None or not has_passed_middleware(request)):
            if hasattr(auth, "is_authenticated"):
                return auth
            raise ConfigError(
                "a limit reads request.user, which django-ninja leaves anonymous for a caller with "
                "a token: read request.auth instead"
            )
        view = getattr(request.resolver_match, "func", None)
        if (operation and operation.auth_callbacks) or is_drf_class(find_class(view)):
            self.site.warn(
                "A limit read request.user before the API had checked the caller's token, and so "
                "took the caller for anonymous. To limit by user, put @limit on the API's views."
            )
        return user

    @contextmanager
    def _leaving_if_abandoned(self, waiter: Waiter) -> Iterator[None]:
        if self.exchange is not None:
            self.exchange.waiter = waiter
        self._stop_if_abandoned()
        yield
        self._stop_if_abandoned()

    def _stop_if_abandoned(self) -> None:
        """Django cannot cancel a thread, or a task that sync middleware has started."""
        if self.exchange is not None and self.exchange.is_abandoned:
            raise asyncio.CancelledError


class RequestState:
    """What this package keeps on a request. A copy of the request shares it.

    Attributes:
        middleware: The `ThrottleMiddleware` that the request has passed.
        is_inside: Whether that middleware is waiting for the response, and can render a refusal.
        visit: A request gets one only when something checks it.
    """

    middleware: Any = None
    is_inside = False
    visit: DjangoVisit | None = None

    def __init__(self, request: HttpRequest) -> None:
        setattr(request, STATE, self)
        if find_exchange(request) is None:
            # Under WSGI, Django closes the request when the server has sent the whole response.
            vars(request)["close"] = partial(self._close, request, request.close)

    def _close(self, request: HttpRequest, close: Callable[[], None]) -> None:
        vars(request).pop("close", None)  # Or the request would hold itself.
        if self.visit is not None:
            self.visit.release()
        close()


def ensure_visit(request: Any, *, needs_middleware: bool = True) -> DjangoVisit:
    """Return the visit of Django's request or DRF's, and start it if there is none.

    Raises:
        ConfigError: This is no request, or the middleware is needed and is not installed.
    """
    state: RequestState | None = getattr(request, STATE, None)
    if state is not None and state.visit is not None:
        return state.visit
    if (http_request := find_http_request(request)) is None:
        raise ConfigError(f"pass the request first, not a {type(request).__name__}")
    if state is None:  # Middleware above ours is asking, or a test has called the view itself.
        if needs_middleware and not has_middleware():
            raise ConfigError(f"a limit or LoginGuard needs {MIDDLEWARE!r}: add it to MIDDLEWARE")
        state = RequestState(http_request)
    site = get_site()
    visit = DjangoVisit(site)
    visit.has_entered = not site.checks_every_request()
    if (exchange := find_exchange(http_request)) is not None:
        # Under ASGI, Django gives each request a thread of its own.
        visit.exchange, visit.holds_a_thread = exchange, False
        exchange.add(visit)
    elif state.middleware is not None:
        visit.threads = threading
    state.visit = visit
    return visit


def _names_a_file(request: HttpRequest) -> bool:
    folders = (urlsplit(url or "").path for url in (settings.STATIC_URL, settings.MEDIA_URL))
    # A MEDIA_URL that is not set reads as the site's root.
    root = get_script_prefix()
    return any(each not in ("", root) and request.path.startswith(each) for each in folders)
