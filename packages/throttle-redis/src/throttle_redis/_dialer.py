"""Makes redis-py connections with the user's address and credentials, and our own manners.

A limiter needs a short timeout, no resends and a pool that cannot run dry, which is not how a
client is set up for other work. So the store takes only settings from a client, never its pool.
"""

import inspect
import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import redis.asyncio.connection as aio
import redis.connection as blocking

from throttle_core import ConfigError

from ._steps import Node

_TWINS: list[tuple[type, type]] = [
    (blocking.SSLConnection, aio.SSLConnection),
    (blocking.UnixDomainSocketConnection, aio.UnixDomainSocketConnection),
    (blocking.Connection, aio.Connection),
]
_STANDARD = [kind for twins in _TWINS for kind in twins]
_KEPT = {
    "db",
    "username",
    "password",
    "credential_provider",
    "client_name",
    "socket_keepalive",
    "socket_keepalive_options",
    "socket_type",
    "redis_connect_func",
}


@dataclass(frozen=True)
class Dialer:
    connection_class: type
    settings: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"<Dialer for {self.connection_class.__name__}>"  # The settings hold the password.

    def connection(self, node: Node, timeout: float | None) -> Any:
        """Not yet connected. One that is made with no `retry` never sends a command twice."""
        address = {"host": node.host, "port": node.port} if node.port else {"path": node.host}
        return self.connection_class(
            **self.settings,
            **address,
            protocol=2,
            socket_timeout=timeout,
            socket_connect_timeout=timeout,
        )

    def twin(self) -> "Dialer | None":
        """The same for asyncio if this one blocks, and the reverse; None if that cannot be."""
        for pair in _TWINS:
            if self.connection_class in pair and "redis_connect_func" not in self.settings:
                other = pair[1 - pair.index(self.connection_class)]
                known = parameters(other)
                if not any(value for name, value in self.settings.items() if name not in known):
                    return Dialer(other, {k: v for k, v in self.settings.items() if k in known})
        return None


def dialer(connection_class: type, options: Mapping[str, Any]) -> Dialer:
    """Keep what says where to connect and as whom, and what only a user's own class knows."""
    ours = {name for kind in _STANDARD for name in parameters(kind)}
    special = parameters(connection_class) - ours
    settings = {
        name: value
        for name, value in options.items()
        if value is not None and (name in _KEPT or name in special or name.startswith("ssl_"))
    }
    # redis-py would find these out only at the first request.
    if "ssl_keyfile" in settings and "ssl_certfile" not in settings:
        raise ConfigError("ssl_keyfile needs ssl_certfile, the certificate that goes with it")
    for name in ("ssl_keyfile", "ssl_certfile", "ssl_ca_certs"):
        if name in settings and not os.path.isfile(settings[name]):
            raise ConfigError(f"{name}={settings[name]!r}: there is no such file")
    return Dialer(connection_class, settings)


def parameters(connection_class: type) -> set[str]:
    return {
        name
        for base in connection_class.__mro__[:-1]
        if "__init__" in vars(base)
        for name in inspect.signature(vars(base)["__init__"]).parameters
    }


def unmanaged(connection_class: type) -> type:
    """The plain class behind one of Sentinel's."""
    return next(kind for kind in _STANDARD if issubclass(connection_class, kind))


@dataclass(frozen=True)
class Dialers:
    """One for the servers that hold the counts, and one for the Sentinels, if any."""

    servers: Dialer | None
    sentinels: Dialer | None = None

    def connection(self, node: Node, timeout: float | None) -> Any:
        chosen = self.sentinels if node.is_sentinel else self.servers
        if chosen is None:
            raise ConfigError(
                "this redis-py client's settings do not carry over between sync and async code: "
                "pass one of each, RedisStore(client, async_client)"
            )
        return chosen.connection(node, timeout)

    def twin(self) -> "Dialers":
        return Dialers(
            self.servers and self.servers.twin(), self.sentinels and self.sentinels.twin()
        )
