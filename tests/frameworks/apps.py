"""One way to write and call a small app, in each framework.

`app.view(function)` makes a view of `function(call) -> status`. The app is set up at its first
request, with CORS, a catch-all error handler, and a piece of middleware that answers with 418 if
there is an X-Early header and otherwise sets the user from X-User.
"""

import asyncio
import re
import sys
import types
from functools import cached_property, partial, wraps
from urllib.parse import quote

import anyio
import django
import fastapi
import flask
import flask_cors
import httpx
from django.conf import settings
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.core.management import call_command
from django.http import HttpResponse
from django.test import override_settings
from django.urls import path as django_path
from django.utils.deprecation import MiddlewareMixin
from fastapi.middleware.cors import CORSMiddleware

import throttle_django
import throttle_fastapi
import throttle_flask
from throttle_core import ConfigError

from ..support.sites import CLIENT, Reply

ORIGIN = "https://app.example.com"


class App:
    def __init__(self, stack, options):
        self.stack, self.options = stack, options
        self.limit, self.exempt = self.package.limit, self.package.exempt
        self.is_set_up, self.caught, self.reached = True, [], []

    def route(self, path, methods=("GET", "POST")):
        def add(view):
            self.add_route(path, list(methods), view)
            return view

        return add

    def view(self, function):
        def run(call):
            self.reached.append(function.__name__)
            return function(call) or 200

        view = self.native_view(run)
        for name in ("__module__", "__name__", "__qualname__"):
            setattr(view, name, getattr(function, name))
        return view

    def add(self, path, *decorators, run=lambda call: 200):
        """A view that is named after its path, under these decorators from the top."""

        def function(call):
            return run(call)

        function.__name__ = function.__qualname__ = re.sub(r"\W", "", path) or "home"
        function.__module__ = "shop"
        view = self.view(function)
        for decorator in reversed(decorators):
            view = decorator(view)
        return self.route(path)(view)

    @property
    def limiter(self):
        self.served  # noqa: B018
        return self.throttle.limiter

    def get(self, path="/", **details):
        return self.request("GET", path, **details)

    def post(self, path="/", **details):
        return self.request("POST", path, **details)

    def statuses(self, count, path="/", method="GET", **details):
        return [self.request(method, path, **details).status for _ in range(count)]

    def request(self, method, path, *, ip=CLIENT, headers=None, user=None, **details):
        headers = {"Origin": ORIGIN, **({"X-User": user} if user else {}), **(headers or {})}
        url = "http://testserver" + quote(path, safe="/?=&+")
        if self.is_asgi:
            response = asyncio.run(self._exchange(method, url, ip, headers=headers, **details))
        else:
            with httpx.Client(transport=httpx.WSGITransport(self.served, remote_addr=ip)) as client:
                response = client.request(method, url, headers=headers, **details)
        return Reply(response.status_code, response.headers, response.content)

    async def _exchange(self, method, url, ip, **details):
        transport = httpx.ASGITransport(self.served, client=(ip, 4711), raise_app_exceptions=False)
        async with httpx.AsyncClient(transport=transport) as client:
            return await client.request(method, url, **details)

    def mistake(self, path="/"):
        """The message of the ConfigError that set-up, or the first request, raised."""
        try:
            assert self.get(path).status == 500
        except ConfigError as error:
            return str(error)
        assert isinstance(self.caught[0], ConfigError)
        return str(self.caught[0])


class Flask(App):
    package, is_asgi = throttle_flask, False

    def __init__(self, stack, options):
        super().__init__(stack, options)
        self.native = flask.Flask("shop")

    def add_route(self, path, methods, view):
        rule = re.sub(r"\{(\w+)\}", r"<int:\1>", path)
        endpoint = f"{view.__name__}{id(view)}" if self.names_another(view) else view.__name__
        self.native.add_url_rule(rule, endpoint, view, methods=methods)

    def names_another(self, view):
        return self.native.view_functions.get(view.__name__, view) is not view

    def native_view(self, run):
        package = throttle_flask
        call = types.SimpleNamespace(
            charge=package.charge, decision=package.get_decision, limiter=package.get_limiter
        )
        return lambda **params: ("hello", run(call))

    def signed_in_only(self, view):
        return wraps(view)(lambda **params: view(**params) if flask.g.user else ("", 401))

    def user_of(self, request):
        return flask.g.user

    def handle(self, status, word):
        self.native.register_error_handler(status, word)

    @cached_property
    def served(self):
        app = self.native
        if self.is_set_up:
            self.throttle = throttle_flask.Throttle(app, **self.options)
        flask_cors.CORS(app, origins=ORIGIN)
        app.register_error_handler(Exception, self.catch_all)

        @app.before_request
        def middleware():
            if "X-Early" in flask.request.headers:
                return "early", 418, {"Access-Control-Max-Age": "7"}
            flask.g.user = flask.request.headers.get("X-User")

        return app

    def catch_all(self, error):
        self.caught.append(error)
        return "oops", getattr(error, "code", 500)


class FastAPI(App):
    package, is_asgi = throttle_fastapi, True

    def __init__(self, stack, options):
        super().__init__(stack, options)
        self.native = fastapi.FastAPI()

    def add_route(self, path, methods, view):
        self.native.add_api_route(path, view, methods=methods)

    def native_view(self, run):
        def view(request: fastapi.Request, id: int = 0):
            def run_on_the_loop(function, *arguments, **keywords):
                return anyio.from_thread.run(partial(function, request, *arguments, **keywords))

            call = types.SimpleNamespace(
                charge=partial(run_on_the_loop, throttle_fastapi.charge),
                peek=partial(run_on_the_loop, throttle_fastapi.peek),
                decision=partial(throttle_fastapi.get_decision, request),
                limiter=partial(throttle_fastapi.get_limiter, request),
            )
            return fastapi.Response("hello", run(call))

        return view

    def user_of(self, request):
        return request.state.user

    def handle(self, status, word):
        self.native.add_exception_handler(status, lambda _, error: fastapi.Response(*word(error)))

    @cached_property
    def served(self):
        app = self.native
        app.add_exception_handler(Exception, self.catch_all)

        @app.middleware("http")
        async def middleware(request, call_next):
            if "X-Early" in request.headers:
                return fastapi.Response("early", 418, {"Access-Control-Max-Age": "7"})
            request.state.user = request.headers.get("X-User")
            return await call_next(request)

        if self.is_set_up:
            self.throttle = throttle_fastapi.Throttle(app, **self.options)
        app.add_middleware(CORSMiddleware, allow_origins=[ORIGIN])

        async def noting_errors(scope, receive, send):
            try:
                await app(scope, receive, send)
            except Exception as error:
                self.caught.append(error)
                raise

        return noting_errors

    def catch_all(self, request, error):
        return fastapi.Response("oops", 500)


class Middleware(MiddlewareMixin):
    def process_request(self, request):
        if "X-Early" in request.headers:
            return HttpResponse("early", status=418, headers={"Access-Control-Max-Age": "7"})
        request.visitor = request.headers.get("X-User")

    def process_exception(self, request, error):
        if not isinstance(error, throttle_django.Refused):  # Django asks lower middleware first.
            settings.CAUGHT.append(error)
        return HttpResponse("oops", status=500)


class Django(App):
    package, is_asgi = throttle_django, False

    def __init__(self, stack, options):
        super().__init__(stack, options)
        self.urls = types.ModuleType(f"urls{id(self)}")
        self.urls.urlpatterns = []
        self.urls.handler500 = self.note_error
        self.settings = {}

    def note_error(self, request):
        self.caught.append(sys.exception())
        return HttpResponse("oops", status=500)

    def add_route(self, path, methods, view):
        self.urls.urlpatterns.append(django_path(re.sub(r"\{(\w+)\}", r"<int:\1>", path[1:]), view))

    def native_view(self, run):
        def view(request, **params):
            call = types.SimpleNamespace(
                charge=partial(throttle_django.charge, request),
                peek=partial(throttle_django.peek, request),
                decision=partial(throttle_django.get_decision, request),
                limiter=throttle_django.get_limiter,
            )
            return HttpResponse("hello", status=run(call))

        return view

    def signed_in_only(self, view):
        return wraps(view)(lambda r: view(r) if r.visitor else HttpResponse(status=401))

    def user_of(self, request):
        return request.visitor

    def handle(self, status, word):
        def handler(request, exception):
            body, code = word(exception)
            return HttpResponse(body, status=code)

        setattr(self.urls, f"handler{status}", handler)

    def configure(self):
        ours = ["throttle_django.ThrottleMiddleware"] * self.is_set_up
        chosen = {
            "THROTTLE": self.options,
            "ROOT_URLCONF": self.urls,
            "CAUGHT": self.caught,
            "MIDDLEWARE": [
                *ours,
                "corsheaders.middleware.CorsMiddleware",
                f"{__name__}.Middleware",
            ],
        }
        self.stack.enter_context(override_settings(**{**chosen, **self.settings}))

    @cached_property
    def served(self):
        self.configure()
        handler = ASGIHandler() if self.is_asgi else WSGIHandler()
        self.throttle = types.SimpleNamespace(limiter=throttle_django.get_limiter())
        return handler


class DjangoUnderAsgi(Django):
    is_asgi = True


KINDS = [Flask, FastAPI, Django, DjangoUnderAsgi]


def set_up_django(database):
    settings.configure(
        SECRET_KEY="only for tests",
        ALLOWED_HOSTS=["testserver"],
        INSTALLED_APPS=[
            *(f"django.contrib.{name}" for name in ("auth", "contenttypes", "sessions")),
            "rest_framework",
            "throttle_django",
        ],
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database}},
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        TEMPLATES=[
            {"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}
        ],
        STATIC_URL="/static/",
        CORS_ALLOWED_ORIGINS=[ORIGIN],
        USE_TZ=True,
    )
    django.setup()
    call_command("migrate", verbosity=0)
