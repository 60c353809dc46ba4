"""Setting an app up. It stays the same object, so nothing has to be wrapped or served otherwise."""

import sys
from collections.abc import Mapping
from typing import Any, TypeVar

from starlette.applications import Starlette

from throttle_core import ConfigError
from throttle_core.views import Extension

from ._layers import hook_into, hook_router
from ._site import StarletteSite, find_site

_Site = TypeVar("_Site", bound=StarletteSite)


class Throttle(Extension[Starlette]):
    """Sets a Starlette app up, so that the site's limits and those of its endpoints are checked.

    It takes a `Limiter` or the options for one. Call it where the app is made, not in its lifespan.

    Examples:
        >>> throttle = Throttle(Starlette(), limit="300/minute")
    """

    def _set_up(self, app: Starlette, options: Mapping[str, Any]) -> StarletteSite:
        if not isinstance(app, Starlette):
            raise ConfigError(
                f"Throttle takes the Starlette app, not a {type(app).__name__}, and is no "
                "middleware: write Throttle(app); limit a group of routes with "
                'limit("60/minute")(Mount(...))'
            )
        # An app cannot be FastAPI's unless FastAPI has been imported, so this imports nothing.
        if isinstance(app, getattr(sys.modules.get("fastapi"), "FastAPI", ())):
            raise ConfigError(
                "this is a FastAPI app, whose routers and dependencies throttle_starlette cannot "
                'see: import Throttle from throttle_fastapi, which comes with the "fastapi" extra'
            )
        return set_up(app, StarletteSite, options)


def set_up(app: Starlette, site_type: type[_Site], options: Mapping[str, Any]) -> _Site:
    """Make an app's site, and hook it into the app.

    Args:
        app: The app.
        site_type: `StarletteSite` or a subclass.
        options: Those that `Throttle` was given.

    Raises:
        ConfigError: An option cannot be used, or the app has a `Throttle` or has started.
    """
    if find_site(app):
        raise ConfigError("this app has a Throttle already: give it just one")
    if app.middleware_stack is not None:
        raise ConfigError(
            "this app has started: call Throttle(app) where the app is made, not in its "
            "lifespan. The store connects by itself, when first used"
        )
    site = site_type(app, options, hook_router)
    hook_into(app, site)
    return site
