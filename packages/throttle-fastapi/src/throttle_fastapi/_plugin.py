"""The entry point that lets the `throttle` command see a FastAPI app's limits."""

from fastapi import FastAPI

from throttle_core import hookimpl
from throttle_core.views import Site

from ._site import site_of


@hookimpl
def throttle_find_site(app: object) -> Site | None:
    return site_of(app) if isinstance(app, FastAPI) else None
