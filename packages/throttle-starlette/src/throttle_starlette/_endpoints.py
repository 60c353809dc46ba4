"""Putting a limit on a function, a method, an endpoint class or a mount."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial, wraps
from typing import Any

from starlette.endpoints import HTTPEndpoint, WebSocketEndpoint
from starlette.requests import HTTPConnection
from starlette.routing import Host, Mount
from starlette.types import Receive, Scope, Send

from throttle_core import ConfigError
from throttle_core.views import PlacedLimit, ViewLimit, decorate

from ._mounts import add_mount_limit, get_mount_limits
from ._visit import VISITS, get_visit

Endpoint = Callable[..., Any]
_ENDPOINT_CLASSES = (HTTPEndpoint, WebSocketEndpoint)


def put_limit_on(
    target: Any, limit: ViewLimit, wrap: Callable[[Endpoint, Sequence[PlacedLimit]], Endpoint]
) -> Any:
    """Return a function behind `wrap(function, limits)`, or a class with its `dispatch` so wrapped.

    A mount is only marked, and the site checks its limit.

    Raises:
        ConfigError: The target is no endpoint.
    """
    if isinstance(target, Mount | Host):
        if not get_mount_limits(target):
            _require_listing(target)
        add_mount_limit(target, limit)
        return target
    if isinstance(target, type):
        if not issubclass(target, _ENDPOINT_CLASSES):
            raise ConfigError(f"{target.__name__} is no endpoint class: put limit on its methods")
        placed = PlacedLimit.on(target, limit)
        target.dispatch = decorate(target.dispatch, placed, wrap)  # type: ignore[method-assign]
        return target
    if not (inspect.isroutine(target) or isinstance(target, partial)):
        raise ConfigError(
            f"limit takes no {type(target).__name__}: put it on the endpoint itself; for what "
            'is mounted, write limit("60/minute")(Mount(...)), or give Throttle '
            'rules=[Rule("60/minute", path="/prefix/*")]'
        )
    return decorate(target, PlacedLimit.on(inspect.unwrap(target), limit), wrap)


def wrap_endpoint(
    view: Endpoint,
    limits: Sequence[PlacedLimit],
    find_unchecked: Callable[[Sequence[Any], dict[str, Any]], HTTPConnection | None],
) -> Endpoint:
    """Return a function that checks limits and then calls the view, sync or async as the view is.

    Args:
        view: The function to wrap.
        limits: The limits to check, all or none.
        find_unchecked: Given a call's arguments, it returns the request to check, or None if there
            is nothing to check. It may remove keywords that the view must not get.
    """

    @wraps(view)
    def limited(*args: Any, **kwargs: Any) -> Any:
        if (connection := find_unchecked(args, kwargs)) is not None:
            get_visit(connection).check_or_raise_blocking(connection, limits)
        return view(*args, **kwargs)

    @wraps(view)
    async def limited_async(*args: Any, **kwargs: Any) -> Any:
        if (connection := find_unchecked(args, kwargs)) is not None:
            await get_visit(connection).check_or_raise(connection, limits)
        return await view(*args, **kwargs)

    return limited_async if inspect.iscoroutinefunction(view) else limited


def find_connection(args: Sequence[Any], keyword_values: Iterable[Any]) -> HTTPConnection | None:
    """Return the request or WebSocket that an endpoint's arguments hold, or None."""
    for each in (*args, *keyword_values):
        if isinstance(each, HTTPConnection):
            return each
        if isinstance(each, dict) and VISITS in each:  # The scope of a bare ASGI function.
            return HTTPConnection(each)
        if isinstance(each, _ENDPOINT_CLASSES) and len(args) == 1:  # The `self` of `dispatch`.
            return HTTPConnection(each.scope)
    return None


def _require_listing(mount: Any) -> None:
    """A mount's limits are only marks, which limit nothing unless a site has read them."""
    handle = mount.handle

    async def handle_if_listed(scope: Scope, receive: Receive, send: Send) -> None:
        get_visit(HTTPConnection(scope))  # This raises if the app has no `Throttle`.
        limits = get_mount_limits(mount)
        if not any(visit.site.mount_limits.get(id(mount)) is limits for visit in scope[VISITS]):
            raise ConfigError(
                f"Throttle has not seen the limit on {mount!r}, so nothing would check it: put it "
                "on before the first request; if the mount's app is hidden inside a function, "
                "call Throttle(inner_app, throttle.limiter) on that app too"
            )
        await handle(scope, receive, send)

    mount.handle = handle_if_listed
