"""Makes redis-py connections with the user's address and credentials, and the store's timeouts.

A limiter needs a short timeout, no resends and a pool that cannot run dry, which is not how a
client is set up for other work. So the store takes only settings from a client, never its pool.
"""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import redis.asyncio.connection as aio
import redis.connection as blocking
from redis import exceptions
from redis.credentials import CredentialProvider, UsernamePasswordCredentialProvider

from throttle_core import ConfigError

from ._settings import STANDARD, SYNC_AND_ASYNC, kept_settings, parameters
from ._steps import Node

_MIN_CONNECT_TIMEOUT = 2.0
# With no name to announce, redis-py sends no CLIENT SETINFO, at which twemproxy hangs up.
_NO_CLIENT_INFO = (
    {"driver_info": None}
    if "driver_info" in parameters(blocking.Connection)
    else {"lib_name": None, "lib_version": None}
)


@dataclass(frozen=True)
class Dialer:
    connection_class: type
    settings: Mapping[str, Any]
    error: Exception | None = None
    """Raised instead of connecting, if the settings do not fit this connection class."""

    def __repr__(self) -> str:
        return f"<Dialer for {self.connection_class.__name__}>"  # The settings hold the password.

    def connection(self, node: Node, timeout: float) -> Any:
        """Make a redis-py connection, not yet connected. It has no `retry`, so never resends."""
        if self.error:
            raise type(self.error)(*self.error.args)
        to_connect = max(_MIN_CONNECT_TIMEOUT, timeout)
        is_async = issubclass(self.connection_class, aio.AbstractConnection)
        return self.connection_class(
            **self.settings,
            **({"host": node.host, "port": node.port} if node.port else {"path": node.host}),
            **_NO_CLIENT_INFO,
            protocol=2,
            socket_timeout=None if is_async else to_connect,
            socket_connect_timeout=to_connect,
        )

    def counterpart(self) -> "Dialer":
        """Return the async version of a sync dialer, or the sync version of an async one."""
        pair = next((each for each in SYNC_AND_ASYNC if self.connection_class in each), None)
        fix = "pass one of each, RedisStore(client, async_client)"
        if pair is None or self.settings.get("redis_connect_func"):
            said = f"this client has custom code that cannot serve both sync and async calls: {fix}"
            return Dialer(self.connection_class, {}, ConfigError(said))
        other = pair[1 - pair.index(self.connection_class)]
        known = parameters(other)
        if lost := [name for name, value in self.settings.items() if value and name not in known]:
            said = f"this redis-py has {', '.join(lost)} in sync code only: drop that, or {fix}"
            return Dialer(other, {}, exceptions.RedisError(said))
        return Dialer(other, {name: each for name, each in self.settings.items() if name in known})


def dialer(connection_class: type, options: Mapping[str, Any]) -> Dialer:
    made = Dialer(connection_class, kept_settings(connection_class, options))
    if connection_class in STANDARD:
        try:  # redis-py would notice only at the first request, and that would pass as an outage.
            made.connection(Node("host", 1 if "port" in parameters(connection_class) else None), 1)
        except Exception as error:
            raise ConfigError(f"the Redis URL or client has a bad option: {error}") from None
    return made


@dataclass(frozen=True)
class Dialers:
    """One for the servers that hold the counts, and one for the Sentinels, if any."""

    servers: Dialer
    sentinels: Dialer | None = None

    def of(self, node: Node) -> Dialer:
        return self.sentinels if node.is_sentinel and self.sentinels else self.servers

    def counterpart(self) -> "Dialers":
        return Dialers(self.servers.counterpart(), self.sentinels and self.sentinels.counterpart())


async def fetch_credentials(connection: Any) -> None:
    """Ask an async connection's provider. redis-py would call a blocking one on the event loop."""
    if provider := connection.credential_provider:
        name = "get_credentials_async"
        if getattr(type(provider), name, None) in (None, getattr(CredentialProvider, name, None)):
            *user, password = await asyncio.to_thread(provider.get_credentials)
        else:
            *user, password = await provider.get_credentials_async()
        username = user[0] if user else None
        connection.credential_provider = UsernamePasswordCredentialProvider(username, password)
