"""`limit`, which is both a decorator and a dependency, and `exempt`."""

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial, wraps
from inspect import Parameter, Signature
from typing import Any, TypeVar, Unpack

from anyio import from_thread
from fastapi import APIRouter, Depends, FastAPI, params
from starlette.endpoints import HTTPEndpoint, WebSocketEndpoint
from starlette.requests import HTTPConnection

from throttle_core import ConfigError, Decision, Request
from throttle_core.views import LimitOptions, PlacedLimit, Rates, ViewLimit, decorate, mark_exempt

from ._calls import check
from ._visit import visit_of

_Target = TypeVar("_Target", bound=Callable[..., Any])
_IN_ANNOTATIONS: dict[object, list["Limit"]] = {}


def limit(*rates_or_rules: Rates, **options: Unpack[LimitOptions]) -> "Limit":
    """A limit on an endpoint. As a dependency, its value is the `Decision`.

    `key`, `cost` and the rates may each be a `Depends(...)`.
    """
    made, caller = Limit(_EndpointLimit(rates_or_rules, options)), sys._getframe(1)
    if (caller.f_code.co_filename, caller.f_code.co_name) != ("<string>", "<module>"):
        return made
    # An annotation that is text is evaluated again and again: for every request, once there is an
    # override. Were each result a new limit, each request would have a counter of its own.
    earlier = _IN_ANNOTATIONS.setdefault((caller.f_code, caller.f_lasti), [])
    if not (same := [each for each in earlier if each.view_limit.is_written_like(made.view_limit)]):
        earlier.append(made)
    return same[0] if same else made


def exempt(target: _Target) -> _Target:
    """Free an endpoint or a mounted app from `limit=`, `rules=` and `per_view=`."""
    if isinstance(target, APIRouter):
        raise ConfigError("exempt takes no router: put it on each endpoint, or use safelist=")
    return mark_exempt(target)


class _Injected:
    """Stands for a `Depends` argument in a rule, and reads the value that FastAPI gave it."""

    def __init__(self, depends: params.Depends) -> None:
        self.depends = depends
        self.__name__ = f"Depends({getattr(depends.dependency, '__name__', '...')})"

    @property
    def written_as(self) -> object:
        return self.depends.dependency

    def __call__(self, request: Request) -> Any:
        return request.raw["throttle.injected"][self]


class _EndpointLimit(ViewLimit):
    def __init__(self, rates_or_rules: Sequence[Rates], options: Mapping[str, Any]) -> None:
        self.injected: list[_Injected] = []
        options = {
            name: self._stand_in(value) if name in ("key", "cost") else value
            for name, value in options.items()
        }
        super().__init__([*map(self._stand_in, rates_or_rules)], options)
        self.stands_alone = bool(self.injected)

    def _stand_in(self, argument: Any) -> Any:
        if isinstance(argument, params.Depends):
            self.injected.append(argument := _Injected(argument))
        return argument


class Limit:
    """FastAPI reads `__signature__`, and awaits the call because `__wrapped__` is async."""

    def __init__(self, view_limit: ViewLimit, placed: Sequence[PlacedLimit] = ()) -> None:
        self.view_limit = view_limit
        self.placed = placed
        """If this is a decorator's own dependency, the limits that it checks."""
        injected = view_limit.injected if isinstance(view_limit, _EndpointLimit) else []
        self._injected = {f"value_{number}": each for number, each in enumerate(injected)}
        self.__wrapped__ = Limit._check
        self.__signature__ = Signature(
            [
                Parameter("connection", Parameter.KEYWORD_ONLY, annotation=HTTPConnection),
                *(_depending(name, each.depends) for name, each in self._injected.items()),
            ]
        )

    def __call__(self, target: _Target = ..., /, **values: Any) -> _Target:  # type: ignore[assignment]
        return self._check(**values) if values else self._put_on(target)  # type: ignore[return-value]

    async def _check(self, connection: HTTPConnection, **values: Any) -> Decision:
        scope = connection.scope
        if values:
            found = {self._injected[name]: value for name, value in values.items()}
            scope.setdefault("throttle.injected", {}).update(found)
        site = visit_of(connection).site
        return await check(connection, self.placed or [site.place(scope.get("endpoint"), self)])

    def _put_on(self, target: Any) -> Any:
        if isinstance(target, APIRouter | FastAPI):
            raise ConfigError(
                "give a router or an app its limit as dependencies=[Depends(limit(...))]"
            )
        if not (inspect.isroutine(target) or isinstance(target, type | partial)):
            raise ConfigError(
                f"limit takes no {type(target).__name__}: for what is mounted, give Throttle "
                'rules=[Rule("60/minute", path="/prefix/*")]'
            )
        if not isinstance(target, type):
            return decorate(target, PlacedLimit.on(inspect.unwrap(target), self.view_limit), _wrap)
        if not issubclass(target, HTTPEndpoint | WebSocketEndpoint):
            raise ConfigError(f"{target.__name__} is no endpoint class: put limit on its methods")
        placed = PlacedLimit.on(target, self.view_limit)
        target.dispatch = decorate(target.dispatch, placed, _wrap)  # type: ignore[method-assign]
        return target


def _wrap(view: Callable[..., Any], limits: Sequence[PlacedLimit]) -> Any:
    """The view with one more parameter, a dependency that FastAPI runs before the view's own."""
    name = f"throttle_limit_{limits[0].serial}"
    dependency = Limit(limits[0].limit, limits)

    def left_to_us(args: Sequence[Any], kwargs: dict[str, Any]) -> HTTPConnection | None:
        """Starlette's own routes and endpoint classes run no dependencies."""
        if kwargs.pop(name, ...) is not ...:
            return None
        for each in (*args, *kwargs.values()):
            if (
                isinstance(each, dict) and "throttle.visits" in each
            ):  # A bare ASGI function's scope.
                each = HTTPConnection(each)
            if isinstance(each, HTTPEndpoint | WebSocketEndpoint) and len(args) == 1:
                each = HTTPConnection(each.scope)
            if isinstance(each, HTTPConnection) and limits[0].limit.stands_alone:
                raise ConfigError(f"{limits[0].name} is no FastAPI route, so Depends cannot work")
            if isinstance(each, HTTPConnection):
                return each
        return None

    @wraps(view)
    def limited(*args: Any, **kwargs: Any) -> Any:
        if (connection := left_to_us(args, kwargs)) is not None:
            from_thread.run(check, connection, limits)
        return view(*args, **kwargs)

    @wraps(view)
    async def limited_async(*args: Any, **kwargs: Any) -> Any:
        if (connection := left_to_us(args, kwargs)) is not None:
            await check(connection, limits)
        return await view(*args, **kwargs)

    wrapper: Any = limited_async if inspect.iscoroutinefunction(view) else limited
    wrapper.__signature__ = _with_first(
        inspect.signature(view), _depending(name, Depends(dependency))
    )
    return wrapper


def _with_first(signature: Signature, first: Parameter) -> Signature:
    """FastAPI passes all by keyword, and only keywords may follow a parameter with a default."""
    theirs = list(signature.parameters.values())
    bound = [theirs.pop(0)] if theirs and theirs[0].name in ("self", "cls") else []
    rest = [
        each.replace(kind=max(each.kind, Parameter.KEYWORD_ONLY))
        for each in theirs
        if each.kind is not Parameter.VAR_POSITIONAL
    ]
    return signature.replace(parameters=[*bound, first, *rest])


def _depending(name: str, depends: object) -> Parameter:
    return Parameter(name, Parameter.KEYWORD_ONLY, default=depends)
