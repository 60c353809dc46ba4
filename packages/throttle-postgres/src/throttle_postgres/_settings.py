"""Reads and checks the URL, the timeout and the table's name.

No message here repeats the URL or libpq's complaint about it, since either may hold a password.
"""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote, unquote_plus

from psycopg import ProgrammingError, pq
from psycopg.conninfo import conninfo_to_dict

from throttle_core import ConfigError
from throttle_core.serving import choose_timeout

SCHEME = re.compile(r"postgres(?:ql)?(?P<driver>\+\w+)?://", re.IGNORECASE)
_URL = re.compile(
    SCHEME.pattern + r"(?P<login>[^/@?:]*(?::[^/@]*)?@)?(?P<address>[^?@]*)(?:\?(?P<query>.*))?",
    re.IGNORECASE,
)
_NAME = r"[a-z_][a-z0-9_]{0,62}"
# libpq checks these only when it connects, and by then a mistake looks like an outage.
_CHOICES = {
    "sslmode": "disable allow prefer require verify-ca verify-full",
    "channel_binding": "disable prefer require",
    "gssencmode": "disable prefer require",
    "target_session_attrs": "any read-write read-only primary standby prefer-standby",
}
# Other drivers' options for their own pools, statement caches and deadlines. None concerns TLS.
_IGNORED = (
    "pgbouncer connection_limit pool_timeout socket_timeout max_connection_lifetime "  # Prisma
    "max_idle_connection_lifetime "
    "statement_cache_size prepared_statement_cache_size max_cached_statement_lifetime "  # asyncpg
    "max_cacheable_statement_size command_timeout async_fallback "
    "pool_max_conns pool_min_conns statement_cache_capacity default_query_exec_mode "  # pgx
    "prepare_threshold preparethreshold pool supa"  # psycopg, JDBC, Rails and Supabase
)
_HOST_AND_PORT = re.compile(r"(?:\[(.*)\]|([^/@:,]+))(?::([^:]*))?")
_DEFAULT_TIMEOUT = 1.0
_HOW_TO_WRITE = (
    'write it like "postgresql://user:password@host:5432/database", and percent-encode any space, '
    "%, /, ? or @ in its parts (@ is %40)"
)


@dataclass(frozen=True)
class Settings:
    """Where the store's table is, and how long a call may take."""

    parameters: dict[str, str] = field(repr=False)
    """The connection parameters, under libpq's names."""
    timeout: float
    table: str

    @property
    def server(self) -> str:
        """The server and the database, for messages."""
        host, port, database = (self.parameters.get(key) for key in ("host", "port", "dbname"))
        return f"{host or 'the default host'}{f':{port}' if port else ''}/{database or ''}"


def read_settings(url: str, timeout: float | None, table: str) -> Settings:
    """Check the store's arguments and the options in its URL."""
    parts = _URL.fullmatch(url.strip()) if isinstance(url, str) else None
    if parts is None or re.search(r"[\s\0]|%00", parts[0]):
        raise _unreadable_url()
    options = _read_query(parts["query"] or "", is_sqlalchemy=bool(parts["driver"]))
    ours = "timeout", "throttle_timeout", "throttle_table", "schema"
    chosen = {name: options.pop(name) for name in ours if name in options}
    try:
        address = conninfo_to_dict(f"postgresql://{parts['login'] or ''}{parts['address']}")
    except (ProgrammingError, UnicodeError):
        raise _unreadable_url() from None
    parameters = {name: str(value) for name, value in address.items()} | options
    _split_ports_from_hosts(parameters)
    _check_parameters(parameters)
    table = _check_table(chosen.get("throttle_table", table))
    if "schema" in chosen and "." not in table:  # Prisma's spelling.
        table = _check_table(f"{chosen['schema']}.{table}")
    return Settings(parameters, choose_timeout(timeout, chosen, _DEFAULT_TIMEOUT), table)


def _read_query(query: str, is_sqlalchemy: bool) -> dict[str, str]:
    decode = unquote_plus if is_sqlalchemy else unquote  # To libpq, a plus sign is not a space.
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        if not (option := re.fullmatch(r"(\w+)=(.*)", pair)):
            raise _unreadable_url()
        name, value = option[1].lower(), decode(option[2])
        if name == "host" and name in options:  # SQLAlchemy's way to name several.
            options[name] += f",{value}"
        elif name in options:
            raise ConfigError(f"the PostgreSQL URL has ?{name}= twice: give each option once")
        elif name not in _IGNORED.split():
            options[name] = value
    if "ssl" in options:  # asyncpg's spelling.
        mode = options.pop("ssl").lower()
        modes = {"true": ["require", "verify-ca", "verify-full"], "false": ["disable"]}.get(
            mode, [mode]
        )
        if options.setdefault("sslmode", modes[0]).lower() not in modes:
            raise ConfigError("the PostgreSQL URL's ?ssl= and ?sslmode= disagree: drop one")
    return options


def _split_ports_from_hosts(parameters: dict[str, str]) -> None:
    """Turn `host=a:1,b` into libpq's `host=a,b` and `port=1,`. A socket's path may hold colons."""
    hosts, ports = [], []
    for host in parameters.get("host", "").split(","):
        found = _HOST_AND_PORT.fullmatch(host)
        hosts.append(found[1] or found[2] or "" if found else host)
        ports.append(found and found[3])
    if "host" in parameters:
        parameters["host"] = ",".join(hosts)
    if any(ports):
        parameters["port"] = ",".join(port or parameters.get("port", "") for port in ports)


def _check_parameters(parameters: dict[str, str]) -> None:
    # The port comes first: with a / in the password, the rest of the password may pass for options.
    for port in filter(None, parameters.get("port", "").split(",")):
        if not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 65536):
            raise ConfigError(f"the PostgreSQL URL's port is not from 1 to 65535: {_HOW_TO_WRITE}")
    known = {option.keyword.decode() for option in pq.Conninfo.get_defaults()}
    if unknown := parameters.keys() - known:
        if any("@" in parameters[name] for name in unknown):  # It is the end of a password.
            raise _unreadable_url()
        raise ConfigError(
            f"the PostgreSQL URL has the unknown option ?{min(unknown)}=: use "
            "?throttle_timeout=, ?throttle_table= or one of libpq's, such as ?sslmode="
        )
    for name in sorted(_CHOICES.keys() & parameters.keys()):
        parameters[name] = parameters[name].lower()
        if parameters[name] not in (choices := _CHOICES[name].split()):
            raise ConfigError(f"the PostgreSQL URL's ?{name}= is not one of {', '.join(choices)}")
    if not re.fullmatch(r"-?[0-9]+(\.[0-9]*)?", parameters.get("connect_timeout", "0")):
        raise ConfigError("the PostgreSQL URL's ?connect_timeout= is not a number of seconds")


def _check_table(table: str) -> str:
    """Names are put in lower case, as PostgreSQL does with a name that is not quoted."""
    name = table.strip().lower() if isinstance(table, str) else ""
    if not re.fullmatch(rf"({_NAME}\.)?{_NAME}", name):
        raise ConfigError(
            f'table={table!r}: use a name like "throttle_states" or "my_schema.throttle_states", '
            "of at most 63 letters, digits and underscores that do not start with a digit"
        )
    return name


def _unreadable_url() -> ConfigError:
    return ConfigError(f"the PostgreSQL URL cannot be read: {_HOW_TO_WRITE}")
