"""The entry point that lets the `throttle` command see a Django site's limits.

It is a module of its own because pluggy reads all of a module's attributes, and to read Django's
`settings` raises in a project that is not Django's.
"""

from django.core.handlers.base import BaseHandler

from throttle_core import hookimpl
from throttle_core.views import Site

from ._site import get_site, has_middleware


@hookimpl
def throttle_find_site(app: object) -> Site | None:
    return get_site() if isinstance(app, BaseHandler) and has_middleware() else None
