"""The entry point that opens Redis URLs."""

from throttle_core import hookimpl

from ._settings import SCHEME
from ._store import RedisStore


@hookimpl
def throttle_open_store(url: str) -> RedisStore | None:
    return RedisStore(url) if SCHEME.match(url) else None
