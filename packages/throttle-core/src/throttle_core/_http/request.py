"""A request, as an adapter describes it and as callbacks see it."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any


class Headers(Mapping[str, str]):
    """Request headers under names in any letter case, with repeated lines joined by commas.

    An adapter subclasses this to read its server's own structure, and only when asked.
    """

    __slots__ = ()

    @abstractmethod
    def find(self, name: str) -> str | None:
        """The value under this lower-case name, or None."""

    @abstractmethod
    def __iter__(self) -> Iterator[str]:
        """Each name once, in lower case."""

    def __getitem__(self, name: str) -> str:
        value = self.find(name.lower())
        if value is None:
            raise KeyError(name)
        return value

    def __len__(self) -> int:
        return sum(1 for _ in self)


class _CopiedHeaders(Headers):
    __slots__ = ("_values",)

    def __init__(self, given: Mapping[str, str]) -> None:
        self._values: dict[str, str] = {}
        for name, value in given.items():
            earlier = self._values.get(name.lower())
            self._values[name.lower()] = value if earlier is None else f"{earlier},{value}"

    def find(self, name: str) -> str | None:
        return self._values.get(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)


def any_case(headers: Mapping[str, str]) -> Headers:
    return headers if isinstance(headers, Headers) else _CopiedHeaders(headers)


@dataclass(slots=True)
class RequestInfo:
    """What the limiter needs to know of a request.

    `path` is decoded once and relative to the mount point. `remote_addr` is the peer of the
    connection, None on a unix socket. `raw` is the WSGI environ or the ASGI scope.
    """

    method: str = "GET"
    path: str = "/"
    remote_addr: str | None = None
    # These three may hold secrets, so they stay out of the repr.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    query: str = field(default="", repr=False)
    raw: Any = field(default=None, repr=False)


@dataclass(slots=True)
class Request(RequestInfo):
    """What callbacks get: `headers` ignore letter case, and `ip` is the client's address."""

    ip: str | None = None


def for_callbacks(info: RequestInfo, ip: str | None) -> Request:
    headers = any_case(info.headers)
    return Request(info.method, info.path, info.remote_addr, headers, info.query, info.raw, ip)
