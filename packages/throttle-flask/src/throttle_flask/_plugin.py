"""The entry point that lets the `throttle` command see a Flask app's limits."""

from flask import Flask

from throttle_core import hookimpl
from throttle_core.views import Site

from ._site import EXTENSION


@hookimpl
def throttle_find_site(app: object) -> Site | None:
    return app.extensions.get(EXTENSION) if isinstance(app, Flask) else None
