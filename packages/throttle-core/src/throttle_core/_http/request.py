"""A request, as an adapter describes it and as callbacks see it."""

import re
from abc import abstractmethod
from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from .._base.errors import ConfigError, bad_option

HTTP_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
DECISION_KEY = "throttle.decision"
"""Where the environ or the scope holds the request's decision."""
_WITHOUT_PREFIX = ("CONTENT_TYPE", "CONTENT_LENGTH")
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


class _EnvironHeaders(Headers):
    __slots__ = ("_environ",)

    def __init__(self, environ: Mapping[str, Any]) -> None:
        self._environ = environ

    def find(self, name: str) -> str | None:
        key = name.upper().replace("-", "_")
        if key in _WITHOUT_PREFIX:
            return self._environ.get(key) or None  # Servers set these to "" when none was sent.
        return self._environ.get("HTTP_" + key)

    def __iter__(self) -> Iterator[str]:
        names = (key.removeprefix("HTTP_").replace("_", "-").lower() for key in self._environ)
        return (name for name in dict.fromkeys(names) if self.find(name) is not None)


class _ScopeHeaders(Headers):
    __slots__ = ("_index", "_lines")

    def __init__(self, lines: Iterable[tuple[bytes, bytes]]) -> None:
        self._lines = lines
        self._index: dict[bytes, list[bytes]] | None = None

    def find(self, name: str) -> str | None:
        wanted = name.encode("latin-1", "replace")
        if self._index is None:
            lines = [value for key, value in self._lines if key.lower() == wanted]
        else:
            lines = self._index.get(wanted, [])
        separator = b"; " if name == "cookie" else b","  # HTTP/2 sends a line for each cookie.
        return separator.join(lines).decode("latin-1") if lines else None

    def __iter__(self) -> Iterator[str]:
        # Whoever lists the names will look each one up, and a client can send thousands.
        self._index = {}
        for key, value in self._lines:
            self._index.setdefault(key.lower(), []).append(value)
        return (key.decode("latin-1") for key in self._index)


def any_case(headers: Mapping[str, str]) -> Headers:
    # Not `isinstance`, which for an abstract class costs as much as reading the header.
    return headers if Headers in type(headers).__mro__ else _CopiedHeaders(headers)  # type: ignore[return-value]


@dataclass(slots=True)
class Request:
    """A request, as an adapter describes it and as callbacks get it. `RequestInfo` is this class.

    An adapter gives the first six attributes. For callbacks, the limiter fills in the client and
    makes `headers` ignore letter case. Any attribute that the request lacks, such as `user`, is
    looked up on the framework's own request.

    Attributes:
        method: The HTTP method.
        path: The path, decoded once and relative to the app's mount point.
        remote_addr: The peer of the connection, or None on a unix socket.
        headers: Any mapping, with repeated lines joined by commas.
        query: The query string, without its "?".
        raw: The WSGI environ, the ASGI scope, or whatever else the adapter was given.
        ip: The client's address, behind any trusted proxies. None on a unix socket.
        address: The client as it is counted: IPv6 by its prefix, and "unix" if there is no address.
            Use this in keys.
        params: The values of the placeholders in the rule's path or the view's route, or of a
            regex's named groups. `int`, `float` and `uuid` placeholders are converted.
        native: The framework's own request. None under the plain middlewares.
        other_paths: What else an app might take the path for, where frameworks differ over the
            mount point, or a path has translations.
    """

    method: str = "GET"
    path: str = "/"
    remote_addr: str | None = None
    # These may hold secrets, so they stay out of the repr.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    query: str = field(default="", repr=False)
    raw: Any = field(default=None, repr=False)
    ip: str | None = None
    address: str = ""
    params: Mapping[str, Any] = field(default_factory=dict, repr=False)
    native: Any = field(default=None, repr=False)
    other_paths: tuple[str, ...] = field(default=(), repr=False, compare=False)

    def __post_init__(self) -> None:
        self.address = self.address or self.ip or NO_PEER

    def __getattr__(self, name: str) -> Any:
        """Look the attribute up on the framework's own request."""
        if name == "native" or name.startswith("__") or self.native is None:
            raise AttributeError(f"throttle's Request has no attribute {name!r}")
        return getattr(self.native, name)


RequestInfo = Request


def describe_request(
    native: Any,
    method: str,
    path: str,
    peer: str | None,
    query: str,
    raw: Any,
    params: Mapping[str, Any],
    other_paths: tuple[str, ...] = (),
) -> Request:
    """Return the `Request` that a visit's checks take. It reads a header only when asked for one.

    Args:
        native: The framework's request, if there is one.
        method: The HTTP method.
        path: The path, decoded once and relative to the app's mount point.
        peer: The address of the connection's peer, if any.
        query: The query string.
        raw: The WSGI environ or the ASGI scope, which has the headers.
        params: The values of the route's placeholders.
        other_paths: What else the path stands for, such as its translations.

    Raises:
        ConfigError: `raw` is neither of those.
    """
    peer = None if peer in ("", "localhost") else peer  # How WSGI servers name a unix socket.
    headers: Headers
    if "REQUEST_METHOD" in raw:
        headers = _EnvironHeaders(raw)
    elif raw.get("type") in ("http", "websocket"):
        headers = _ScopeHeaders(raw.get("headers", ()))
    else:
        raise ConfigError("raw is no WSGI environ or ASGI scope: build a RequestInfo yourself")
    return Request(
        method, path or "/", peer, headers, query, raw, None, "", params, native, other_paths
    )


def with_client(request: Request, ip: str | None, address: str) -> Request:
    """The copy that callbacks get. The caller's own may be shared with other limiters."""
    r, headers = request, any_case(request.headers)
    return Request(
        r.method,
        r.path,
        r.remote_addr,
        headers,
        r.query,
        r.raw,
        ip,
        address,
        r.params,
        r.native,
        r.other_paths,
    )


def has_same_sender(one: Request, other: Request) -> bool:
    """An ASGI framework describes a request anew for each check, from the same header lines."""
    ours, theirs = one.headers, other.headers
    if type(ours) is not _ScopeHeaders or type(theirs) is not _ScopeHeaders:
        return False
    return ours._lines is theirs._lines and one.remote_addr == other.remote_addr


def detach(request: Request) -> None:
    """Once a request has ended, cut what leads from it back to its own decision.

    That cycle would keep the request's body in memory until the garbage collector ran.
    """
    headers, raw = request.headers, request.raw
    if request.native is not None:
        request.raw = request.native = None
        request.params = request.params if isinstance(request.params, dict | ChainMap) else {}
    elif isinstance(raw, dict):
        request.raw = _copy_without_decision(raw)
    if type(headers) is _EnvironHeaders:
        headers._environ = request.raw or _copy_without_decision(headers._environ)


def _copy_without_decision(raw: Any) -> dict[str, Any]:
    copy: dict[str, Any] = raw.copy()  # Once a key has been deleted, `dict(raw)` is far slower.
    copy[DECISION_KEY] = None
    return copy


def header_name(option: str, name: object) -> str:
    if not isinstance(name, str) or not HTTP_TOKEN.fullmatch(name.strip()):
        raise bad_option(option, name, 'use the name of one header, like "X-Real-IP"')
    if name.strip().startswith("HTTP_"):
        spelt = name.strip().removeprefix("HTTP_").replace("_", "-").title()
        raise bad_option(option, name, f'use the name that is sent: "{spelt}"')
    return name.strip().lower()
