"""Controls reach the limits on views, even if they change while a request is under way."""

from functools import wraps

import fastapi
import pytest

from throttle_core import Limiter, Rule

from ..support.sites import CLIENT, OTHER
from ..support.stores import FlakyStore
from .apps import FastAPI

EXPORT = Rule("1/hour", name="export")


def test_block_allow_and_override(make_app, clock):
    app = make_app(controls=True, store=FlakyStore())
    app.add("/export", app.limit("1/hour", key=app.user_of, name="export"))
    app.add("/health", app.exempt)
    app.add("/job", run=lambda call: call.charge(Rule("1/hour", name="job"), "ann") and 200)
    assert app.statuses(2, "/export", user="bob") == [200, 429]
    controls = Limiter(**app.limiter.options).controls
    controls.override(Rule("1/hour", name="export"), "2/hour", key="bob", duration=60)
    controls.block(key="ann", duration=60)
    controls.block(OTHER, duration=60)
    controls.allow("192.0.2.1", duration=60)
    clock.advance(1)
    assert app.statuses(2, "/export", user="bob") == [200, 429]
    assert app.statuses(2, "/export", user="bob", ip="192.0.2.1") == [200, 200]
    for ip in CLIENT, "192.0.2.1":
        assert [app.get(path, user="ann", ip=ip).status for path in ("/export", "/job")] == [
            403
        ] * 2
    assert [app.get(path, ip=OTHER).status for path in ("/health", "/nowhere")] == [403, 403]
    assert app.limiter.controls.override("export", "3/hour", duration=9).target == "export"


@pytest.fixture
def app(make_app):
    return make_app(limit="99/hour", controls=True, store=FlakyStore())


@pytest.fixture
def controls(app, clock):
    """Those of another process, which shares the app's store."""
    return Limiter(store=app.options["store"], clock=clock, controls=True).controls


@pytest.fixture(params=["first request", "later request"])
def get(request, app):
    """The first request reads the controls as it enters. A later one finds them still fresh."""

    def send():
        if request.param == "later request":
            assert app.get("/none").status == 404
        return app.get()

    return send


def add_slow_export(app, work):
    """Add a limited view, with `work` running between the site's check and the view's."""

    def after_work(view):
        @wraps(view)
        def slow_view(*args, **kwargs):
            work()
            return view(*args, **kwargs)

        return slow_view

    if isinstance(app, FastAPI):
        app.native.router.dependencies.append(fastapi.Depends(work))
        app.add("/", app.limit("1/hour", name="export"))
    else:
        app.add("/", after_work, app.limit("1/hour", name="export"))


def test_a_views_check_sees_a_block_made_since_the_sites_check(app, get, controls, clock):
    def work():
        controls.block(CLIENT, duration=60)
        clock.advance(2)

    add_slow_export(app, work)
    assert (get().status, app.reached) == (403, [])


def test_a_views_check_sees_an_override_made_since_the_sites_check(app, get, controls, clock):
    def work():
        controls.override(EXPORT, "5/hour", duration=60)
        clock.advance(2)

    add_slow_export(app, work)
    assert get().figures[:2] == (5, 4)


def test_a_charge_sees_an_override_made_since_the_sites_check(app, get, controls, clock):
    def run(call):
        controls.override(EXPORT, "5/hour", duration=60)
        clock.advance(2)
        call.charge(EXPORT, "ann")

    app.add("/", run=run)
    assert get().figures[:2] == (5, 4)
