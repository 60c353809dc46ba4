"""A Django site with every common way to sign in. Run it as a module to make its database."""

# Most of Django can be imported only once it is set up.
# ruff: noqa: E402

import os
import sys

import django
from django.conf import settings

CONTRIB = "admin", "auth", "contenttypes", "sessions", "messages"
settings.configure(
    SECRET_KEY="only for tests, and long enough to sign a token with",
    ALLOWED_HOSTS=["127.0.0.1"],
    ROOT_URLCONF=__name__,
    INSTALLED_APPS=[
        *(f"django.contrib.{name}" for name in CONTRIB),
        *("allauth", "allauth.account", "allauth.headless"),
        *("rest_framework", "rest_framework.authtoken", "throttle_django"),
    ],
    MIDDLEWARE=[
        "django.contrib.sessions.middleware.SessionMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        "django.contrib.auth.middleware.AuthenticationMiddleware",
        "django.contrib.messages.middleware.MessageMiddleware",
        "allauth.account.middleware.AccountMiddleware",
        "throttle_django.ThrottleMiddleware",
    ],
    AUTHENTICATION_BACKENDS=[
        "throttle_django.LoginGuard",
        "django.contrib.auth.backends.ModelBackend",
        "allauth.account.auth_backends.AuthenticationBackend",
    ],
    THROTTLE={"log_refusals": True},
    ACCOUNT_LOGIN_METHODS={"username", "email"},
    ACCOUNT_EMAIL_VERIFICATION="none",
    # allauth also allows 30 logins a minute in each worker, and takes every test for one client.
    ACCOUNT_RATE_LIMITS={"login_failed": None, "login": None},
    DATABASES={
        "default": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": os.environ["SITE_DB"],
            "OPTIONS": {"timeout": 60, "transaction_mode": "IMMEDIATE"},
        }
    },
    PASSWORD_HASHERS=[f"{__name__}.Hasher"],
    TEMPLATES=[
        {
            "BACKEND": "django.template.backends.django.DjangoTemplates",
            "APP_DIRS": True,
            "OPTIONS": {
                "context_processors": [
                    "django.template.context_processors.request",
                    "django.contrib.auth.context_processors.auth",
                    "django.contrib.messages.context_processors.messages",
                ]
            },
        }
    ],
    STATIC_URL="/static/",
    LOGGING={
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"all": {"class": "logging.StreamHandler"}},
        "root": {"handlers": ["all"], "level": "DEBUG"},
    },
)
django.setup()

from allauth.account.models import EmailAddress
from django.contrib import admin, auth
from django.contrib.auth.hashers import PBKDF2PasswordHasher
from django.contrib.auth.views import LoginView
from django.core.handlers.asgi import ASGIHandler
from django.core.handlers.wsgi import WSGIHandler
from django.core.management import call_command
from django.http import JsonResponse
from django.urls import include, path
from rest_framework.authentication import BasicAuthentication
from rest_framework.authtoken.views import obtain_auth_token
from rest_framework.decorators import api_view, authentication_classes
from rest_framework_simplejwt.views import TokenObtainPairView


class Hasher(PBKDF2PasswordHasher):
    iterations = 20_000  # Slow enough for parallel attempts to overlap.


def me(request):
    backend = request.session.get(auth.BACKEND_SESSION_KEY)
    return JsonResponse({"user": request.user.get_username(), "backend": backend})


@api_view()
@authentication_classes([BasicAuthentication])
def basic(request):
    return JsonResponse({"user": request.user.get_username()})


async def awaited(request):
    credentials = {name: request.POST[name] for name in ("username", "password")}
    if user := await auth.aauthenticate(request, **credentials):
        await auth.alogin(request, user)
    return JsonResponse({}, status=200 if user else 401)


urlpatterns = [
    path("me", me),
    path("admin/", admin.site.urls),
    path("login", LoginView.as_view(template_name="admin/login.html")),
    path("accounts/", include("allauth.urls")),
    path("_allauth/", include("allauth.headless.urls")),
    path("token", obtain_auth_token),
    path("jwt", TokenObtainPairView.as_view()),
    path("basic", basic),
    path("awaited", awaited),
]
wsgi, asgi = WSGIHandler(), ASGIHandler()

if __name__ == "__main__":
    call_command("migrate", verbosity=0)
    call_command("check", "--tag", "throttle", fail_level="WARNING")
    user = auth.get_user_model().objects.create_superuser("ann", "ann@example.com", sys.argv[1])
    EmailAddress.objects.create(user=user, email=user.email, verified=True, primary=True)
