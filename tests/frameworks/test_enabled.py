"""Attributes that are set on a `Throttle` or a middleware: each has an effect, or is an error."""

import fastapi
import flask
import pytest
import starlette.applications
from starlette.testclient import TestClient

import throttle_asgi
import throttle_fastapi
import throttle_flask
import throttle_starlette
import throttle_wsgi
from throttle_core import ConfigError, Limiter

KINDS = [
    (throttle_flask.Throttle, lambda: flask.Flask("shop")),
    (throttle_fastapi.Throttle, fastapi.FastAPI),
    (throttle_starlette.Throttle, starlette.applications.Starlette),
]
MIDDLEWARES = [
    (throttle_wsgi.ThrottleMiddleware, lambda: flask.Flask("shop")),
    (throttle_asgi.ThrottleMiddleware, starlette.applications.Starlette),
]


def is_limited(app):
    client = app.test_client() if isinstance(app, flask.Flask) else TestClient(app)
    return [client.get("/").status_code for _ in range(2)][-1] == 429


@pytest.mark.parametrize(("kind", "make"), KINDS)
@pytest.mark.parametrize("has_limiter", [False, True])
@pytest.mark.parametrize("apps_before", [0, 1, 2])
def test_enabled_switches_every_app(kind, make, has_limiter, apps_before):
    throttle = kind(limiter=Limiter(limit="1/hour")) if has_limiter else kind(limit="1/hour")
    apps = [make(), make()]
    for app in apps[:apps_before]:
        throttle.init_app(app)
    assert throttle.enabled
    throttle.enabled = False
    assert not throttle.enabled
    for app in apps[apps_before:]:
        throttle.init_app(app)
    assert not any(map(is_limited, apps))
    throttle.enabled = True
    assert all(map(is_limited, apps))


@pytest.mark.parametrize(("kind", "make"), KINDS)
def test_enabled_overrides_the_option_and_must_be_a_flag(kind, make):
    throttle = kind(limit="1/hour", enabled=False)
    assert not throttle.enabled
    with pytest.raises(ConfigError, match="enabled"):
        throttle.enabled = "maybe"
    throttle.enabled = True
    throttle.init_app(app := make())
    assert is_limited(app)


@pytest.mark.parametrize(("kind", "make"), MIDDLEWARES)
def test_enabled_switches_a_middleware(kind, make):
    middleware = kind(make(), limit="1/hour")
    middleware.enabled = False
    assert (middleware.enabled, middleware.limiter.enabled) == (False, False)


@pytest.mark.parametrize(("kind", "make"), KINDS + MIDDLEWARES)
@pytest.mark.parametrize(
    ("name", "fix"),
    [("limit", "pass limit="), ("per_view", "pass per_view="), ("clock", r"\.limiter\.clock")],
)
def test_another_option_cannot_be_set(kind, make, name, fix):
    with pytest.raises(AttributeError, match=fix):
        setattr(kind(make(), limit="1/hour"), name, "5/hour")
