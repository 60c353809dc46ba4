"""A blueprint's limits. They are kept on it, since one that is registered takes no more hooks.

An app factory may limit one module-level blueprint again for each app that it makes. So a limit
from before the first registration applies in every app, and a later one only in the next app.
"""

from collections.abc import Callable, Iterator
from weakref import WeakKeyDictionary

from flask import Blueprint, Flask, request_started
from flask.blueprints import BlueprintSetupState

from throttle_core import ConfigError
from throttle_core.views import PlacedLimit, Site, ViewLimit

from ._internals import is_registered

_ATTRIBUTE = "_throttle_limits"


class _BlueprintLimits:
    def __init__(self, blueprint: Blueprint, get_site: Callable[[Flask], Site]) -> None:
        self._blueprint, self._get_site = blueprint, get_site
        self._apps = int(is_registered(blueprint))
        """How many apps have registered the blueprint."""
        self._common: list[ViewLimit] = []
        self._for_next_app: list[ViewLimit] = []
        self._by_app = WeakKeyDictionary[object, list[ViewLimit]]()
        self._informed = WeakKeyDictionary[Flask, bool]()
        blueprint.deferred_functions.append(self._record_registration)
        request_started.connect(self._inform_site)  # Held weakly, so it goes with the blueprint.

    def add(self, limit: ViewLimit) -> None:
        (self._for_next_app if self._apps else self._common).append(limit)
        self._informed.clear()

    def find_for(self, app: Flask) -> list[ViewLimit]:
        if self._for_next_app and self._apps > 1:
            raise ConfigError(
                f"several apps have the blueprint {self._blueprint.name!r}, and it was given a "
                "limit after the last of them: call limit(...) before register_blueprint"
            )
        self._common += self._for_next_app  # No other app came, so they were for this one.
        self._for_next_app = []
        own = self._by_app.get(app, [])
        kept = [each for each in self._common if not any(new.replaces(each) for new in own)]
        if any(each.unnamed for each in kept) and any(each.unnamed for each in own):
            self._get_site(app).warn(
                f"The blueprint {self._blueprint.name!r} has a new limit for this app, and keeps "
                "those that it had in its first app. To replace a limit, give both one name=."
            )
        return kept + own

    def _record_registration(self, state: BlueprintSetupState) -> None:
        self._apps += state.app not in self._by_app  # It may come again, under a second name.
        self._by_app.setdefault(state.app, []).extend(self._for_next_app)
        self._for_next_app = []

    def _inform_site(self, app: Flask, **_: object) -> None:
        """This raises if the app has no `Throttle`, and sees to a limit that came late."""
        if app not in self._informed:
            if self._blueprint in app.blueprints.values():
                self._get_site(app).routes(again=True)
            self._informed[app] = True


def add_limit(blueprint: Blueprint, limit: ViewLimit, get_site: Callable[[Flask], Site]) -> None:
    if _ATTRIBUTE not in vars(blueprint):
        vars(blueprint)[_ATTRIBUTE] = _BlueprintLimits(blueprint, get_site)
    vars(blueprint)[_ATTRIBUTE].add(limit)


def place_limits(app: Flask, blueprint: Blueprint, name: str) -> Iterator[PlacedLimit]:
    """The limits that a blueprint has in this app, named for one of its routes."""
    first = 1
    for limit in vars(blueprint)[_ATTRIBUTE].find_for(app) if _ATTRIBUTE in vars(blueprint) else ():
        yield PlacedLimit(limit, name, blueprint, first)
        first += limit.unnamed
