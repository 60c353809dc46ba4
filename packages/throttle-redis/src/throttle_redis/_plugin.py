"""The entry point that opens Redis URLs."""

from throttle_core import hookimpl

from ._store import RedisStore
from ._urls import SCHEME


@hookimpl
def throttle_open_store(url: str) -> RedisStore | None:
    return RedisStore(url) if SCHEME.match(url) else None
