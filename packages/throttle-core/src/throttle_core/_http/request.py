"""A request, as an adapter describes it and as callbacks see it."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from .._base.errors import bad_option

HTTP_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
NO_PEER = "unix"
"""The address of a request that has none."""


class Headers(Mapping[str, str]):
    """Request headers under names in any letter case, with repeated lines joined by commas.

    An adapter subclasses this to read its server's own structure, and only when asked.
    """

    __slots__ = ()

    @abstractmethod
    def find(self, name: str) -> str | None:
        """Return the value of the header with this lower-case name, or None."""

    @abstractmethod
    def __iter__(self) -> Iterator[str]:
        """Yield each header's name once, in lower case."""

    def __getitem__(self, name: str) -> str:
        value = self.find(name.lower())
        if value is None:
            raise KeyError(name)
        return value

    def get(self, name: str, default: Any = None) -> Any:
        """Return a header's value, or `default` if the request has no such header."""
        value = self.find(name.lower())
        return default if value is None else value

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.find(name.lower()) is not None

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
    # Not `isinstance`, which for an abstract class costs as much as reading the header.
    return headers if Headers in type(headers).__mro__ else _CopiedHeaders(headers)  # type: ignore[return-value]


@dataclass(slots=True)
class RequestInfo:
    """What the limiter needs to know of a request. An adapter makes one for `Limiter.decide`.

    Attributes:
        method: The HTTP method.
        path: The path, decoded once and relative to the app's mount point.
        remote_addr: The peer of the connection, or None on a unix socket.
        headers: Any mapping, with repeated lines joined by commas.
        query: The query string, without its "?".
        raw: The WSGI environ or the ASGI scope.
        other_paths: What else an app might take the path for, where frameworks differ over the
            mount point.
    """

    method: str = "GET"
    path: str = "/"
    remote_addr: str | None = None
    # These three may hold secrets, so they stay out of the repr.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    query: str = field(default="", repr=False)
    raw: Any = field(default=None, repr=False)
    other_paths: tuple[str, ...] = field(default=(), repr=False, compare=False, kw_only=True)


@dataclass(slots=True, init=False)
class Request(RequestInfo):
    """A request as callbacks get it. Its `headers` ignore letter case.

    Any attribute that it lacks, such as `user`, is looked up on the framework's own request.

    Attributes:
        ip: The client's address, behind any trusted proxies. None on a unix socket.
        address: The client as it is counted: IPv6 by its prefix, and "unix" if there is no address.
            Use this in keys.
        params: The values of the placeholders in the rule's path or the view's route, or of a
            regex's named groups. `int`, `float` and `uuid` placeholders are converted.
        native: The framework's own request. None under the plain middlewares.
    """

    ip: str | None = None
    _: KW_ONLY
    address: str = ""
    params: Mapping[str, Any] = field(default_factory=dict, repr=False)
    native: Any = field(default=None, repr=False)

    def __init__(
        self,
        method: str = "GET",
        path: str = "/",
        remote_addr: str | None = None,
        headers: Mapping[str, str] | None = None,
        query: str = "",
        raw: Any = None,
        ip: str | None = None,
        *,
        other_paths: tuple[str, ...] = (),
        address: str = "",
        params: Mapping[str, Any] | None = None,
        native: Any = None,
    ) -> None:
        """Make one by hand, to test a callback. `address` defaults to `ip`."""
        self.method, self.path, self.remote_addr = method, path, remote_addr
        self.headers = {} if headers is None else headers
        self.query, self.raw, self.other_paths = query, raw, other_paths
        self.ip, self.address, self.native = ip, address or ip or NO_PEER, native
        self.params = {} if params is None else params

    def __getattr__(self, name: str) -> Any:
        """Look the attribute up on the framework's own request."""
        if name == "native" or name.startswith("__") or self.native is None:
            raise AttributeError(f"throttle's Request has no attribute {name!r}")
        return getattr(self.native, name)


def get_other_paths(info: RequestInfo) -> tuple[str, ...]:
    return getattr(info, "other_paths", ())  # An adapter's subclass may set only 0.1's fields.


def build_request(info: RequestInfo, ip: str | None, address: str) -> Request:
    """The request that callbacks get, now that its client is known."""
    return Request(
        info.method,
        info.path,
        info.remote_addr,
        any_case(info.headers),
        info.query,
        info.raw,
        ip,
        other_paths=get_other_paths(info),
        address=address,
        params=getattr(info, "params", None),
        native=getattr(info, "native", None),
    )


def header_name(option: str, name: object) -> str:
    if not isinstance(name, str) or not HTTP_TOKEN.fullmatch(name.strip()):
        raise bad_option(option, name, 'use the name of one header, like "X-Real-IP"')
    if name.strip().startswith("HTTP_"):
        spelt = name.strip().removeprefix("HTTP_").replace("_", "-").title()
        raise bad_option(option, name, f'use the name that is sent: "{spelt}"')
    return name.strip().lower()
