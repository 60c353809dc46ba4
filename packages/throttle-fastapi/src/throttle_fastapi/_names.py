"""The counters' names for limits that are dependencies, which are not told their endpoint.

FastAPI evaluates a string annotation again for each route, and for each request once the app has
any override. Python 3.14 does the same to a lazy annotation that has an undefined name. Each result
is a new limit, so a limit in an annotation is known by where it stands.
"""

import inspect
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any
from weakref import WeakKeyDictionary

from throttle_core.views import PlacedLimit, ViewLimit, limits_on

from ._dependencies import DependencyCheck
from ._internals import Dependant, analyse_again, walk_dependants, with_call


class DependencyNames:
    """Names each limit after the endpoint that it serves, numbered after its decorators."""

    def __init__(self, app: object) -> None:
        self._app = app
        # Endpoints are known by their id, since a callable object need not be hashable.
        self._listed: dict[int, dict[DependencyCheck, PlacedLimit]] = {}
        self._unlisted: dict[int, WeakKeyDictionary[DependencyCheck, PlacedLimit]] = {}
        self._owners: dict[tuple[DependencyCheck, str], int] = {}
        self._parameters: dict[tuple[object, str], tuple[object, Callable[..., Any] | None]] = {}
        """For a callable and one of its parameters: the callable, and the first dependency."""
        self._remade: set[DependencyCheck] = set()
        """The listed limits that a request does not meet while the app has overrides."""

    def unify_annotations(self, root: Dependant, endpoint: object) -> None:
        """Have a route use the limits that the first evaluation of each annotation made."""
        self._reuse_first(root, endpoint)
        for each in root.dependencies:
            if checks := _find_checks(each):
                self._remade |= checks - _find_checks(analyse_again(each))

    def add(self, check: DependencyCheck, endpoint: object, route: str) -> PlacedLimit:
        """Name a limit that has been found on a route."""
        listed = self._listed.setdefault(id(endpoint), {})
        if check not in listed:
            listed[check] = placed = self._place(check.view_limit, endpoint, listed.values())
            if self._owners.setdefault((check, placed.name), id(endpoint)) != id(endpoint):
                placed.name += f"@{route}"  # A router's limit, on endpoints that one factory made.
        return listed[check]

    def find(
        self, check: DependencyCheck, endpoint: object, earlier: Iterable[Sequence[PlacedLimit]]
    ) -> PlacedLimit:
        """Return a limit as this endpoint counts it, given those that the request has met.

        One that is on no route takes the first number that is free in this request. So a limit
        that has been made again gets the counter that it had before.
        """
        listed = self._listed.get(id(endpoint), {})
        if check in listed:
            return listed[check]
        unlisted = self._unlisted.setdefault(id(endpoint), WeakKeyDictionary())
        if check not in unlisted:
            others = [placed for each, placed in listed.items() if each not in self._remade]
            others += [placed for limits in earlier for placed in limits]
            unlisted[check] = placed = self._place(check.view_limit, endpoint, others)
            placed.name = next((listed[c].name for c in listed if c in self._remade), placed.name)
        return unlisted[check]

    def _place(
        self, limit: ViewLimit, endpoint: object, others: Iterable[PlacedLimit]
    ) -> PlacedLimit:
        taken = {
            number
            for each in (*limits_on(endpoint), *others)
            for number in range(each.first, each.first + each.limit.unnamed)
        }
        first = next(n for n in count(1) if taken.isdisjoint(range(n, n + limit.unnamed)))
        return PlacedLimit.on(endpoint or self._app, limit, first)

    def _reuse_first(self, dependant: Dependant, owner: object) -> None:
        identity = owner if inspect.ismethod(owner) else id(owner)
        for position, each in enumerate(dependant.dependencies):
            if not _find_checks(each):
                continue
            if each.name:
                _, first = self._parameters.setdefault((identity, each.name), (owner, each.call))
                if first != each.call:
                    each = dependant.dependencies[position] = with_call(each, first)
            self._reuse_first(each, each.call)


def _find_checks(dependant: Dependant) -> set[DependencyCheck]:
    calls: list[object] = [each.call for each in walk_dependants(dependant)]
    return {call for call in calls if isinstance(call, DependencyCheck)}
