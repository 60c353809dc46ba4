"""Who may use a console that is served inside an app."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from throttle_core import Action, ConfigError, Limiter, Request, Response, Rule

from ._http import respond


@dataclass(frozen=True)
class Settings:
    """The keywords of `mount` and `django_urls`."""

    authorize: Callable[[Any], object]
    read_only: bool
    rules: Sequence[Rule]

    def __post_init__(self) -> None:
        if not callable(self.authorize):
            raise ConfigError(
                "authorize= must be a function that takes the request, and returns the operator's "
                "name or None"
            )
        if not isinstance(self.read_only, bool):
            raise ConfigError(f"read_only={self.read_only!r}: use True or False")
        if not isinstance(self.rules, Sequence) or not all(type(r) is Rule for r in self.rules):
            raise ConfigError("rules= must be a list of Rule objects")


def read_operator(answer: object) -> str:
    """Return the name that `authorize` gave, or "" for a stranger.

    Anything else that is true, such as a redirect to a login page, must not let anybody in.
    """
    if answer and not isinstance(answer, str):
        raise ConfigError(
            f"authorize= returned a {type(answer).__name__}: return the operator's name as text, "
            "which the console records with each action, or None to refuse"
        )
    return " ".join(str(answer or "").split())[: Action.LONGEST_BY]


def charge_stranger(limiter: Limiter, request: Request) -> Response | None:
    """Charge the site's limits, from which only operators are free. Return any refusal."""
    decision = limiter.decide(request, limiter.clock())
    limiter.finish(decision, 403)
    limiter.release(decision)
    return decision.response


def turn_away(limiter: Limiter, request: Request) -> Response:
    return charge_stranger(limiter, request) or respond(403, "You may not use this console.")
