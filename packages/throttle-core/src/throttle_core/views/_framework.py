"""What a framework package builds its `Throttle`, its requests and its exception from."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Generic, TypeVar, Unpack
from weakref import WeakSet

from .._base.checks import flag
from .._base.errors import ConfigError
from .._checking.decision import Decision, Refusal
from .._http.request import Headers, Request
from .._http.response import NEVER_FITS, PROBLEMS
from .._limiter import Limiter
from .._options import LimiterOptions
from .._wrapping import LimiterHolder
from ._limit import Rates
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
        **options: Unpack[LimiterOptions],
    ) -> None:
        """Take a `Limiter` or the options for one, and set the app up if one is given.

        Args:
            app: The app. In an app factory, leave it out and call `init_app`.
            limiter: A limiter to use, instead of options.
            per_view: A limit for each route that has none of its own.
            **options: Those of `Limiter`, such as `limit="300/minute"` and `store="redis://..."`.

        Raises:
            ConfigError: An option cannot be used, or the app cannot be set up.
        """
        self._options = {"limiter": limiter, "per_view": per_view, **options}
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
            return not self._is_switched_off and bool(self._options.get("enabled", True))
        return self.limiter.enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        self._is_switched_off = not flag("enabled", value)
        self._options.pop("enabled", None)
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


_DEFAULT_MESSAGES = {NEVER_FITS, *(message for _, message in PROBLEMS.values())}


def status_of(refusal: Decision) -> tuple[int, str]:
    """Return a refusal's status (429, 403 or 503) and its message for the client.

    Unlike `refusal.response`, it calls no `response=` callback.
    """
    return int(PROBLEMS[refusal.reason][0]), refusal.message or ""


def has_own_message(refusal: Decision) -> bool:
    """Whether the message is a rule's `message=`, which should replace the framework's wording."""
    return refusal.message not in _DEFAULT_MESSAGES


def has_default_page(refusal: Decision) -> bool:
    """Whether `refusal.response` is the page for browsers, which the app's template may replace."""
    return isinstance(refusal, Refusal) and bool(refusal.response) and refusal.is_default_page


class _NativeHeaders(Headers):
    __slots__ = ("_native",)

    def __init__(self, native: Any) -> None:
        self._native = native

    def find(self, name: str) -> str | None:
        headers = self._native.headers
        if not hasattr(headers, "getlist"):
            return headers.get(name)  # type: ignore[no-any-return]
        lines = headers.getlist(name)
        # HTTP/2 sends each cookie on a line of its own.
        return ("; " if name == "cookie" else ",").join(lines) if lines else None

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys(map(str.lower, self._native.headers.keys())))


def describe_request(
    native: Any,
    *,
    method: str,
    path: str,
    peer: str | None,
    query: str,
    raw: Any,
    params: Mapping[str, Any],
    other_paths: tuple[str, ...] = (),
) -> Request:
    """Return the `Request` that a visit's checks take.

    Args:
        native: The framework's request. Its `headers` must ignore letter case, and are read only
            if something asks for one.
        method: The HTTP method.
        path: The path, decoded once and relative to the app's mount point.
        peer: The address of the connection's peer, if any.
        query: The query string.
        raw: The WSGI environ or the ASGI scope.
        params: The values of the route's placeholders.
        other_paths: What else the path stands for, such as its translations.
    """
    peer = None if peer in ("", "localhost") else peer  # How WSGI servers name a unix socket.
    headers = _NativeHeaders(native)
    return Request(
        method,
        path or "/",
        peer,
        headers,
        query,
        raw,
        other_paths=other_paths,
        params=params,
        native=native,
    )
