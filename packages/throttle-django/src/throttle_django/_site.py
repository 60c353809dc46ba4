"""The site's limiter and routes. As with Django's caches, there is one for the current settings."""

from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from django.core.signals import setting_changed
from django.dispatch import receiver
from django.urls import Resolver404, ResolverMatch, get_resolver, resolve

from throttle_core import RequestInfo, Rule
from throttle_core.views import Route, Site, is_exempt, limits_on

from ._settings import read_options
from ._urls import Chain, chain_of, chains_in, name_of, paths_of
from ._views import class_of, handlers_of, is_of_drf, limits_in_class


class DjangoSite(Site):
    def __init__(self) -> None:
        options = read_options()
        super().__init__(options)
        self.has_a_store = "store" in options or options.get("limiter") is not None
        per_view = self.per_view.rules("per_view") if self.per_view else ()
        self.entering_calls_the_app = self.calls_the_app([*self.limiter.rules, *per_view])
        self._by_chain: dict[Chain, dict[str, Route]] = {}

    def route_for(self, match: ResolverMatch, method: str) -> Route | None:
        self.routes()
        chain = chain_of(match)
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
        self._by_chain = {
            chain: _describe(chain) for chain in chains_in(get_resolver().url_patterns)
        }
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


def _describe(chain: Chain) -> dict[str, Route]:
    """A route for each method that has a function of its own, and under "" for the rest."""
    if not chain:
        return {}
    view = chain[-1].callback
    cls = class_of(view)
    if cls is not None:
        limits_in_class(cls)
    paths = paths_of(chain)
    # A `param` may also be one of the extra arguments that `path()` passes.
    extras = [key for each in chain for key in getattr(each, "default_args", None) or ()]
    return {
        method: Route(
            name_of(paths[0]),
            paths,
            methods=[method] if method else (),
            limits=[*dict.fromkeys([*limits_on(view), *limits_on(handler)])],
            exempt=is_exempt(view, cls, handler),
            view=view if cls else None,
            other_params=extras,
            other_limits="DRF's throttles" if getattr(cls, "throttle_classes", None) else "",
        )
        for method, handler in {"": None, **handlers_of(view)}.items()
    }
