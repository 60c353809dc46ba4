"""What a framework package builds its `Throttle` and its exception from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, Generic, TypeVar, Unpack
from weakref import WeakSet

from .._base.checks import flag
from .._base.errors import ConfigError
from .._checking.decision import Decision
from .._http.response import DEFAULT_MESSAGES, PROBLEMS, add_advice
from .._limiter import Limiter
from .._options import LimiterOptions
from .._wrapping import LimiterHolder, read_environment
from ._limit import Rates
from ._login_rules import LoginLimits
from ._site import Site

_App = TypeVar("_App")


class Extension(LimiterHolder, ABC, Generic[_App]):
    """Keeps the options until an app is given. A framework package subclasses it as `Throttle`."""

    def __init__(
        self,
        app: _App | None = None,
        limiter: Limiter | None = None,
        *,
        per_view: Rates | None = None,
        login: LoginLimits | None = None,
        **options: Unpack[LimiterOptions],
    ) -> None:
        """Take a `Limiter` or the options for one, and set the app up if one is given.

        Args:
            app: The app. In an app factory, leave it out and call `init_app`.
            limiter: A limiter to use, instead of options.
            per_view: A limit for each route that has none of its own.
            login: Other limits for `login_attempt`, like {"pair": "3/10m", "account": None}.
            **options: Those of `Limiter`, such as `limit="300/minute"` and `store="redis://..."`.

        Raises:
            ConfigError: An option cannot be used, or the app cannot be set up.
        """
        self._options = {"limiter": limiter, "per_view": per_view, "login": login, **options}
        self._limiter = limiter
        self._limiters = WeakSet([limiter] if isinstance(limiter, Limiter) else [])
        self._is_switched_off = False
        if app is not None:
            self.init_app(app)

    def init_app(self, app: _App) -> None:
        """Set an app up. Unless a `Limiter` was given, each app gets one of its own.

        Raises:
            ConfigError: An option cannot be used, or the app has a `Throttle` already.
        """
        self._limiter = self._set_up(app, self._options).limiter
        self._limiters.add(self._limiter)
        if self._is_switched_off:
            self._limiter.enabled = False

    @property
    def enabled(self) -> bool:
        """Whether the limiter is on. Setting it switches every app's, even before `init_app`."""
        if self._limiter is None:
            return bool({**self._options, **read_environment(self._options)}.get("enabled", True))
        return self.limiter.enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        self._is_switched_off = not flag("enabled", value)
        if self._options["limiter"] is None:
            self._options["enabled"] = value
        for limiter in self._limiters:
            limiter.enabled = value

    @property
    def limiter(self) -> Limiter:  # type: ignore[override]
        """The limiter of the app that was set up last."""
        if self._limiter is None:
            raise ConfigError("this Throttle has no limiter yet: call init_app(app) first")
        return self._limiter

    @abstractmethod
    def _set_up(self, app: _App, options: Mapping[str, Any]) -> Site:
        """Make the app's site from these options, and hook it into the app."""


def status_of(refusal: Decision) -> tuple[int, str]:
    """Return a refusal's status (429, 403 or 503) and its message for the client.

    Unlike `refusal.response`, it calls no `response=` callback.
    """
    return int(PROBLEMS[refusal.reason][0]), add_advice(refusal.message or "", refusal.retry_after)


def has_own_message(refusal: Decision) -> bool:
    """Whether the message is a rule's `message=`, which should replace the framework's wording."""
    return refusal.message not in DEFAULT_MESSAGES


def has_default_page(refusal: Decision) -> bool:
    """Whether `refusal.response` is the page for browsers, which the app's template may replace."""
    return bool(refusal.response) and refusal._is_default_page
