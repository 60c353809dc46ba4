"""A /login view and a /u/<id> view in eight frameworks, each behind the plain middleware.

One process serves them all, and picks by the X-App header. A view that is reached answers 200.
"""

import bottle
import django
import falcon
import flask
import litestar
import quart
import sanic
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path
from litestar.params import FromPath
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from throttle_core import Limiter, Rule, wrap

settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
django.setup()
urlpatterns = [path(url, lambda request, **_: HttpResponse()) for url in ("login", "u/<int:id>")]
in_flask, in_quart = flask.Flask("app"), quart.Quart("app")
in_bottle, in_falcon = bottle.Bottle(), falcon.App()
in_sanic = sanic.Sanic("app", configure_logging=False)


class Resource:
    def on_get(self, request, response, **_):
        pass


async def in_sanic_view(request, **_):
    return sanic.text("")


@litestar.get(["/login", "/u/{id:int}"])
async def in_litestar(id: FromPath[int] = 0) -> str:
    return ""


for number, url in enumerate(["/login", "/u/<int:id>"]):
    for app in in_flask, in_quart:
        app.add_url_rule(url, str(number), lambda **_: "")
    in_bottle.get(url.replace("int:id", "id:int"))(lambda **_: "")
    in_sanic.add_route(in_sanic_view, url.replace("int:id", "id:int"), name=f"view{number}")
    in_falcon.add_route(url.replace("<int:id>", "{id:int}"), Resource())

limiter = Limiter(rules=Rule("1000000/hour", path=["GET /login", "GET /u/{id:int}"]))
WSGI = {
    "flask": in_flask,
    "django": get_wsgi_application(),
    "falcon": in_falcon,
    "bottle": in_bottle,
}
ASGI = {
    "django": get_asgi_application(),
    "starlette": Starlette(routes=[Route(url, Response()) for url in ("/login", "/u/{id:int}")]),
    "quart": in_quart,
    "litestar": litestar.Litestar([in_litestar], logging_config=None),
    "sanic": in_sanic,
}
for apps in WSGI, ASGI:
    apps.update({name: wrap(app, limiter) for name, app in apps.items()})


def wsgi(environ, start_response):
    return WSGI[environ["HTTP_X_APP"]](environ, start_response)


async def asgi(scope, receive, send):
    # Only Sanic cannot do without its lifespan.
    await ASGI[dict(scope.get("headers", {})).get(b"x-app", b"sanic").decode()](
        scope, receive, send
    )
