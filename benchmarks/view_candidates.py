"""The same small view in each framework, bare and under each limiter's decorator."""

import sys
import types
from collections.abc import Callable
from typing import Any

import django
import fastapi
import flask_limiter
import slowapi
import slowapi.util
from django.conf import settings
from django.core.handlers.wsgi import WSGIHandler
from django.http import HttpResponse
from django.urls import path
from django_ratelimit.decorators import ratelimit

import throttle_django
import throttle_fastapi
import throttle_flask

from .candidates import LIKE_THE_PEERS, ONE_RATE, bare_flask


def limited_flask(key: Any = None, **options: Any) -> Any:
    throttle_flask.Throttle(app := bare_flask(throttle_flask.limit(ONE_RATE, key=key)), **options)
    return app


def flask_apps(key: Any = None, **options: Any) -> dict[str, Any]:
    ours = limited_flask(key, **options)
    limiter = flask_limiter.Limiter(
        flask_limiter.util.get_remote_address,
        storage_uri="memory://",
        headers_enabled=True,
        strategy="sliding-window-counter",
    )
    limiter.init_app(theirs := bare_flask(limiter.limit(ONE_RATE)))
    return {"bare": bare_flask(), "throttle": ours, "Flask-Limiter": theirs}


def monitored_flask_apps() -> dict[str, Any]:
    monitored = limited_flask(**LIKE_THE_PEERS, monitor="top")
    return {"throttle": limited_flask(**LIKE_THE_PEERS), 'with `monitor="top"`': monitored}


def fastapi_app(decorator: Callable[[Any], Any] = lambda view: view, **route: Any) -> Any:
    async def home(request: fastapi.Request) -> fastapi.Response:
        return fastapi.Response("ok")

    (app := fastapi.FastAPI()).get("/", **route)(decorator(home))
    return app


def fastapi_apps(*, as_dependency: bool = False, **options: Any) -> dict[str, Any]:
    limit = throttle_fastapi.limit(ONE_RATE)
    ours = (
        fastapi_app(dependencies=[fastapi.Depends(limit)]) if as_dependency else fastapi_app(limit)
    )
    throttle_fastapi.Throttle(ours, **options)
    limiter = slowapi.Limiter(
        slowapi.util.get_remote_address, strategy="sliding-window-counter", headers_enabled=True
    )
    (theirs := fastapi_app(limiter.limit(ONE_RATE))).state.limiter = limiter
    return {"bare": fastapi_app(), "throttle": ours, "slowapi": theirs}


def unlimited_flask_route() -> dict[str, Any]:
    """The app's only limit is on another route."""
    throttle_flask.Throttle(ours := bare_flask(), **LIKE_THE_PEERS)
    ours.get("/other", endpoint="other")(throttle_flask.limit(ONE_RATE)(lambda: "ok"))
    return {"throttle": ours}


def unlimited_fastapi_route() -> dict[str, Any]:
    throttle_fastapi.Throttle(ours := fastapi_app(), **LIKE_THE_PEERS)
    ours.get("/other")(throttle_fastapi.limit(ONE_RATE)(lambda: "ok"))
    return {"bare": fastapi_app(), "throttle": ours}


def set_up_django(redis: str) -> None:
    sys.modules["benchmark_urls"] = urls = types.ModuleType("benchmark_urls")
    vars(urls)["urlpatterns"] = []
    backends = "django.core.cache.backends"
    settings.configure(
        ALLOWED_HOSTS=["localhost"],
        ROOT_URLCONF=urls.__name__,
        CACHES={
            "default": {
                "BACKEND": f"{backends}.locmem.LocMemCache",
                "OPTIONS": {"MAX_ENTRIES": 10**6},
            },
            "redis": {"BACKEND": f"{backends}.redis.RedisCache", "LOCATION": redis},
        },
        REST_FRAMEWORK={"UNAUTHENTICATED_USER": None, "DEFAULT_AUTHENTICATION_CLASSES": []},
    )
    django.setup()


def django_view() -> Any:
    return lambda request: HttpResponse("ok")


def drf_view(*throttles: type) -> Any:
    from rest_framework.decorators import api_view, throttle_classes

    return api_view()(throttle_classes(throttles)(django_view()))


def drf_throttle(base: type, **attributes: Any) -> type:
    # By the second, since DRF rewrites a client's whole history with each request.
    return type("Throttle", (base,), {"rate": "1000000/second", **attributes})


def django_site(view: Any, *, with_throttle: bool = False) -> WSGIHandler:
    urls = types.ModuleType(f"urls{id(view)}")
    vars(urls)["urlpatterns"] = [path("", view)]
    settings.MIDDLEWARE = ["throttle_django.ThrottleMiddleware"] * with_throttle
    handler = WSGIHandler()
    handler.request_class = type("Request", (handler.request_class,), {"urlconf": urls})
    return handler


def django_apps() -> dict[str, Any]:
    ours = throttle_django.limit(ONE_RATE, name="plain")(django_view())
    return {
        "bare": django_site(django_view()),
        "throttle": django_site(ours, with_throttle=True),
        "django-ratelimit": django_site(ratelimit(key="ip", rate="1000000/m")(django_view())),
    }


def unlimited_django_route() -> dict[str, Any]:
    ours = django_site(django_view(), with_throttle=True)
    return {"bare": django_site(django_view()), "throttle": ours}


def drf_apps() -> dict[str, Any]:
    from rest_framework.throttling import AnonRateThrottle

    from throttle_django import drf

    limited = throttle_django.limit(ONE_RATE, name="drf")(drf_view())
    throttled = drf_view(drf_throttle(drf.AnonRateThrottle))
    return {
        "bare": django_site(drf_view()),
        "throttle": django_site(limited, with_throttle=True),
        "DRF's throttle": django_site(drf_view(drf_throttle(AnonRateThrottle))),
        "throttle's own DRF class": django_site(throttled, with_throttle=True),
    }
