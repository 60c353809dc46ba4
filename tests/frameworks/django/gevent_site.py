"""A site that gunicorn imports before gevent patches the standard library."""

import os
import time

from django.conf import settings
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

from throttle_django import limit

REDIS = "django.core.cache.backends.redis.RedisCache"
settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    MIDDLEWARE=["throttle_django.ThrottleMiddleware"],
    CACHES={"default": {"BACKEND": REDIS, "LOCATION": os.environ["CACHE"]}},
    THROTTLE={"limit": "1000/hour", "store": os.environ["STORE"], "namespace": os.environ["NAME"]},
)
steps = []


@limit("1 at once")
def hold(request):
    steps.append("held")
    while "go" not in steps:
        time.sleep(0.01)
    return HttpResponse()


def step(request, name):
    steps.append(name)
    return HttpResponse(" ".join(steps))


urlpatterns = [
    path("hold", hold),
    path("step/<name>", step),
    path("count", limit("10/hour")(lambda request: HttpResponse())),
]
application = get_wsgi_application()
