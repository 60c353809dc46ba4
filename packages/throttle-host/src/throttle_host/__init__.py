"""The default store: one rate limit for all the workers of a server, with nothing to run."""

from ._store import HostStore

__all__ = ["HostStore"]
