"""One small app with the console, in each framework, for a real server. Each is a factory."""

import throttle_console
from throttle_core import Rule, header

OPTIONS = {
    "limit": "3/hour",
    "rules": [
        Rule("1/hour", path="/login", ban="2h", name="guesses"),
        Rule("2/hour", path="/api", key=header("X-Key"), name="api"),
        Rule("1/hour", path="/api", key=header("X-Id"), name="customer", show_key=True),
    ],
    "monitor": "top",
    "controls": True,
}
PATHS = "", "login", "api"
urlpatterns = []


def in_flask():
    import flask
    import flask_wtf

    import throttle_flask

    app = flask.Flask(__name__)
    app.secret_key = "only for tests"
    flask_wtf.CSRFProtect(app)
    throttle_flask.Throttle(app, **OPTIONS)
    for path in PATHS:
        app.add_url_rule(f"/{path}", f"page_{path}", lambda: "")
    throttle_console.mount(app, "/throttle", authorize=lambda request: request.cookies.get("staff"))
    return app


def in_fastapi():
    import fastapi

    import throttle_fastapi

    async def authorize(request):
        return request.cookies.get("staff")

    app = fastapi.FastAPI()
    throttle_fastapi.Throttle(app, **OPTIONS)
    app.get("/{anything:path}")(lambda: "")
    throttle_console.mount(app, "/throttle", authorize=authorize)
    return app


def in_django():
    from django.conf import settings
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import path

    settings.configure(
        SECRET_KEY="only for tests",
        ALLOWED_HOSTS=["127.0.0.1", "shop.test"],
        ROOT_URLCONF=__name__,
        MIDDLEWARE=[
            "throttle_django.ThrottleMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
        ],
        THROTTLE=OPTIONS,
    )
    console = throttle_console.django_urls(authorize=lambda request: request.COOKIES.get("staff"))
    urlpatterns.append(path("throttle/", console))
    urlpatterns.extend(path(each, lambda request: HttpResponse()) for each in PATHS)
    return get_wsgi_application()
