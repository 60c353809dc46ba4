"""The entry point that gives a limiter with no `store=` its store."""

from throttle_core import hookimpl

from ._store import HostStore


@hookimpl
def throttle_open_default_store() -> HostStore:
    return HostStore()
