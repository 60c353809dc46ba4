"""An ASGI scope as a RequestInfo."""

from collections.abc import Iterator, MutableMapping
from typing import Any

from throttle_core import Headers, RequestInfo

Scope = MutableMapping[str, Any]


class _ScopeHeaders(Headers):
    __slots__ = ("_index", "_lines")

    def __init__(self, scope: Scope) -> None:
        self._lines = scope.get("headers", ())
        self._index: dict[bytes, list[bytes]] | None = None

    def find(self, name: str) -> str | None:
        wanted = name.encode("latin-1", "replace")
        if self._index is None:
            lines = [value for key, value in self._lines if key.lower() == wanted]
        else:
            lines = self._index.get(wanted, [])
        # HTTP/2 sends each cookie on a line of its own.
        return (
            (b"; " if name == "cookie" else b",").join(lines).decode("latin-1") if lines else None
        )

    def __iter__(self) -> Iterator[str]:
        # Whoever lists the names will look each one up, and a client can send thousands.
        self._index = {}
        for key, value in self._lines:
            self._index.setdefault(key.lower(), []).append(value)
        return (key.decode("latin-1") for key in self._index)


class ScopeRequest(RequestInfo):
    """Its headers and query are read only if something asks for them."""

    __slots__ = ()

    def __init__(self, scope: Scope, apps_root: str | None) -> None:
        self.raw = scope
        self.method = scope.get("method", "GET")  # A WebSocket handshake has none.
        path, self.other_paths = scope["path"], ()
        # Some servers put the mount point before the path, and some do not.
        if root := scope.get("root_path") if apps_root is None else apps_root:
            if f"{path}/".startswith(f"{root}/"):
                path = path[len(root) :]
            elif root in path:
                # Quart and Django cut it off in mid-segment too, and Litestar wherever it stands.
                self.other_paths = (path.partition(root)[2],)
        self.path = path or "/"
        client = scope.get("client")
        self.remote_addr = (client[0] or None) if client else None

    def detach(self) -> None:
        """Go on with a copy of the scope, which holds the decision that holds this request.

        That cycle would keep the request in memory until the garbage collector ran.
        """
        self.raw = {**self.raw, "throttle.decision": None}

    @property
    def headers(self) -> Headers:  # type: ignore[override]
        return _ScopeHeaders(self.raw)

    @property
    def query(self) -> str:  # type: ignore[override]
        return str(self.raw.get("query_string", b""), "latin-1")
