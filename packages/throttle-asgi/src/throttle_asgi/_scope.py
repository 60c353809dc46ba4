"""An ASGI scope as a RequestInfo."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from throttle_core import Headers, RequestInfo

Scope = MutableMapping[str, Any]


class _ScopeHeaders(Headers):
    __slots__ = ("_scope",)

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def find(self, name: str) -> str | None:
        wanted = name.encode()
        lines = [value for key, value in self._scope.get("headers", ()) if key.lower() == wanted]
        if not lines:
            return None
        # HTTP/2 sends each cookie on a line of its own.
        return (b"; " if name == "cookie" else b",").join(lines).decode("latin-1")

    def __iter__(self) -> Iterator[str]:
        lines = self._scope.get("headers", ())
        return iter(dict.fromkeys(key.lower().decode("latin-1") for key, _ in lines))


class ScopeRequest(RequestInfo):
    """Its headers and query are read only if something asks for them."""

    __slots__ = ()

    def __init__(self, scope: Scope) -> None:
        self.raw = scope
        self.method = scope.get("method", "GET")  # A WebSocket handshake has none.
        path = scope["path"]
        # Some servers put the mount point before the path, and some do not.
        if (root := scope.get("root_path")) and f"{path}/".startswith(f"{root}/"):
            path = path[len(root) :]
        self.path = path or "/"
        client = scope.get("client")
        self.remote_addr = (client[0] or None) if client else None

    @property
    def headers(self) -> Headers:  # type: ignore[override]
        return _ScopeHeaders(self.raw)

    @property
    def query(self) -> str:  # type: ignore[override]
        return str(self.raw.get("query_string", b""), "latin-1")
