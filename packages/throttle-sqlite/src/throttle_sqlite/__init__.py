"""One rate limit for all the workers of a host, with no server."""

from ._store import SQLiteStore

__all__ = ["SQLiteStore"]
