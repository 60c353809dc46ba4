"""The entry point that opens sqlite:// URLs."""

from urllib.parse import parse_qsl, unquote

from throttle_core import ConfigError, hookimpl

from ._store import SQLiteStore


@hookimpl
def throttle_open_store(url: str) -> SQLiteStore | None:
    if not url.startswith("sqlite://"):
        return None
    path, _, query = url.removeprefix("sqlite://").partition("?")
    if not path.startswith("/"):
        raise ConfigError(
            f"store={url!r}: write sqlite:///relative.db, or sqlite:////absolute.db (four slashes)"
        )
    try:
        options = {name: float(value) for name, value in parse_qsl(query, strict_parsing=True)}
        return SQLiteStore(unquote(path[1:]), **options)
    except ConfigError:
        raise
    except (TypeError, ValueError):
        raise ConfigError(f"store={url!r}: the only option is ?timeout=, in seconds") from None
