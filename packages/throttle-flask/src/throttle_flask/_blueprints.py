"""A blueprint's limits. They are kept on it, since one that is registered takes no more hooks."""

from collections.abc import Callable, Iterator

from flask import Blueprint, Flask, request_started

from throttle_core.views import PlacedLimit, ViewLimit

_ATTRIBUTE = "_throttle_limits"


class _Limits:
    def __init__(self, blueprint: Blueprint, need_set_up: Callable[[Flask], object]) -> None:
        self._blueprint, self._need_set_up = blueprint, need_set_up
        self._registrations = 0
        self.entries: list[tuple[ViewLimit, object, int]] = []
        blueprint.deferred_functions.append(self._note_registration)
        request_started.connect(self._check_app)  # Held weakly, so it goes with the blueprint.

    def add(self, limit: ViewLimit, line: object) -> None:
        """A factory runs one line again for each app, and then the new limit replaces the old."""
        self.entries = [
            (earlier, its_line, registrations)
            for earlier, its_line, registrations in self.entries
            if its_line != line or registrations == self._registrations
        ]
        self.entries.append((limit, line, self._registrations))

    def _note_registration(self, state: object) -> None:
        self._registrations += 1

    def _check_app(self, app: Flask, **_: object) -> None:
        if self._blueprint in app.blueprints.values():
            self._need_set_up(app)


def add_limit(
    blueprint: Blueprint, limit: ViewLimit, line: object, need_set_up: Callable[[Flask], object]
) -> None:
    if _ATTRIBUTE not in vars(blueprint):
        vars(blueprint)[_ATTRIBUTE] = _Limits(blueprint, need_set_up)
    vars(blueprint)[_ATTRIBUTE].add(limit, line)


def limits_of(blueprint: object, name: str) -> Iterator[PlacedLimit]:
    first = 1
    for limit, _, _ in getattr(vars(blueprint).get(_ATTRIBUTE), "entries", ()):
        yield PlacedLimit(limit, name, blueprint, first)
        first += limit.unnamed
