"""The site's limiter and routes. As with Django's caches, there is one for the current settings."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from inspect import iscoroutinefunction
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpRequest
from django.urls import ResolverMatch, get_resolver
from django.utils.module_loading import import_string

from throttle_core import ConfigError, RequestInfo, Rule
from throttle_core.views import Route, Site

from ._internals import Chain, get_chain
from ._ninja import ValidatedParams, check_decorators, choose_operation
from ._routes import (
    Endpoint,
    FileRoute,
    find_class,
    find_match_in_language,
    is_drf_class,
    list_chains,
)
from ._stores import hide_password, resolve_store
from ._thresholds import put_off_if_unsafe

MIDDLEWARE = "throttle_django.ThrottleMiddleware"
GUARD = "throttle_django.LoginGuard"

_DOTTED_PATH = re.compile(r"[^\W\d]\w*(\.[^\W\d]\w*)+")
_ALWAYS_TEXT = {"namespace", "forwarded_header", "timezone", "trusted_proxies"}
_OWN_PROXY_OPTIONS = {"trusted_proxies", "forwarded_header", "limiter"}


class LimiterThrottle:
    """The base of our DRF throttles, by which the site knows them without importing DRF."""


class DjangoSite(Site):
    """The THROTTLE setting and the URLconf.

    Attributes:
        given: The names of the options that the project has set.
        entering_calls_the_app: Whether the site's own check runs a callback of the app's.
        finishing_calls_the_app: Whether a function of the app's makes the headers.
    """

    def __init__(self) -> None:
        options = _read_options()
        given = [name for name, value in options.items() if value is not None]
        sources = dict.fromkeys(given, "the THROTTLE setting")
        proxies = getattr(settings, "REST_FRAMEWORK", {}).get("NUM_PROXIES")
        if isinstance(proxies, int) and not options.keys() & _OWN_PROXY_OPTIONS:
            options["trusted_proxies"], sources["trusted_proxies"] = proxies, "NUM_PROXIES"
        if callable(told := options.get("on_threshold")) and not iscoroutinefunction(told):
            options["on_threshold"] = put_off_if_unsafe(told)
        super().__init__({"login": None, **options}, "django")
        self.limiter.sources.update(sources)
        self.given = {*sources} if "limiter" in sources else {*self.limiter.sources}
        per_view = self.per_view.rules("per_view") if self.per_view else ()
        self.entering_calls_the_app = self.calls_the_app([*self.limiter.rules, *per_view])
        headers = self.limiter.options["headers"]
        styles = headers if isinstance(headers, Iterable) else [headers]
        self.finishing_calls_the_app = any(map(callable, styles))
        self._endpoints: dict[Chain, Endpoint] = {}

    def resolve_store(self, option: object) -> object:
        return resolve_store(option)

    def per_view_rules(self, route: Route | None) -> Sequence[Rule]:
        return () if isinstance(route, FileRoute) else super().per_view_rules(route)

    def find_endpoint(self, match: ResolverMatch) -> Endpoint | None:
        """Return the endpoint that Django resolved a request to, in constant time."""
        self.routes()
        chain = get_chain(match)
        if chain and chain not in self._endpoints:  # It is from a request's own `urlconf`.
            self._endpoints[chain] = Endpoint(chain)
        return self._endpoints.get(chain)

    def find_route(self, request: RequestInfo) -> tuple[Route | None, Mapping[str, Any]]:
        match = find_match_in_language(request.path)
        if match is None or (endpoint := self.find_endpoint(match)) is None:
            return None, {}
        params: Mapping[str, Any] = match.kwargs
        if (operation := choose_operation(endpoint.operations, request.method)) is not None:
            params = ValidatedParams(operation, HttpRequest(), params)
        return endpoint.get_route(request.method), params

    def find_other_paths(self, request: RequestInfo) -> tuple[str, ...]:
        match = find_match_in_language(request.path)
        if match is None or (endpoint := self.find_endpoint(match)) is None:
            return ()
        return endpoint.spellings.find_aliases(request.path, match)

    def list_routes(self) -> list[Route]:
        patterns = get_resolver().url_patterns if getattr(settings, "ROOT_URLCONF", None) else []
        self._endpoints = {chain: Endpoint(chain) for chain in list_chains(patterns)}
        routes = [route for each in self._endpoints.values() for route in each.routes.values()]
        check_decorators(
            [operation for each in self._endpoints.values() for operation in each.operations],
            [placed for route in routes for placed in route.limits],
        )
        return routes

    def list_throttles(self) -> Iterator[tuple[Any, Any]]:
        """Yield each of our DRF throttle classes that a view uses, with that view's function."""
        self.routes()
        for view in [each.view for each in self._endpoints.values()]:
            if is_drf_class(cls := find_class(view)):
                classes = view.initkwargs.get("throttle_classes", cls.throttle_classes)
                for each in classes if isinstance(classes, list | tuple) else ():
                    if isinstance(each, type) and issubclass(each, LimiterThrottle):
                        yield each, view

    def rules(self) -> list[Rule]:
        self.has_login |= find_guard() is not None
        found = [rule for kind, view in self.list_throttles() for rule in kind.list_rules(view)]
        return [*super().rules(), *dict.fromkeys(found)]


@cache
def get_site() -> DjangoSite:
    return DjangoSite()


@receiver(setting_changed)
def _forget_site(setting: str, **_: object) -> None:
    if setting in ("THROTTLE", "ROOT_URLCONF", "REST_FRAMEWORK") and get_site.cache_info().currsize:
        get_site().limiter.close()
        get_site.cache_clear()


def _read_options() -> dict[str, Any]:
    """THROTTLE's keys take any letter case, and a callback or other object may be a dotted path."""
    given = getattr(settings, "THROTTLE", {})
    if not isinstance(given, Mapping):
        raise ConfigError('the THROTTLE setting is a dict, like {"limit": "300/minute"}')
    hide_password(given)
    options = {str(name).strip().lower(): value for name, value in given.items()}
    if len(options) < len(given):
        raise ConfigError("the THROTTLE setting has one key twice, in different cases: drop one")
    return {
        name: value if name in _ALWAYS_TEXT else _imported(name, value)
        for name, value in options.items()
    }


def has_middleware() -> bool:
    """Ours, or a subclass of it."""
    ours = import_string(MIDDLEWARE)
    return any(ours in getattr(import_string(path), "__mro__", ()) for path in settings.MIDDLEWARE)


def find_guard() -> int | None:
    """Return the place of `LoginGuard`, or of a subclass, in AUTHENTICATION_BACKENDS."""
    if not apps.is_installed("django.contrib.auth"):  # Then the default backend cannot be imported.
        return None
    ours, kinds = import_string(GUARD), map(import_string, settings.AUTHENTICATION_BACKENDS)
    return next((n for n, kind in enumerate(kinds) if ours in getattr(kind, "__mro__", ())), None)


def _imported(name: str, value: object) -> object:
    if isinstance(value, list | tuple):
        return [_imported(name, each) for each in value]
    if not isinstance(value, str) or not _DOTTED_PATH.fullmatch(value.strip()):
        return value
    try:
        return import_string(value.strip())
    except ImportError as error:
        raise ConfigError(f"THROTTLE[{name!r}] names {value!r}, which failed: {error}") from error
