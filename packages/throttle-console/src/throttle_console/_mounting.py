"""The calls that put the console inside an app. Each imports only that app's framework."""

import re
import sys
from collections.abc import Callable, Sequence
from typing import Any

from throttle_core import ConfigError, Rule
from throttle_core.views import find_site

from ._access import Settings
from ._console import Console


def mount(
    app: object,
    path: str,
    *,
    authorize: Callable[[Any], object],
    read_only: bool = False,
    rules: Sequence[Rule] = (),
) -> None:
    """Serve the console inside a Flask, Starlette or FastAPI app.

    Args:
        app: The app, after `Throttle(app)` or `init_app(app)`.
        path: Where to serve it, such as "/throttle".
        authorize: A function of the framework's request. It returns the operator's name, or
            something false for a 403. Under ASGI it may be async.
        read_only: Whether to remove the actions.
        rules: Rules that only the app's code charges, which the console could not find by itself.

    Raises:
        ConfigError: An argument cannot be used, or the app has no `Throttle`.

    Examples:
        ```python
        mount(app, "/throttle", authorize=lambda request: session.get("staff_name"))
        ```
    """
    settings = Settings(authorize, read_only, rules)
    if not isinstance(path, str) or not re.fullmatch(r"/?[\w.~-]+(/[\w.~-]+)*/?", path.strip()):
        raise ConfigError(f'path={path!r}: use a fixed path below the root, like "/throttle"')
    path = "/" + path.strip().strip("/")
    # An app cannot be a framework's unless that has been imported.
    if isinstance(app, getattr(sys.modules.get("flask"), "Flask", ())):
        from ._flask import add_routes
    elif isinstance(app, getattr(sys.modules.get("starlette.applications"), "Starlette", ())):
        from ._starlette import add_routes
    else:
        raise ConfigError(
            f"mount takes a Flask, Starlette or FastAPI app, not a {type(app).__name__}. In Django "
            "use django_urls, and with any other app run `throttle console`"
        )
    if (site := find_site(app)) is None:
        raise ConfigError("this app has no Throttle yet: call Throttle(app) or init_app(app) first")
    add_routes(app, path, Console(site, rules, read_only), settings)


def django_urls(
    *, authorize: Callable[[Any], object], read_only: bool = False, rules: Sequence[Rule] = ()
) -> Any:
    """Return the console's URLs, to give to Django's `path`. The arguments are as in `mount`.

    Raises:
        ConfigError: An argument cannot be used.

    Examples:
        ```python
        path("throttle/", django_urls(authorize=lambda r: r.user.is_staff and r.user.username))
        ```
    """
    from ._django import build_urls

    return build_urls(Settings(authorize, read_only, rules))
