"""Setting an app up. It stays the FastAPI object, which is what `fastapi run` looks for."""

from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI
from starlette.applications import Starlette

from throttle_core import ConfigError
from throttle_core.views import Extension
from throttle_starlette.base import set_up

from ._site import FastAPISite


class Throttle(Extension[FastAPI]):
    """Sets a FastAPI app up, so that the site's limits and those of its endpoints are checked.

    It takes a `Limiter` or the options for one. Call it where the app is made, not in its lifespan.

    Examples:
        >>> throttle = Throttle(FastAPI(), limit="300/minute")
    """

    def _set_up(self, app: FastAPI, options: Mapping[str, Any]) -> FastAPISite:
        if isinstance(app, Starlette) and not isinstance(app, FastAPI):
            raise ConfigError(
                "this is a plain Starlette app: import Throttle from throttle_starlette"
            )
        if not isinstance(app, FastAPI):
            raise ConfigError(
                f"Throttle takes the FastAPI app, not a {type(app).__name__}, and is no "
                "middleware: write Throttle(app); give a router dependencies=[Depends(limit(...))]"
            )
        return set_up(app, FastAPISite, options)
