import os

from django.core.asgi import get_asgi_application

from throttle_asgi import ThrottleMiddleware

from .limits import limiter

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "examples.django_site.settings")
application = ThrottleMiddleware(get_asgi_application(), limiter)
