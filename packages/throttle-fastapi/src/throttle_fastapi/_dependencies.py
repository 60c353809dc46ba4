"""A limit's check as a FastAPI dependency, and the arguments of a limit that are dependencies."""

import logging
import weakref
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from inspect import Parameter, Signature
from typing import Any

from fastapi import params
from starlette.requests import HTTPConnection

from throttle_core import ConfigError, Decision, Request
from throttle_core.views import PlacedLimit, Rates, ViewLimit
from throttle_starlette.base import get_visit

_INJECTED = "throttle.injected"


class _Injected:
    """Stands for a `Depends` argument in a rule, and reads the value that FastAPI gave it."""

    def __init__(self, depends: params.Depends) -> None:
        self.depends = depends
        self.__name__ = f"Depends({getattr(depends.dependency, '__name__', '...')})"

    def __call__(self, request: Request) -> Any:
        return request.raw[_INJECTED][self]


class EndpointLimit(ViewLimit):
    """The arguments of one `limit(...)`. The rates, key, cost and anchor may be `Depends`."""

    def __init__(
        self, rates_or_rules: Sequence[Rates], options: Mapping[str, Any], after_dependencies: bool
    ) -> None:
        if not isinstance(after_dependencies, bool):
            raise ConfigError(
                f"after_dependencies must be True or False, not {after_dependencies!r}"
            )
        self.after_dependencies = after_dependencies
        self.injected: dict[str, _Injected] = {}
        options = {
            name: self._stand_in(value) if name in ("key", "cost", "anchor") else value
            for name, value in options.items()
        }
        super().__init__([*map(self._stand_in, rates_or_rules)], options)
        self.stands_alone = bool(self.injected) or after_dependencies

    def _stand_in(self, argument: Any) -> Any:
        if isinstance(argument, params.Depends):
            argument = self.injected[f"value_{len(self.injected)}"] = _Injected(argument)
        return argument


class Check:
    """A dependency that checks limits. FastAPI reads its parameters from `__signature__`."""

    def __init__(self, injected: Mapping[str, _Injected]) -> None:
        self.injected = injected
        self.__signature__ = Signature(
            [
                Parameter("connection", Parameter.KEYWORD_ONLY, annotation=HTTPConnection),
                *(build_parameter(name, each.depends) for name, each in self.injected.items()),
            ]
        )

    def keep_values(self, connection: HTTPConnection, values: Mapping[str, Any]) -> None:
        """Put the values of the `Depends` arguments where the rule's callbacks find them."""
        found = connection.scope.setdefault(_INJECTED, {})
        found.update((self.injected[name], value) for name, value in values.items())


class DependencyCheck(Check):
    """A limit that the app has given to `Depends`."""

    def __init__(self, view_limit: EndpointLimit) -> None:
        super().__init__(view_limit.injected)
        self.view_limit = view_limit

    async def run(self, connection: HTTPConnection, **values: Any) -> Decision:
        """Check the limit under the name that it has at the request's endpoint."""
        if values:
            self.keep_values(connection, values)
        visit = get_visit(connection)
        names = getattr(visit.site, "dependency_names", None)
        if names is None:
            raise ConfigError(
                "this FastAPI app is mounted in a Starlette app, which knows nothing of "
                "dependencies: call throttle_fastapi.Throttle(api, throttle.limiter) on it too"
            )
        limits = [names.find(self, connection.scope.get("endpoint"), visit.checked_ahead)]
        visit.checked_ahead += (limits,)
        return await visit.check_or_raise(connection, limits)


class DecoratorCheck(Check):
    """The dependency that adjacent `@limit` decorators add to their endpoint."""

    def __init__(self, limits: Sequence[PlacedLimit]) -> None:
        first = limits[0].limit  # A limit that has `Depends` arguments is never joined to another.
        super().__init__(first.injected if isinstance(first, EndpointLimit) else {})
        self.limits = limits
        self._warned: set[str] = set()

    def has_values(self, connection: HTTPConnection) -> bool:
        """Whether FastAPI has solved all of the `Depends` arguments for this request."""
        return all(each in connection.scope.get(_INJECTED, ()) for each in self.injected.values())

    def warn_once(self, problem: str) -> None:
        """Log why a call of the limited function went unchecked, the first time that it does."""
        if problem not in self._warned:
            self._warned.add(problem)
            logging.getLogger("throttle").warning("%s %s", self.limits[0].name, problem)


class EarlyCheck(DecoratorCheck):
    """Checks a decorator's limits, before the endpoint's own dependencies.

    Attributes:
        prepaid: The visits that have been checked, and have not yet called the function.
    """

    def __init__(self, limits: Sequence[PlacedLimit]) -> None:
        super().__init__(limits)
        self.prepaid = weakref.WeakSet[object]()

    async def __call__(self, connection: HTTPConnection, **values: Any) -> Decision:
        if values:
            self.keep_values(connection, values)
        visit = get_visit(connection)
        decision = await visit.check_or_raise(connection, self.limits)
        self.prepaid.add(visit)
        return decision

    def use_prepaid(self, connection: HTTPConnection) -> bool:
        """Whether this call has been checked already. One check pays for one call."""
        try:
            self.prepaid.remove(get_visit(connection))
        except KeyError:
            return False
        return True


class LateCheck(DecoratorCheck):
    """Only keeps the request for the decorator's wrapper, which does the checking.

    FastAPI runs every dependency before it reports a 422, so no dependency can come late enough.
    """

    def __init__(self, limits: Sequence[PlacedLimit]) -> None:
        super().__init__(limits)
        # The reference is weak, since a context may outlive its request.
        self._served = ContextVar[weakref.ref[HTTPConnection] | None]("served", default=None)

    async def __call__(self, connection: HTTPConnection, **values: Any) -> None:
        self.keep_values(connection, values)
        self._served.set(weakref.ref(connection))

    def find_served(self) -> HTTPConnection | None:
        """Return the request for which FastAPI has run this dependency, or None."""
        return served() if (served := self._served.get()) else None


def build_parameter(name: str, depends: object) -> Parameter:
    """Return a parameter that FastAPI fills from a dependency."""
    return Parameter(name, Parameter.KEYWORD_ONLY, default=depends)
