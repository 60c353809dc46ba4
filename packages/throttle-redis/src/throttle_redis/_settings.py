"""Which of redis-py's connection options the store keeps, and checks on them at set-up."""

import inspect
import os
import ssl
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from typing import Any

import redis.asyncio.connection as aio
import redis.connection as blocking

from throttle_core import ConfigError

SYNC_AND_ASYNC: list[tuple[type, type]] = [
    (blocking.SSLConnection, aio.SSLConnection),
    (blocking.UnixDomainSocketConnection, aio.UnixDomainSocketConnection),
    (blocking.Connection, aio.Connection),
]
STANDARD = [kind for pair in SYNC_AND_ASYNC for kind in pair]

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


@cache
def parameters(connection_class: type) -> frozenset[str]:
    return frozenset(
        name
        for base in connection_class.__mro__[:-1]
        if "__init__" in vars(base)
        for name in inspect.signature(vars(base)["__init__"]).parameters
    )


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
