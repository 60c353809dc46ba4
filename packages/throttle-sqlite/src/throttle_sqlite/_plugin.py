"""The entry point that opens sqlite:// URLs. No message repeats one: it may hold a password."""

from urllib.parse import parse_qsl, unquote

from throttle_core import ConfigError, hookimpl
from throttle_core.serving import choose_timeout

from ._store import DEFAULT_TIMEOUT, SQLiteStore


@hookimpl
def throttle_open_store(url: str) -> SQLiteStore | None:
    if not url.startswith("sqlite://"):
        return None
    path, _, query = url.removeprefix("sqlite://").partition("?")
    if not path.startswith("/"):
        raise ConfigError("write sqlite:///relative.db, or sqlite:////absolute.db (four slashes)")
    options = dict(parse_qsl(query, keep_blank_values=True))
    timeout = choose_timeout(None, options, DEFAULT_TIMEOUT)
    if options:
        raise ConfigError("a SQLite URL's only options are ?timeout= and ?throttle_timeout=")
    return SQLiteStore(unquote(path[1:]), timeout=timeout)
