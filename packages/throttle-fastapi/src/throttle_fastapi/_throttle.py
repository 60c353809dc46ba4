"""Setting an app up. It stays the FastAPI object, which is what `fastapi run` looks for."""

from typing import Unpack

from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.middleware.errors import ServerErrorMiddleware
from starlette.types import ASGIApp

from throttle_core import ConfigError, Limiter, LimiterOptions
from throttle_core.views import Rates

from ._layers import Headers, LateRefusals, SiteCheck
from ._openapi import show_refusals
from ._refusal import take_over_handlers
from ._routes import Entry
from ._site import FastAPISite, site_of


class Throttle:
    """Takes a `Limiter` or the options for one.

    `per_view` is a limit for each route that has none of its own.
    """

    def __init__(
        self,
        app: FastAPI | None = None,
        limiter: Limiter | None = None,
        *,
        per_view: Rates | None = None,
        **options: Unpack[LimiterOptions],
    ) -> None:
        self._options = {"limiter": limiter, "per_view": per_view, **options}
        self._limiter = limiter
        if app is not None:
            self.init_app(app)

    def init_app(self, app: FastAPI) -> None:
        if not isinstance(app, FastAPI):
            raise ConfigError(
                f"Throttle takes the FastAPI app, not a {type(app).__name__}, and is no "
                "middleware: write Throttle(app); give a router dependencies=[Depends(limit(...))]"
            )
        if site_of(app):
            raise ConfigError("this app has a Throttle already: give it just one")
        if app.middleware_stack is not None:
            raise ConfigError(
                "this app has started: call Throttle(app) where the app is made, not in its "
                "lifespan. The store connects by itself, when first used"
            )
        site = FastAPISite(app, self._options, _prepare_mounted)
        self._limiter = site.limiter
        build = app.build_middleware_stack

        def build_with_our_layers() -> ASGIApp:
            _put_check_before_router(app)
            show_refusals(app, site, lambda: site.entries)  # Again, in case the app replaced it.
            stack = build()
            if isinstance(stack, ServerErrorMiddleware):
                stack.app = LateRefusals(stack.app)
            return Headers(stack, site)

        app.build_middleware_stack = build_with_our_layers  # type: ignore[method-assign]
        show_refusals(app, site, lambda: site.entries)

    @property
    def limiter(self) -> Limiter:
        """That of the app that was set up last."""
        if self._limiter is None:
            raise ConfigError("this Throttle has no limiter yet: call init_app(app) first")
        return self._limiter


def _put_check_before_router(app: Starlette) -> None:
    take_over_handlers(app)
    if not isinstance(app.router.middleware_stack, SiteCheck):
        app.router.middleware_stack = SiteCheck(app.router.middleware_stack)


def _prepare_mounted(site: FastAPISite, app: Starlette, entry: Entry) -> None:
    _put_check_before_router(app)
    if isinstance(app, FastAPI):
        show_refusals(app, site, lambda: entry.children or ())
