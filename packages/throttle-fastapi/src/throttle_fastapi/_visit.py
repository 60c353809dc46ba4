"""One request or WebSocket, as throttle sees it."""

import asyncio
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import anyio
from starlette.requests import HTTPConnection
from starlette.types import Scope

from throttle_core import ConfigError, Request
from throttle_core.views import Route, Visit, describe_request

if TYPE_CHECKING:
    from ._routes import Entry
    from ._site import FastAPISite

_VISITS = "throttle.visits"


class FastAPIVisit(Visit):
    site: "FastAPISite"

    def __init__(self, site: "FastAPISite", scope: Scope) -> None:
        super().__init__(site)
        self.root_path: str = scope.get("root_path", "")
        self.mount: Entry | None = None
        """The mounted app that the request is on its way to."""
        self.has_answered = False
        self.abandoned: asyncio.Future[None] | None = None
        """The rest of the request, if it was cancelled while its endpoint ran on a thread."""
        with suppress(RuntimeError):  # Trio
            self.loop = asyncio.get_running_loop()
        # A mounted app may have a Throttle of its own, and then a request has two visits.
        scope[_VISITS] = [*(each for each in visits_in(scope) if not each.has_answered), self]

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    async def asleep(self, seconds: float) -> None:
        await anyio.sleep(seconds)

    def describe(self, connection: HTTPConnection) -> Request:
        scope = connection.scope
        path, client = scope["path"], scope.get("client")
        if f"{path}/".startswith(f"{self.root_path}/"):
            path = path[len(self.root_path) :]
        return describe_request(
            connection,
            method=scope.get("method", "GET"),  # A WebSocket handshake has none.
            path=path,
            peer=client[0] if client else None,
            query=scope.get("query_string", b"").decode("latin-1"),
            raw=scope,
            params=Params(
                self.site, (lambda: scope) if self.has_entered else partial(self._find, scope)
            ),
        )

    def route_of(self, scope: Scope) -> Route | None:
        entry, _ = self.site.search_all(scope, self.root_path)
        return entry.route_for(scope.get("method", "GET")) if entry else None

    def _find(self, scope: Scope) -> Scope:
        return self.site.search_all(scope, self.root_path)[1]


class Params(Mapping[str, Any]):
    """As the endpoint's annotations convert them: with `id: int`, 7, 007 and +7 are one item."""

    def __init__(self, site: "FastAPISite", routed_scope: Callable[[], Scope]) -> None:
        self._site = site
        self._routed_scope = routed_scope

    @cached_property
    def _values(self) -> dict[str, Any]:
        scope = self._routed_scope()
        values = dict(scope.get("path_params", {}))
        for name, field in self._site.fields_of(scope.get("endpoint")).items():
            if name in values:
                value, errors = field.validate(values[name])
                values[name] = values[name] if errors else value
        return values

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


def visits_in(scope: Scope) -> Sequence[FastAPIVisit]:
    visits: Sequence[FastAPIVisit] = scope.get(_VISITS, ())
    return visits


def visit_of(connection: HTTPConnection) -> FastAPIVisit:
    if not isinstance(connection, HTTPConnection):
        raise ConfigError(
            f"pass the Request or WebSocket first, not a {type(connection).__name__}: add "
            "`request: Request` to the endpoint"
        )
    if not (visits := visits_in(connection.scope)):
        raise ConfigError(
            "this app uses throttle_fastapi and has not set it up, so nothing would be limited: "
            "call Throttle(app), or init_app(app)"
        )
    return visits[-1]
