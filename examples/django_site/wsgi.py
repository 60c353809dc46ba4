import os

from django.core.wsgi import get_wsgi_application

from throttle_wsgi import ThrottleMiddleware

from .limits import limiter

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "examples.django_site.settings")
application = ThrottleMiddleware(get_wsgi_application(), limiter)
