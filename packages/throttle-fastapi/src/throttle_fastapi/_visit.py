"""One request or WebSocket, as throttle sees it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from starlette.requests import HTTPConnection
from starlette.types import Scope

from throttle_core import ConfigError, Request
from throttle_core.views import Visit, describe_request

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
        # A mounted app may have a Throttle of its own, and then a request has two visits.
        scope[_VISITS] = [*(each for each in visits_in(scope) if not each.has_answered), self]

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
            params=Params(scope.get("path_params", {}), self.site.fields_of(scope.get("endpoint"))),
        )


class Params(Mapping[str, Any]):
    """As the endpoint's annotations convert them: with `id: int`, 7, 007 and +7 are one item."""

    def __init__(self, texts: Mapping[str, Any], fields: Mapping[str, Any]) -> None:
        self._texts = texts
        self._fields = fields

    def __getitem__(self, name: str) -> Any:
        text = self._texts[name]
        value, errors = self._fields[name].validate(text) if name in self._fields else (text, None)
        return text if errors else value

    def __iter__(self) -> Iterator[str]:
        return iter(self._texts)

    def __len__(self) -> int:
        return len(self._texts)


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
