"""The app's configuration, which Django finds by this file's name, and its system checks."""

from collections.abc import Iterator

from django.apps import AppConfig
from django.conf import settings
from django.core.checks import CheckMessage, Error, Warning, register

from throttle_core import ConfigError, LimiterOptions
from throttle_core.serving import read_signature

from ._refusal import find_handler
from ._site import GUARD, MIDDLEWARE, DjangoSite, find_guard, get_site, has_middleware


class ThrottleConfig(AppConfig):
    """What "throttle_django" in INSTALLED_APPS stands for."""

    name = "throttle_django"
    verbose_name = "Throttle"

    def ready(self) -> None:
        """Register the system checks."""
        register(_check_set_up, "throttle")


def _check_set_up(**_: object) -> list[CheckMessage]:
    messages: list[CheckMessage] = [*_check_settings(), *_check_guard()]
    try:
        site = get_site()
        if getattr(settings, "ROOT_URLCONF", None):
            site.rules()
            messages += [*_check_handler(), *_check_drf(site)]
    except ConfigError as error:
        messages.append(Error(str(error), id="throttle.E002"))
    return messages


def _check_settings() -> Iterator[CheckMessage]:
    if not has_middleware():
        yield Error(
            "The throttle middleware is missing, so the site's limits are off.",
            hint=f"Add {MIDDLEWARE!r} to MIDDLEWARE.",
            id="throttle.E001",
        )
    for option in (*LimiterOptions.__annotations__, "limiter", "per_view", "login"):
        if hasattr(settings, name := f"THROTTLE_{option.upper()}"):
            yield Warning(
                f"The setting {name} is not read.",
                hint=f'Write THROTTLE = {{"{option}": ...}}.',
                id="throttle.W001",
            )


def _check_guard() -> Iterator[CheckMessage]:
    if (place := find_guard()) is None:
        return
    if place > 0:
        yield Error(
            "LoginGuard is not the first authentication backend, so a guessed password is accepted "
            "before any limit is checked.",
            hint=f"Put {GUARD!r} first in AUTHENTICATION_BACKENDS.",
            id="throttle.E004",
        )
    elif len(settings.AUTHENTICATION_BACKENDS) == 1:
        yield Error(
            "LoginGuard is the only authentication backend, and it checks no password.",
            hint="List 'django.contrib.auth.backends.ModelBackend' after it.",
            id="throttle.E005",
        )


def _check_handler() -> Iterator[CheckMessage]:
    try:
        if handler := find_handler(429):
            read_signature(handler).bind("request", "exception")
    except Exception as error:  # Whatever importing it raised.
        yield Error(
            f"handler429 cannot be used: {error}",
            hint="Name a function that takes (request, exception).",
            id="throttle.E003",
        )


def _check_drf(site: DjangoSite) -> Iterator[CheckMessage]:
    for kind in dict.fromkeys(kind for kind, _ in site.list_throttles()):
        name = f"{kind.__module__}.{kind.__qualname__}"
        result = "so it counts in Django's cache as under DRF: not atomically, and with no headers."
        if reason := kind.explain_use_of_cache():
            yield Warning(
                f"The throttle {name} {reason}, {result}",
                hint="To count in THROTTLE's store, drop that, base the class on ours alone, and "
                "call super().allow_request().",
                id="throttle.W004",
            )
        elif kind.needs_shared_cache():
            yield Warning(
                f"The throttle {name} has a shared cache, and THROTTLE names no store, {result}",
                hint='Set THROTTLE["store"] to "django-cache://default" for Redis, or to '
                '"django-db://default" for PostgreSQL or SQLite.',
                id="throttle.W002",
            )
