"""Makes redis-py connections with the user's address and credentials, and the store's timeouts.

A limiter needs a short timeout, no resends and a pool that cannot run dry, which is not how a
client is set up for other work. So the store takes only settings from a client, never its pool.
"""

import asyncio
import inspect
import os
import select
import ssl
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any

import redis.asyncio.connection as aio
import redis.connection as blocking
from redis import exceptions
from redis.credentials import CredentialProvider, UsernamePasswordCredentialProvider

from throttle_core import ConfigError

from ._steps import Node

_SYNC_AND_ASYNC: list[tuple[type, type]] = [
    (blocking.SSLConnection, aio.SSLConnection),
    (blocking.UnixDomainSocketConnection, aio.UnixDomainSocketConnection),
    (blocking.Connection, aio.Connection),
]
STANDARD = [kind for pair in _SYNC_AND_ASYNC for kind in pair]

# With every `ssl_*`. The others set timeouts, retries, the protocol or how replies are read.
_KEPT = {
    "db",
    "username",
    "password",
    "credential_provider",
    "encoding",  # Of the password.
    "encoding_errors",
    "client_name",
    "socket_keepalive",
    "socket_keepalive_options",
    "socket_type",
    "redis_connect_func",
}
_POOL_OPTIONS = {
    "cache",
    "cache_config",
    "connection_class",
    "connection_pool",
    "response_callbacks",
}
_OCSP_NEEDS = {
    "ssl_validate_ocsp": ("cryptography", "requests"),
    "ssl_validate_ocsp_stapled": ("cryptography", "requests", "OpenSSL"),
}
_MIN_CONNECT_TIMEOUT = 2.0


@cache
def parameters(connection_class: type) -> frozenset[str]:
    return frozenset(
        name
        for base in connection_class.__mro__[:-1]
        if "__init__" in vars(base)
        for name in inspect.signature(vars(base)["__init__"]).parameters
    )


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
        pair = next((each for each in _SYNC_AND_ASYNC if self.connection_class in each), None)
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


def poller(descriptor: int) -> Callable[[float], object]:
    """Return a function that waits up to some milliseconds, and is true if there is input.

    A connection that the server has closed counts as having input.
    """
    if not hasattr(select, "poll"):  # Windows, whose select() has no ceiling on descriptors.
        return lambda wait: select.select([descriptor], [], [], wait / 1000)[0]
    polling = select.poll()
    polling.register(descriptor, select.POLLIN)
    return polling.poll


def kept_settings(connection_class: type, options: Mapping[str, Any]) -> dict[str, Any]:
    """Pick the options that say how to connect and as whom, and those of a user's own class."""
    if connection_class.__module__.startswith("fakeredis"):
        raise ConfigError('fakeredis cannot run the store\'s script: in tests, use "memory://"')
    redis_pys = {name for kind in STANDARD for name in parameters(kind)} | _POOL_OPTIONS
    is_the_users = connection_class not in STANDARD
    settings = {
        name: value
        for name, value in options.items()
        if name in _KEPT or name.startswith("ssl_") or (is_the_users and name not in redis_pys)
    }
    if isinstance(mode := settings.get("ssl_cert_reqs"), ssl.VerifyMode):
        settings["ssl_cert_reqs"] = mode.name.removeprefix("CERT_").lower()  # For async redis-py 5.
    if settings.get("ssl_cert_reqs", "required") in (None, "none", 0):
        settings["ssl_check_hostname"] = False  # As redis-py has it from 6.1 on.
    _check_tls(settings)
    return settings


def _check_tls(settings: Mapping[str, Any]) -> None:
    if settings.get("ssl_keyfile") and not settings.get("ssl_certfile"):
        raise ConfigError("ssl_keyfile needs ssl_certfile, the certificate that goes with it")
    for name in ("ssl_keyfile", "ssl_certfile", "ssl_ca_certs", "ssl_ca_path"):
        if settings.get(name) and not os.path.exists(settings[name]):
            raise ConfigError(f"{name}={settings[name]!r}: there is no such file")
    if len(asked := [name for name in _OCSP_NEEDS if settings.get(name)]) > 1:
        raise ConfigError(f"redis-py cannot do both {' and '.join(asked)}: drop one")
    for name in asked:
        if not all(map(find_spec, _OCSP_NEEDS[name])):
            raise ConfigError(f"{name} needs more packages: install redis[ocsp]")
