"""A framework's request as throttle's."""

from collections.abc import Iterator, Mapping
from typing import Any

from .._http.request import Headers, Request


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
    """`native.headers` must ignore letter case. They are read only if something asks for one."""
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
