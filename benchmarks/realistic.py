"""What real apps have: a site limit and a view limit by user, behind a proxy.

The peers count in Redis. `options` are throttle's.
"""

from typing import Any

import flask
import flask_limiter
import slowapi
from django.core.cache import caches
from django_ratelimit.decorators import ratelimit
from werkzeug.middleware.proxy_fix import ProxyFix

import throttle_django
import throttle_fastapi
import throttle_flask

from .candidates import ONE_RATE, bare_flask
from .view_candidates import django_site, django_view, drf_throttle, drf_view, fastapi_app

_PEER_OPTIONS = {"headers_enabled": True, "strategy": "sliding-window-counter"}


def _user(request: Any) -> str:
    return request.headers["x-user"]


def flask_apps(redis: str, **options: Any) -> dict[str, Any]:
    ours = bare_flask(throttle_flask.limit(ONE_RATE, key=_user))
    throttle_flask.Throttle(ours, limit=ONE_RATE, **options)
    limiter = flask_limiter.Limiter(
        flask_limiter.util.get_remote_address,
        application_limits=[ONE_RATE],
        storage_uri=redis,
        **_PEER_OPTIONS,
    )
    theirs = bare_flask(limiter.limit(ONE_RATE, key_func=lambda: _user(flask.request)))
    theirs.wsgi_app = ProxyFix(theirs.wsgi_app, x_proto=0)
    limiter.init_app(theirs)
    return {"throttle": ours, "Flask-Limiter": theirs}


def fastapi_apps(redis: str, **options: Any) -> dict[str, Any]:
    ours = fastapi_app(throttle_fastapi.limit(ONE_RATE, key=_user))
    throttle_fastapi.Throttle(ours, limit=ONE_RATE, **options)
    limiter = slowapi.Limiter(
        lambda request: request.headers["x-forwarded-for"], storage_uri=redis, **_PEER_OPTIONS
    )
    # slowapi's middleware skips a route that has a decorator, so its site limit is a shared one.
    by_address = limiter.shared_limit(ONE_RATE, scope="site")
    by_user = limiter.limit(ONE_RATE, key_func=_user)
    (theirs := fastapi_app(lambda view: by_address(by_user(view)))).state.limiter = limiter
    return {"bare": fastapi_app(), "throttle": ours, "slowapi": theirs}


def django_settings(**options: Any) -> dict[str, Any]:
    return {"THROTTLE": {"limit": ONE_RATE, **options}, "RATELIMIT_USE_CACHE": "redis"}


def django_apps() -> dict[str, Any]:
    ours = throttle_django.limit(ONE_RATE, key=_user, name="plain-by-user")(django_view())
    by_address = ratelimit(group="site", key="header:x-forwarded-for", rate="1000000/m")
    by_user = ratelimit(group="view", key="header:x-user", rate="1000000/m")
    return {
        "bare": django_site(django_view()),
        "throttle": django_site(ours, with_throttle=True),
        "django-ratelimit": django_site(by_address(by_user(django_view()))),
    }


def drf_apps() -> dict[str, Any]:
    from rest_framework.throttling import AnonRateThrottle, SimpleRateThrottle

    ours = throttle_django.limit(ONE_RATE, key=_user, name="drf-by-user")(drf_view())
    by_address = drf_throttle(AnonRateThrottle, cache=caches["redis"])
    by_user = drf_throttle(
        SimpleRateThrottle,
        cache=caches["redis"],
        get_cache_key=lambda self, request, view: _user(request),
    )
    return {
        "bare": django_site(drf_view()),
        "throttle": django_site(ours, with_throttle=True),
        "DRF's throttle": django_site(drf_view(by_address, by_user)),
    }
