"""Two layers in an app's stack, placed so that the order of its own middleware does not matter.

From the outside in: Starlette's layer for 500, `VisitLayer`, the app's middleware, its exception
handlers, `SiteCheck`, and its router.
"""

from functools import partial

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.routing import Router
from starlette.types import ASGIApp, Receive, Scope, Send

from ._errors import ClientGone, Refused
from ._handlers import render_gone, replace_handler, take_over_handlers
from ._responder import Responder, render_error_page
from ._routing import get_router
from ._site import StarletteSite
from ._threads import may_outlive_its_task, run_apart
from ._visit import CURRENT_VISIT, VISITS, StarletteVisit, open_connection


def hook_into(app: Starlette, site: StarletteSite) -> None:
    """Add both layers to an app, and keep them in place whatever the app adds later.

    The built stack is returned untouched, because tracing libraries check its type and rebuild it.
    """
    build, ours = app.build_middleware_stack, Middleware(VisitLayer, site=site)

    def build_with_our_layers() -> ASGIApp:
        app.user_middleware = [ours, *(each for each in app.user_middleware if each is not ours)]
        hook_router(app)
        _take_over_error_page(app, site)
        return build()

    # The layers go in now as well, so that they stay if other code restores the method.
    app.user_middleware.insert(0, ours)
    app.router.middleware_stack = SiteCheck(app.router)
    app.build_middleware_stack = build_with_our_layers  # type: ignore[method-assign]


def hook_router(app: Starlette | Router) -> None:
    """Have the site's check run just before a router, and an app's handlers render its refusals."""
    if isinstance(app, Starlette):
        take_over_handlers(app)
    router = get_router(app)
    if not isinstance(router.middleware_stack, SiteCheck):
        router.middleware_stack = SiteCheck(router)


class VisitLayer:
    """Begins and ends each request's visit, outside all of the app's own middleware."""

    def __init__(self, app: ASGIApp, site: StarletteSite) -> None:
        self.app, self.site = app, site

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            return await self.app(scope, receive, send)
        self.site.keep_current()
        visit = StarletteVisit(self.site, scope)
        receive = visit.watch(scope, receive)
        responder = Responder(visit, scope, receive, send)
        token = CURRENT_VISIT.set(visit)
        try:
            try:
                await self.app(scope, receive, responder.send)
            except (Refused, ClientGone) as error:
                # The app's middleware raised it, outside the handlers, and it would become a 500.
                if scope["type"] == "http" and visit.has_answered:
                    raise
                if isinstance(error, Refused):
                    await responder.refuse(error.decision)
                else:
                    response = await render_gone(open_connection(scope, receive, send), error)
                    await response(scope, receive, responder.send)
        except Exception:  # Not a cancellation, or hanging up would get a guess refunded.
            await responder.fail()
            raise
        finally:
            await visit.end()
            CURRENT_VISIT.reset(token)
        visit.check_awaited()  # A stream or a WebSocket may have charged since it began.


class SiteCheck:
    """Checks the site's limits. A refusal meets the app's handlers, and then all its middleware."""

    def __init__(self, router: Router) -> None:
        self.app, self._router = router.middleware_stack, router

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        visits: list[StarletteVisit] = scope.get(VISITS, [])
        runs_apart = False
        for visit in visits:
            visit.scope = scope  # Middleware may have copied it.
            # A router has two of these layers if other code has wrapped the first.
            if visit.is_routed or visit.last_router is self._router:
                continue
            route = None
            if visit.mounted_table is None:
                visit.root_path = scope.get("root_path", "")  # Middleware may have changed it.
            if visit.site.depends_on_route:
                node, _ = (visit.mounted_table or visit.site.table).search(scope)
                if node is not None and node.children is not None:
                    # The check waits for the mount's own middleware, and runs at its router.
                    visit.last_router, visit.mounted_table = self._router, node.children
                    continue
                route = node.get_route(scope) if node else None
            if not visit.has_entered:
                request = visit.describe(open_connection(scope, receive, send))
                if not (decision := await visit.aenter(request, route)).allowed:
                    raise visit.build_refusal(decision, scope)
            visit.is_routed = True
            runs_apart = runs_apart or may_outlive_its_task(visit, route, scope)
        try:
            rest = self.app(scope, receive, send)
            await (run_apart(rest, visits) if runs_apart else rest)
        except ExceptionGroup as group:
            if group.split((Refused, ClientGone))[1]:
                raise
            raise _find_first(group) from None  # A task group in the endpoint has wrapped it.


def _take_over_error_page(app: Starlette, site: StarletteSite) -> None:
    """Starlette uses the last of the handlers for 500 and for `Exception`."""
    keys = (key for key in reversed(app.exception_handlers) if key in (500, Exception))
    replace_handler(app, next(keys, Exception), partial(render_error_page, site))


def _find_first(error: Exception) -> Exception:
    return _find_first(error.exceptions[0]) if isinstance(error, ExceptionGroup) else error
