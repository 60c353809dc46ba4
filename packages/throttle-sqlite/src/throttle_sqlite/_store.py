"""The SQLite store. It reads, calls the core's `advance` and writes, knowing nothing of windows."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from sqlite3 import Connection

from throttle_core import Batch, ConfigError, Outcome, advance
from throttle_core.serving import apply_or_undo, choose_timeout, require_loop

from ._database import Database

DEFAULT_TIMEOUT = 5.0
# A caller whose clock is behind must not shorten a life, or one ahead would find the row expired.
_WRITE = """
    INSERT INTO states VALUES (?, ?, ?)
    ON CONFLICT (key) DO UPDATE SET state = excluded.state, expires = max(expires, excluded.expires)
"""


class SQLiteStore:
    """One exact limit for every process on a host, in a file on a local disk.

    `store="sqlite:///limits.db"` makes one. Its calls raise `StoreError` if the file cannot be
    used.
    """

    def __init__(self, path: str | os.PathLike[str], *, timeout: float | None = None) -> None:
        """Name the file. It is opened, and created if need be, at the first call.

        Args:
            path: The file. Its folder must exist.
            timeout: How many seconds to wait for a file that another process keeps locked. The
                default is 5.

        Raises:
            ConfigError: The path or the timeout cannot be used.
        """
        if not isinstance(path, str | os.PathLike) or os.fspath(path) in ("", ":memory:"):
            raise ConfigError(f'path={path!r}: name a file, like "limits.db", or use "memory://"')
        if "://" in str(path):  # It is not repeated, since it may hold a password.
            raise ConfigError('SQLiteStore takes a path, like "limits.db": give a URL to store=')
        # Fixed now, so that a server that changes its folder later still finds the same file.
        self._path = Path(path).expanduser().resolve()
        self._database = Database(self._path, choose_timeout(timeout, {}, DEFAULT_TIMEOUT))

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self._path)!r})"

    def apply(self, batch: Batch) -> Outcome:
        """Make a batch's changes atomically, all or none, and return the `Outcome`."""
        return self._database.run(partial(_apply, batch))

    def get(self, keys: Sequence[str], now: int) -> list[bytes | None]:
        """Return each key's state, in order, or None where there is none or it has expired."""
        return self._database.run(partial(_get, keys, now))

    def delete(self, keys: Sequence[str]) -> None:
        """Forget these keys, whether or not they exist."""
        self._database.run(partial(_delete, keys))

    def clear(self, prefix: str) -> None:
        """Forget every key that starts with `prefix`."""
        self._database.run(partial(_clear, prefix))

    def close(self) -> None:
        """Close the file. The next call opens it again."""
        self._database.close()

    async def aapply(self, batch: Batch) -> Outcome:
        """The async version of `apply`."""
        return await apply_or_undo(require_loop("SQLite"), self._aapply, batch)

    async def aget(self, keys: Sequence[str], now: int) -> list[bytes | None]:
        """The async version of `get`."""
        return await self._database.arun(partial(_get, keys, now))

    async def adelete(self, keys: Sequence[str]) -> None:
        """The async version of `delete`."""
        await self._database.arun(partial(_delete, keys))

    async def aclear(self, prefix: str) -> None:
        """The async version of `clear`."""
        await self._database.arun(partial(_clear, prefix))

    async def aclose(self) -> None:
        """The async version of `close`."""
        await self._database.aclose()

    async def _aapply(self, batch: Batch) -> Outcome:
        return await self._database.arun(partial(_apply, batch))


def _apply(batch: Batch, db: Connection) -> Outcome:
    db.execute("BEGIN IMMEDIATE")
    states = _get(batch.keys, batch.now, db)
    outcome = advance(batch, states)
    for key, state, ttl in outcome.writes:
        db.execute(_WRITE, (key, state, batch.now + ttl))
    if any(states[batch.keys.index(key)] is None for key, _, _ in outcome.writes):
        # Each new row clears away several expired ones, so the file stops growing.
        db.execute(
            "DELETE FROM states WHERE key IN (SELECT key FROM states WHERE expires <= ? LIMIT ?)",
            (batch.now, 8 * len(states)),
        )
    return outcome


def _get(keys: Sequence[str], now: int, db: Connection) -> list[bytes | None]:
    query = "SELECT state FROM states WHERE key = ? AND expires > ?"
    rows = [db.execute(query, (key, now)).fetchone() for key in keys]
    return [row[0] if row else None for row in rows]


def _delete(keys: Sequence[str], db: Connection) -> None:
    db.execute("BEGIN IMMEDIATE")
    db.executemany("DELETE FROM states WHERE key = ?", [(key,) for key in keys])


def _clear(prefix: str, db: Connection) -> None:
    # Keys are printable ASCII, so none holds a character as high as this.
    db.execute("DELETE FROM states WHERE key >= ? AND key < ?", (prefix, prefix + "\x7f"))
