"""Where the store connects, and how: from a URL, or from a user's own redis-py client.

No message here repeats a URL, since it may hold a password.
"""

import re
from collections.abc import Callable
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

import redis
import redis.asyncio
from redis.connection import parse_url, to_bool

from throttle_core import ConfigError
from throttle_core.serving import choose_timeout

from ._cluster import Cluster
from ._dialer import STANDARD, Dialers, dialer, parameters
from ._steps import Node
from ._topology import OneServer, Sentinel, Topology

SCHEME = re.compile(r"(?:(?:redis|valkey)(s?)(?:\+(cluster|sentinel))?|(unix))://", re.IGNORECASE)
DEFAULT_TIMEOUT = 0.25
_OUR_OPTIONS = {"timeout", "throttle_timeout", "sharded", "sentinel_username", "sentinel_password"}
_NEVER_TEXT = {
    "credential_provider",
    "redis_connect_func",
    "socket_keepalive_options",
    "ssl_ocsp_context",
}
_LEFT_AS_TEXT: dict[str, Callable[[str], object]] = {
    "socket_type": int,
    "ssl_min_version": int,
    **dict.fromkeys(["sharded", "ssl_validate_ocsp", "ssl_validate_ocsp_stapled"], to_bool),
}
_ESCAPES = "in a password, write / as %2F, # as %23, ? as %3F, @ as %40 and [ as %5B"


def read_url(url: str, timeout: float | None) -> tuple[Topology, Dialers, float]:
    url = url.strip()
    if not (scheme := SCHEME.match(url)):
        raise ConfigError(
            "a Redis URL starts with redis://, rediss://, unix://, valkey://, valkeys://, "
            "redis+cluster:// or redis+sentinel://"
        )
    tls, kind, unix = ((part or "").lower() for part in scheme.groups())
    try:
        parts = urlsplit(url)
        credentials, at, hosts = parts.netloc.rpartition("@")
        addresses = [urlsplit(f"//{host.strip()}") for host in hosts.split(",")]
        query = dict(parse_qsl(parts.query))
        default_port = int(query.get("port", 26379 if kind == "sentinel" else 6379))
        nodes = [
            Node(
                unquote(each.hostname or "") or query.get("host", "localhost"),
                each.port or default_port,
            )
            for each in addresses
        ]
    except ValueError:
        raise ConfigError(f"the Redis URL has a bad host or port; {_ESCAPES}") from None
    if parts.fragment or "@" in parts.query or ("@" in parts.path and not unix):
        raise ConfigError(f"the Redis URL cannot be read; {_ESCAPES}")

    service, path = "", parts.path
    if kind == "sentinel":
        service, _, path = path.removeprefix("/").partition("/")
        if not service:
            raise ConfigError("name the service: redis+sentinel://host:26379,host:26379/mymaster")
    if unix and (hosts or not path):
        raise ConfigError("give the socket's full path: unix:///run/redis/redis.sock")
    if not unix and not re.fullmatch(r"[0-9]*", path := path.strip("/")):
        raise ConfigError("a Redis URL ends in a database number, like redis://host:6379/0")
    base = f"unix://{credentials}{at}" if unix else f"redis{tls}://{credentials}{at}host/"
    connection_class, options = _options(f"{base}{path}?{parts.query}")
    timeout = choose_timeout(timeout, options, DEFAULT_TIMEOUT)
    servers = dialer(connection_class, options)

    if kind == "sentinel":
        as_sentinel = {name: options.get(f"sentinel_{name}") for name in ("username", "password")}
        sentinels = dialer(connection_class, {**options, **as_sentinel, "db": 0})
        nodes = [node._replace(is_sentinel=True) for node in nodes]
        return Sentinel(nodes, unquote(service)), Dialers(servers, sentinels), timeout
    if kind == "cluster":
        if options.get("db") and parts.scheme.startswith("redis"):
            raise ConfigError(
                "a Redis cluster has only database 0: end the URL after the ports, or for "
                f"Valkey 9 and later start it with valkey{tls}+cluster://"
            )
        return Cluster(nodes, timeout), Dialers(servers), timeout
    if len(nodes) > 1:
        raise ConfigError("for several hosts, start with redis+cluster:// or redis+sentinel://")
    topology = OneServer(_read_address(options) if unix else nodes[0])
    topology.is_sharded = bool(options.get("sharded"))
    return topology, Dialers(servers), timeout


def _options(url: str) -> tuple[type, dict[str, Any]]:
    try:
        options: dict[str, Any] = parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError as error:
        raise ConfigError(f"the Redis URL has a bad option: {error}") from None
    connection_class = options.pop("connection_class", redis.Connection)
    if connection_class is redis.SSLConnection:
        options.setdefault("ssl_check_hostname", True)  # As redis-py has it from 6 on.
    # redis-py would notice only at the first request, and that would pass as an outage.
    if (
        unknown := options.keys()
        - parameters(connection_class)
        - _OUR_OPTIONS
        - {"max_connections"}
    ):
        name = min(unknown)
        fix = "start the URL with rediss://" if name.startswith("ssl") else "check its spelling"
        raise ConfigError(f"the Redis URL has an unknown option {name!r}: {fix}")
    if objects := options.keys() & _NEVER_TEXT:
        raise ConfigError(
            f"a URL cannot hold {min(objects)}: give it to a client, in RedisStore(...)"
        )
    try:
        options.update(
            (name, read(options[name]))
            for name, read in _LEFT_AS_TEXT.items()
            if isinstance(options.get(name), str)
        )
    except ValueError as error:
        raise ConfigError(f"the Redis URL has a bad option: {error}") from None
    return connection_class, options


def is_async(client: object) -> bool:
    return isinstance(client, redis.asyncio.Redis | redis.asyncio.RedisCluster)


def read_client(client: Any, timeout: float) -> tuple[Topology, Dialers]:
    if isinstance(client, redis.RedisCluster | redis.asyncio.RedisCluster):
        return _read_cluster(client, timeout)
    if not isinstance(client, redis.Redis | redis.asyncio.Redis):
        raise ConfigError(
            f"RedisStore got a {type(client).__name__}: pass a URL, or a redis-py Redis or "
            "RedisCluster client (for Sentinel, what its master_for() returns)"
        )
    pool: Any = client.connection_pool
    if not hasattr(pool, "sentinel_manager"):
        servers = dialer(pool.connection_class, pool.connection_kwargs)
        return OneServer(_read_address(pool.connection_kwargs)), Dialers(servers)
    pools = [sentinel.connection_pool for sentinel in pool.sentinel_manager.sentinels]
    sentinels = [_read_address(each.connection_kwargs)._replace(is_sentinel=True) for each in pools]
    host = getattr(pool.sentinel_manager, "_force_master_ip", None)
    return Sentinel(sentinels, pool.service_name, host), Dialers(
        dialer(_unmanaged(pool.connection_class), pool.connection_kwargs),
        dialer(pools[0].connection_class, pools[0].connection_kwargs),
    )


def _read_address(options: dict[str, Any]) -> Node:
    if "path" in options:
        return Node(options["path"], None)
    return Node(options.get("host", "localhost"), int(options.get("port", 6379)))


def _unmanaged(connection_class: type) -> type:
    """Return the plain connection class behind one of Sentinel's."""
    if not connection_class.__module__.startswith("redis."):
        raise ConfigError(
            f"the store cannot use {connection_class.__name__} under Sentinel: give it a client "
            "with redis-py's own connection class, or a redis+sentinel:// URL"
        )
    return next(kind for kind in STANDARD if issubclass(connection_class, kind))


def _read_cluster(client: Any, timeout: float) -> tuple[Topology, Dialers]:
    nodes = client.nodes_manager
    if is_async(client):
        options = client.connection_kwargs
        connection_class = options["connection_class"]
    else:
        pool = client.get_redis_connection(client.get_default_node()).connection_pool
        options, connection_class = pool.connection_kwargs, pool.connection_class
    seeds = [Node(node.host, int(node.port)) for node in nodes.startup_nodes.values()]
    # The function in the options is the cluster client's own, which calls the user's last.
    theirs = getattr(client, "user_on_connect_func", None)
    on_connect = theirs and (lambda connection: (connection.on_connect(), theirs(connection)))
    servers = dialer(connection_class, {**options, "redis_connect_func": on_connect})
    return Cluster(seeds, timeout, nodes.address_remap), Dialers(servers)
