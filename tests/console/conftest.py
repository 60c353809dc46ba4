from secrets import token_hex

import pytest

from ..frameworks import apps
from ..frameworks.conftest import open_app  # noqa: F401
from ..frameworks.starlette_app import Starlette
from ..monitor.conftest import publish  # noqa: F401
from .operators import add_console


@pytest.fixture
def open_shop(open_app, publish, clock):  # noqa: F811
    """Makes an app that has a page at / and at /login, and the console at /throttle."""
    made = []

    def make(kind=apps.Flask, console=None, views=None, **options):
        usual = {"limit": "3/minute", "monitor": "top", "controls": True, "store": "memory://"}
        made.append(app := open_app(kind, **{**usual, "namespace": token_hex(6), **options}))
        for path, limits in {"/": [], "/login": [], **(views(app) if views else {})}.items():
            app.add(path, *limits)
        add_console(app, **console or {})
        return app

    yield make
    clock.advance(26 * 3600)  # What a test left unsent is then dropped.
    publish()
    publish()
    for app in made:
        app.limiter.close()


UNDER_ASGI = pytest.param(apps.DjangoUnderAsgi, marks=pytest.mark.slow)


@pytest.fixture(
    params=[apps.Flask, Starlette, apps.FastAPI, apps.Django, UNDER_ASGI],
    ids=lambda kind: kind.__name__,
)
def make_shop(request, open_shop):
    """The same in each framework in turn."""
    return lambda **options: open_shop(request.param, **options)
