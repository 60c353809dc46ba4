"""`limit`, which is both a decorator and a dependency, and `exempt`."""

from collections.abc import Callable
from typing import Any, TypeVar, Unpack

from fastapi import APIRouter, FastAPI
from starlette.routing import Host, Mount

from throttle_core import ConfigError
from throttle_core.views import LimitOptions, Rates, mark_exempt
from throttle_starlette.base import put_limit_on

from ._decorator import check_after_dependencies, check_before_dependencies
from ._dependencies import DependencyCheck, EndpointLimit

_Target = TypeVar("_Target", bound=Callable[..., Any])


class Limit(DependencyCheck):
    """What `limit` returns: a decorator for an endpoint, and a dependency for `Depends`."""

    def __init__(self, view_limit: EndpointLimit) -> None:
        super().__init__(view_limit)
        # FastAPI awaits a dependency if this attribute is async. A call goes to the class's method.
        vars(self)["__call__"] = DependencyCheck.run

    def __call__(self, target: _Target = ..., /, **values: Any) -> _Target:  # type: ignore[assignment]
        """Decorate an endpoint. FastAPI passes only keywords, and then this checks the limit."""
        if values:
            return self.run(**values)  # type: ignore[return-value]
        if isinstance(target, APIRouter | FastAPI):
            raise ConfigError(
                "give a router or an app its limit as dependencies=[Depends(limit(...))]"
            )
        is_late = self.view_limit.after_dependencies
        if isinstance(target, Mount | Host) and (is_late or self.injected):
            raise ConfigError(
                "a mount has no dependencies, so its limit takes neither Depends nor "
                "after_dependencies: use a function of the request, or limit the mounted app "
                "with dependencies=[Depends(limit(...))]"
            )
        wrap = check_after_dependencies if is_late else check_before_dependencies
        return put_limit_on(target, self.view_limit, wrap)  # type: ignore[no-any-return]


def limit(
    *rates_or_rules: Rates, after_dependencies: bool = False, **options: Unpack[LimitOptions]
) -> Limit:
    """Return a limit for an endpoint, to use as a decorator or in `Depends`.

    As a decorator it goes below the route's decorator, and is checked before the endpoint's own
    dependencies. As a dependency its value is the `Decision`.

    Args:
        *rates_or_rules: Rates like "5/minute", a function or a `Depends(...)` that gives them, or
            `Rule` objects.
        after_dependencies: For a decorator: check after the endpoint's dependencies and its
            validation. A key can then read what they put on `request.state`, and a request that
            they turn away, with a 401 or a 422, is not charged.
        **options: Any option of `Rule` but `path`, such as `key`, `methods` or `name`. `key`,
            `cost` and `anchor` may be a `Depends(...)`.

    Raises:
        ConfigError: A rate or an option cannot be used.

    Examples:
        >>> router = APIRouter(dependencies=[Depends(limit("60/minute"))])
    """
    return Limit(EndpointLimit(rates_or_rules, options, after_dependencies))


def exempt(target: _Target) -> _Target:
    """Free an endpoint, or an app that you mount, from `limit=`, `rules=` and `per_view=`.

    The blocklist still applies, and so do the endpoint's own limits and its router's.

    Raises:
        ConfigError: The target is an `APIRouter`.
    """
    if isinstance(target, APIRouter):
        raise ConfigError("exempt takes no router: put it on each endpoint, or use safelist=")
    return mark_exempt(target)
