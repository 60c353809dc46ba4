"""A Django project with both django-axes and throttle installed, and sites to serve in it."""

import time
import types
from contextlib import contextmanager

import django
import django.test
from django.conf import settings
from django.core.cache import cache
from django.core.management import call_command
from django.urls import path

from .clients import Client

settings.configure(
    SECRET_KEY="only for tests",
    ALLOWED_HOSTS=["testserver"],
    INSTALLED_APPS=[
        *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")),
        "axes",
        "throttle_django",
    ],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
    ],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}},
    PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
    AXES_ENABLED=False,
)
django.setup()
call_command("migrate", verbosity=0)


class Site(Client):
    def __init__(self):
        self.client = django.test.Client(raise_request_exception=False)

    def send(self, path, method, address, headers, data):
        call = getattr(self.client, method.lower())
        return call(path, data, headers=headers, REMOTE_ADDR=address)


@contextmanager
def old_site(*views, middleware=(), handler429=None, **given):
    """Serves the views at /a and /b, with these settings and an empty cache."""
    urls = types.ModuleType("urls")
    urls.urlpatterns = [
        path("" if isinstance(view, tuple) else name, view)  # A tuple is a ninja API's URLs.
        for name, view in zip("ab", views, strict=False)
    ]
    if handler429:
        urls.handler429 = handler429
    cache.clear()
    middleware = [*settings.MIDDLEWARE, *middleware]
    with django.test.override_settings(ROOT_URLCONF=urls, MIDDLEWARE=middleware, **given):
        yield Site()


def new_site(*views, **given):
    """The same with throttle's middleware. Names in capitals are settings, the rest THROTTLE's."""
    kept = {name: given.pop(name) for name in list(given) if name.isupper() or name == "handler429"}
    options = {"clock": time.time, **given}
    ours = ["throttle_django.ThrottleMiddleware"]
    return old_site(*views, middleware=ours, THROTTLE=options, **kept)


def compare(old, new, visit):
    """Return what `visit(site)` sees of the old site, and then of the new one."""
    with old as site:
        before = visit(site)
    with new as site:
        return before, visit(site)


def statuses(*paths, **request):
    return lambda site: site.statuses(*paths, **request)


def make_user(name):
    users = django.contrib.auth.get_user_model().objects
    return users.filter(username=name).first() or users.create_user(name, password="right")


def use_redis(url):
    return {"default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": url}}
