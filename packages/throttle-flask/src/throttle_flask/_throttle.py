"""The extension."""

from collections.abc import Mapping
from typing import Any

from flask import Flask, current_app, has_app_context

from throttle_core import ConfigError, Limiter
from throttle_core.views import Extension

from ._hooks import hook_into
from ._site import EXTENSION, FlaskSite, get_site


class Throttle(Extension[Flask]):
    """Sets a Flask app up, so that the site's limits and those of its views are checked.

    It takes a `Limiter` or the options for one. `THROTTLE_*` in `app.config` win over those,
    and environment variables such as `THROTTLE_STORE` supply what both leave out.

    Examples:
        >>> throttle = Throttle(Flask(__name__), limit="300/minute")
    """

    @property
    def limiter(self) -> Limiter:  # type: ignore[override]
        """The current app's limiter. Outside an app context, that of the app set up last."""
        if has_app_context() and EXTENSION in current_app.extensions:
            return get_site(current_app).limiter
        return super().limiter

    def _set_up(self, app: Flask, options: Mapping[str, Any]) -> FlaskSite:
        if not isinstance(app, Flask):
            raise ConfigError(
                f"Throttle takes the Flask app, not a {type(app).__name__}; for a blueprint, use "
                'limit("60/minute")(blueprint)'
            )
        if EXTENSION in app.extensions:
            raise ConfigError(f"the app {app.name!r} has a Throttle already: give it just one")
        site = app.extensions[EXTENSION] = FlaskSite(app, options)
        hook_into(app, site)
        return site
