"""One app's limiter, and what it knows of the app's routes."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast
from weakref import WeakKeyDictionary

from .._base.checks import no_unknown_options, several
from .._base.errors import ConfigError, make_warn_once
from .._base.processes import make_lock
from .._http.request import Request
from .._options import LimiterOptions
from .._plugins import ask_frameworks
from .._rules.keys import KeyWithFallback, Param, is_computed, is_ready_made
from .._rules.rule import Rule, list_callbacks
from .._rules.rule_set import Rules
from .._wrapping import build_limiter, make_limiter
from ._limit import PlacedLimit, ViewLimit, find_limit_left_out
from ._login_rules import build_login_rules
from ._route import PathTree, Route, find_nearest

_MOST_DEAD_LIMITS = 16
_MOST_SUGGESTIONS = 5


class Site:
    """One app's limiter and routes. A framework package subclasses it, and makes one for each app.

    An adapter that knows no routes uses it as it is: `Site({"limiter": limiter})`.

    Attributes:
        limiter: The app's limiter.
        per_view: The limit for each route that has none of its own, if any.
        login_rules: The rules that a `LoginAttempt` charges.
        has_login: Whether the app is known to use those, so that `rules` lists them.
        twins: For a named limit, its other mentions on the same route, such as a blueprint's.
    """

    def __init__(self, options: Mapping[str, Any], app: object = None) -> None:
        """Make the limiter from `options`: those of `Limiter`, or `limiter`; `per_view`; `login`.

        An adapter that offers a `LoginAttempt` always passes `login`, even as None.

        `app` helps the default store to tell the limiter from others in the server. A framework
        that has only one app in a process passes its own name.

        Raises:
            ConfigError: An option cannot be used.
        """
        own = "limiter", "per_view", "login"
        no_unknown_options(options, [*own, *LimiterOptions.__annotations__])
        offers_login, options = "login" in options, dict(options)
        limiter, per_view, login = (options.pop(name, None) for name in own)
        given = cast(LimiterOptions, options)
        if limiter is None:
            self.limiter = build_limiter(given, app, self.resolve_store)
        else:
            self.limiter = make_limiter(limiter, given)
        self.per_view = None if per_view is None else ViewLimit([per_view], {})
        self._planner = self.limiter.engine.planner
        self._planner.rule_set.sites.add(self)
        for rule in self.per_view.rules("per_view") if self.per_view else ():
            self._planner.charges.site_wide.add(rule.name)
            self._planner.check(rule)
        self.login_rules, self.has_login = build_login_rules(login, self.limiter), login is not None
        # A plain middleware may share a framework's limiter, and must not replace these there.
        for rule in self.login_rules if offers_login else ():
            self._planner.rule_set.learn(rule, is_own=True)
        self._lock = make_lock()
        self._routes: Sequence[Route] | None = None
        self._owners: dict[str, PlacedLimit] = {}
        self._by_period: dict[tuple[str, float], tuple[int, str]] = {}
        """For a counter's name and period, its fixed limit and the view that first gave it."""
        self.twins: dict[PlacedLimit, set[PlacedLimit]] = {}
        self._checks_every_request = True
        self._known: dict[PlacedLimit, tuple[Rule, ...]] = {}
        self._unlisted = WeakKeyDictionary[PlacedLimit, tuple[Rule, ...]]()
        """Limits that are on no route, such as one that a view builds for each request."""
        self._unlisted_ever = 0
        self._warn_once = make_warn_once()
        names = "key", "safelist", "blocklist", "on_decision", "on_threshold"
        hooks = (self.limiter.options[name] for name in names)
        self._has_callbacks = _has_app_callback([each for hook in hooks for each in several(hook)])

    def resolve_store(self, option: object) -> object:
        """Return what the `store` option stands for, if the framework has URLs of its own."""
        return option

    def list_routes(self) -> Iterable[Route]:
        """Give all the app's routes. This is first called when the app is complete."""
        return ()

    def find_route(self, request: Request) -> tuple[Route | None, Mapping[str, Any]]:
        """Return the route that would serve a made-up request, and its placeholders' values."""
        return None, {}

    def find_other_paths(self, request: Request) -> tuple[str, ...]:
        """Return what else a made-up request's path stands for, such as its translations."""
        return ()

    def routes(self, *, again: bool = False) -> Sequence[Route]:
        """Return the routes. They are listed and checked at the first call, or if asked `again`.

        Raises:
            ConfigError: A limit is set up wrongly. Every later call raises it too.
        """
        if self._routes is None or again:
            with self._lock.get():
                if self._routes is None or again:
                    self._routes = None
                    self._routes = self._check_routes(list(self.list_routes()))
        return self._routes

    def checks_every_request(self) -> bool:
        """Whether a request needs a check even if its view has no limit.

        If not, a package may skip `Visit.enter`, so that such a request costs almost nothing.
        """
        if self._routes is None:
            self.routes()
        return self._checks_every_request

    def rules(self) -> list[Rule]:
        """Return the rules of the views, of `per_view`, and of the login if it `has_login`."""
        found = [[*route.rules(), *self.per_view_rules(route)] for route in self.routes()]
        found.append(list(self.login_rules) if self.has_login else [])
        return list(dict.fromkeys(rule for rules in found for rule in rules))

    def per_view_rules(self, route: Route | None) -> Sequence[Rule]:
        """Return the `per_view` rules that count this route's requests."""
        if self.per_view is None or route is None or route.exempt:
            return ()
        return self.per_view.rules(f"per_view:{route.name}")

    def can_refuse(self, route: Route, method: str) -> bool:
        """Whether any rule could refuse this method on this route, as API docs should say."""
        of_site = () if route.exempt else self.limiter.rules
        rules = [*of_site, *self.per_view_rules(route), *route.rules()]
        return any(not rule.dry_run and route.is_matched_by(rule, method) for rule in rules)

    def address_of(self, request: Request) -> str:
        """Return the address that a request is counted by."""
        return self._planner.clients.find(request).address

    def calls_the_app(self, rules: Rules) -> bool:
        """Whether checking these rules runs a callback of the app's, which may block."""
        found = [self._planner.rule_set.find(each)[0] for each in several(rules)]
        return self._has_callbacks or any(_has_app_callback(list_callbacks(r)) for r in found)

    def learn(self, placed: PlacedLimit) -> tuple[Rule, ...]:
        """Return a limit's rules. From now on the limiter's calls find them by name.

        Raises:
            ConfigError: One of their names is taken.
        """
        if rules := self._known.get(placed) or self._unlisted.get(placed):
            return rules
        self._unlisted[placed] = rules = self._register(placed, is_listed=False)
        self._unlisted_ever += 1
        if self._unlisted_ever - len(self._unlisted) > _MOST_DEAD_LIMITS:
            self._unlisted_ever = len(self._unlisted)
            self._planner.forget_compiled()
        return rules

    def warn(self, message: str) -> None:
        """Log a warning, once for each message."""
        self._warn_once(message)

    def _register(self, placed: PlacedLimit, is_listed: bool) -> tuple[Rule, ...]:
        for rule, template in zip(placed.rules, placed.limit.templates, strict=True):
            if rule.name in self._planner.rule_set.by_name:
                raise ConfigError(
                    f"a limit on {placed.name} is named {rule.name!r}, like one of the site's "
                    "rules, and a request would be charged twice: give it another name="
                )
            owner = placed if rule is template else self._owners.setdefault(rule.name, placed)
            if not (_is_same_limit(owner, placed) or (not is_listed and _is_on_a_def(placed))):
                raise ConfigError(
                    f"two limits would both be named {rule.name!r} and share a counter: give each "
                    "a name=, the same one if they should share"
                )
            self._check_rates_agree(rule, placed, is_listed)
            self._planner.check(rule)
            self._planner.rule_set.learn(rule, is_own=template is placed.limit.from_rates)
        placed.is_served = True
        return placed.rules

    def _check_rates_agree(self, rule: Rule, placed: PlacedLimit, is_listed: bool) -> None:
        for units, period in rule.rates or ():
            first, view = self._by_period.setdefault((rule.name, period), (units, placed.name))
            # A limit that is built in each request may have the rate of that client's plan.
            if units != first and (is_listed or view != placed.name):
                raise ConfigError(
                    f"the limits named {rule.name!r} share a counter, but {view} allows {first} "
                    f"and {placed.name} allows {units}: give them one rate, or each its own name="
                )

    def _check_routes(self, routes: list[Route]) -> list[Route]:
        self._owners, self._known, self._by_period, self.twins = {}, {}, {}, {}
        for route in routes:
            for one, other in route.find_twins():
                self.twins.setdefault(one, set()).add(other)
            for placed in (*route.group_limits, *route.limits):
                if placed not in self._known:
                    self._known[placed] = self._register(placed, is_listed=True)
            for rule in self.per_view_rules(route):
                self._planner.rule_set.learn(rule, is_own=True)
        for route in routes:
            self._check_for_bare_view(route)
        _check_params(routes)
        engine = self.limiter.engine
        self._checks_every_request = any(
            [
                self.limiter.rules,
                self.per_view,
                self._planner.lists,
                engine.controls,
                # A monitor alone is not worth a check that counts nothing.
                several(self.limiter.options["on_decision"]),
            ]
        ) or any(route.group_limits for route in routes)
        if paths := [path for route in routes for path in route.paths]:
            self._warn_of_stray_paths(paths)
        return routes

    def _check_for_bare_view(self, route: Route) -> None:
        if (placed := find_limit_left_out(route.view)) is None:
            return
        message = (
            f"{placed.name} is served at {route.paths[0]} without its limit, which was added "
            "after the route: put @limit below the route's decorator, on the view function itself"
        )
        if placed.is_written_above or not placed.is_served:
            raise ConfigError(message)
        # It is served with its limit at another URL, so this one may be free on purpose.
        self.warn(f"{message}. If that URL is meant to be free, give it a function of its own.")

    def _warn_of_stray_paths(self, paths: list[str]) -> None:
        # A regex may well ask more of a placeholder than we can guess, so it is not checked.
        wanted = [
            (rule, pattern)
            for rule in self.limiter.rules
            for pattern in rule.parsed.patterns
            if isinstance(pattern.given, str)
        ]
        tree = PathTree(paths if wanted else ())
        strays = [(rule, pattern) for rule, pattern in wanted if not tree.fits(pattern)]
        for number, (rule, pattern) in enumerate(strays):
            message = (
                f"The path {pattern.text!r} of rule {rule.name!r} fits none of the app's routes."
            )
            if number < _MOST_SUGGESTIONS:  # Among thousands of routes, the search is slow.
                message += f" The nearest is {find_nearest(pattern, paths)!r}."
            self.warn(message)


def find_site(app: object) -> Site | None:
    """Return the `Site` of an app that a framework package has set up, or None for any other."""
    site: Site | None = ask_frameworks(app)
    return site


def _is_same_limit(one: PlacedLimit, other: PlacedLimit) -> bool:
    return one.subject == other.subject and one.limit.arguments == other.limit.arguments


def _is_on_a_def(placed: PlacedLimit) -> bool:
    """A function inside a view is a new object in each request, so it is known by its name."""
    return inspect.isroutine(placed.subject) and not placed.name.endswith("<lambda>")


def _has_app_callback(options: Iterable[object]) -> bool:
    return any(is_computed(each) and not is_ready_made(each) for each in options)


def _check_params(routes: list[Route]) -> None:
    """A view's `param` must be in one of its paths. In the others it then yields nothing."""
    offered: dict[KeyWithFallback, list[str]] = {}
    for route in routes:
        for rule in route.rules():
            if isinstance(rule.key, KeyWithFallback):
                offered.setdefault(rule.key, []).extend(route.placeholders())
    for key, placeholders in offered.items():
        if isinstance(key.key, Param):
            if key.key.name not in placeholders:
                raise key.key.missing_from(placeholders)
            key.key = Param(key.key.name, is_optional=True)
