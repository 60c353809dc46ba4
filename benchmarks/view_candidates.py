"""The same small view in each framework, bare and under each limiter's decorator, in memory."""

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

import throttle_django
import throttle_fastapi
import throttle_flask

from .candidates import ONE_RATE, bare_flask

_OURS = ["throttle_django.ThrottleMiddleware"]


def flask_apps(key: Any = None) -> dict[str, Any]:
    throttle_flask.Throttle(ours := bare_flask(throttle_flask.limit(ONE_RATE, key=key)))
    limiter = flask_limiter.Limiter(
        flask_limiter.util.get_remote_address,
        storage_uri="memory://",
        headers_enabled=True,
        strategy="sliding-window-counter",
    )
    limiter.init_app(theirs := bare_flask(limiter.limit(ONE_RATE)))
    return {"bare": bare_flask(), "throttle": ours, "Flask-Limiter": theirs}


def fastapi_apps() -> dict[str, Any]:
    def app_with(decorator: Callable[[Any], Any]) -> fastapi.FastAPI:
        async def home(request: fastapi.Request) -> fastapi.Response:
            return fastapi.Response("ok")

        (app := fastapi.FastAPI()).get("/")(decorator(home))
        return app

    throttle_fastapi.Throttle(ours := app_with(throttle_fastapi.limit(ONE_RATE)))
    limiter = slowapi.Limiter(
        slowapi.util.get_remote_address, strategy="sliding-window-counter", headers_enabled=True
    )
    (theirs := app_with(limiter.limit(ONE_RATE))).state.limiter = limiter
    return {"bare": app_with(lambda view: view), "throttle": ours, "slowapi": theirs}


def django_apps() -> tuple[dict[str, Any], dict[str, Any]]:
    """With plain views, and with DRF's."""
    sys.modules["benchmark_urls"] = urls = types.ModuleType("benchmark_urls")
    cache = {
        "BACKEND": "django.core.cache.backends.locmem.LocMemCache",
        "OPTIONS": {"MAX_ENTRIES": 10**6},
    }
    settings.configure(
        ALLOWED_HOSTS=["localhost"],
        ROOT_URLCONF=urls.__name__,
        CACHES={"default": cache},
        REST_FRAMEWORK={"UNAUTHENTICATED_USER": None, "DEFAULT_AUTHENTICATION_CLASSES": []},
    )
    django.setup()
    from django_ratelimit.decorators import ratelimit
    from rest_framework.decorators import api_view, throttle_classes
    from rest_framework.throttling import AnonRateThrottle

    from throttle_django import drf

    def view() -> Any:
        return lambda request: HttpResponse("ok")

    def throttled(base: Any) -> Any:
        # By the second, since DRF rewrites a client's whole history with each request.
        kinds = [type("Throttle", (base,), {"rate": "1000000/second"})] if base else []
        return api_view()(throttle_classes(kinds)(view()))

    def serving(served: Any, middleware: list[str]) -> Any:
        own = types.ModuleType(f"urls{id(served)}")
        vars(own)["urlpatterns"] = [path("", served)]
        settings.MIDDLEWARE = middleware
        handler = WSGIHandler()
        handler.request_class = type("Request", (handler.request_class,), {"urlconf": own})
        return handler

    vars(urls)["urlpatterns"] = []
    plain = {
        "bare": serving(view(), []),
        "throttle": serving(throttle_django.limit(ONE_RATE, name="plain")(view()), _OURS),
        "django-ratelimit": serving(ratelimit(key="ip", rate="1000000/m")(view()), []),
    }
    of_drf = {
        "bare": serving(throttled(None), []),
        "throttle": serving(throttle_django.limit(ONE_RATE, name="drf")(throttled(None)), _OURS),
        "DRF's throttle": serving(throttled(AnonRateThrottle), []),
        "throttle's own DRF class": serving(throttled(drf.AnonRateThrottle), _OURS),
    }
    return plain, of_drf
