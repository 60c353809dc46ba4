"""The site's limiter and routes. As with Django's caches, there is one for the current settings."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from typing import Any

from django.core.signals import setting_changed
from django.dispatch import receiver
from django.urls import Resolver404, ResolverMatch, URLPattern, URLResolver, get_resolver, resolve
from django.urls.resolvers import RegexPattern
from django.utils import translation
from django.utils.regex_helper import normalize

from throttle_core import RequestInfo, Rule
from throttle_core.views import Route, Site, is_exempt, limits_on

from ._settings import read_options
from ._views import class_of, handlers_of, is_of_drf, limits_in_class

_Chain = tuple[URLResolver | URLPattern, ...]
"""A pattern, after the includes that lead to it."""


class DjangoSite(Site):
    def __init__(self) -> None:
        options = read_options()
        super().__init__(options)
        self.has_a_store = "store" in options or options.get("limiter") is not None
        per_view = self.per_view.rules("per_view") if self.per_view else ()
        self.entering_calls_the_app = self.calls_the_app([*self.limiter.rules, *per_view])
        self._by_chain: dict[_Chain, dict[str, Route]] = {}

    def route_for(self, match: ResolverMatch, method: str) -> Route | None:
        self.routes()
        chain = tuple(match.tried[-1]) if match.tried else ()
        if chain not in self._by_chain:  # It is from a request's own `urlconf`.
            self._by_chain[chain] = _describe(chain)
        return self._by_chain[chain].get(method) or self._by_chain[chain].get("")

    def find_route(
        self, request: RequestInfo, urlconf: str | None = None
    ) -> tuple[Route | None, Mapping[str, Any]]:
        try:
            match = resolve(request.path, urlconf)
        except Resolver404:
            return None, {}
        return self.route_for(match, request.method), match.kwargs

    def list_routes(self) -> Iterator[Route]:
        self._by_chain = {chain: _describe(chain) for chain in _chains(get_resolver().url_patterns)}
        return (route for by_method in self._by_chain.values() for route in by_method.values())

    def drf_views(self) -> list[Any]:
        """What `as_view` made of them."""
        self.routes()
        views = (chain[-1].callback for chain in self._by_chain if chain)
        return [view for view in views if is_of_drf(class_of(view))]

    def rules(self) -> list[Rule]:
        if not (views := self.drf_views()):
            return super().rules()
        from ._throttles import rules_of  # DRF is optional, and this site has it.

        return [*super().rules(), *rules_of(views)]


@cache
def current_site() -> DjangoSite:
    return DjangoSite()


@receiver(setting_changed)
def _forget_the_site(setting: str, **_: object) -> None:
    if setting in ("THROTTLE", "ROOT_URLCONF") and current_site.cache_info().currsize:
        current_site().limiter.close()
        current_site.cache_clear()


def _chains(patterns: Sequence[URLResolver | URLPattern], above: _Chain = ()) -> Iterator[_Chain]:
    for each in patterns:
        if isinstance(each, URLResolver):
            yield from _chains(each.url_patterns, (*above, each))
        else:
            yield (*above, each)


def _describe(chain: _Chain) -> dict[str, Route]:
    """A route for each method that has a function of its own, and under "" for the rest."""
    if not chain:
        return {}
    view = chain[-1].callback
    cls = class_of(view)
    if cls is not None:
        limits_in_class(cls)
    with translation.override(None):  # Or the name would depend on the first visitor's language.
        name = "/" + "".join(str(each.pattern) for each in chain)
        path = "/" + "".join(map(_as_path, chain))
    # A `param` may also be one of the extra arguments that `path()` passes.
    extras = [key for each in chain for key in getattr(each, "default_args", None) or ()]
    return {
        method: Route(
            name,
            [path],
            methods=[method] if method else (),
            limits=[*dict.fromkeys([*limits_on(view), *limits_on(handler)])],
            exempt=is_exempt(view, cls, handler),
            view=view if cls else None,
            other_params=extras,
        )
        for method, handler in {"": None, **handlers_of(view)}.items()
    }


def _as_path(entry: URLResolver | URLPattern) -> str:
    text = str(entry.pattern)
    if not isinstance(entry.pattern, RegexPattern):
        return text
    placeholder = r"<path:\1>" if re.search(r"(?<!\\)\.[*+]", text) else r"<\1>"
    return re.sub(r"%\((\w+)\)s", placeholder, normalize(text)[-1][0])
