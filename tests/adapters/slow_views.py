"""Apps whose view runs until a file appears, in each kind of WSGI set-up."""

import os
import time
from pathlib import Path

import flask
from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

import throttle_django
import throttle_flask
import throttle_wsgi
from throttle_core import Rule

ONE = Rule("1 at once", name="one", lease=3)
STORE = os.environ["STORE"]


def work():
    while not Path(os.environ["MAY_END"]).exists():
        time.sleep(0.05)
    return b"done"


def plain(environ, start_response):
    start_response("200 OK", [])
    return [work()]


wsgi_app = throttle_wsgi.ThrottleMiddleware(plain, rules=ONE, store=STORE)

throttle_flask.Throttle(flask_app := flask.Flask("shop"), store=STORE)
flask_app.get("/")(throttle_flask.limit(ONE)(work))

settings.configure(
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    MIDDLEWARE=["throttle_django.ThrottleMiddleware"],
    THROTTLE={"store": STORE},
)
urlpatterns = [path("", throttle_django.limit(ONE)(lambda request: HttpResponse(work())))]
django_app = get_wsgi_application()
