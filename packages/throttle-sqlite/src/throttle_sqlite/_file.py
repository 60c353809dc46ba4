"""The database file. This is stored format version 1: every later release must open it."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from throttle_core import StoreError

_APPLICATION_ID = int.from_bytes(b"thrt")
_FORMAT = 1
_SMALLEST_DATABASE = 512
_SCHEMA = [
    "CREATE TABLE states (key TEXT PRIMARY KEY, state BLOB NOT NULL, expires INTEGER NOT NULL)"
    " WITHOUT ROWID",
    "CREATE INDEX by_expiry ON states (expires)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_FORMAT}",
]
_NOT_OURS = "is not a throttle database, and was left as it is: choose another path"


def connect(path: Path) -> sqlite3.Connection:
    """Open the file, making it if need be. It never waits: a busy file is the caller's to retry."""
    _make_private(path)
    connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        if _is_blank(connection, path):
            with connection:
                connection.execute("BEGIN IMMEDIATE")
                if _is_blank(connection, path):  # Another worker may have been quicker.
                    for statement in _SCHEMA:
                        connection.execute(statement)
        # A commit then survives its process without waiting for the disk. Only a power cut can
        # lose the last few.
        connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = NORMAL")
    except BaseException:
        connection.close()
        raise
    return connection


def explain(error: sqlite3.Error | OSError, path: Path) -> StoreError:
    if isinstance(error, FileNotFoundError):
        return StoreError(f"{path} cannot be made: create the folder {path.parent} first")
    if primary_code(error) == sqlite3.SQLITE_NOTADB:
        return StoreError(f"{path} {_NOT_OURS}")
    return StoreError(f"{path}: {error}")


def primary_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _make_private(path: Path) -> None:
    # SQLite gives its -wal and -shm files the same mode. An existing file is never opened here:
    # closing it would drop every lock that this process holds on it.
    with suppress(FileExistsError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    # SQLite would take a one-byte file for an empty one, and write over it.
    if 0 < path.stat().st_size < _SMALLEST_DATABASE:
        raise StoreError(f"{path} {_NOT_OURS}")


def _is_blank(connection: sqlite3.Connection, path: Path) -> bool:
    """False if the file is ours; an error if it is anybody else's."""
    owner, version, tables = connection.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master)"
        " FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if (owner, version, tables) == (0, 0, 0):
        return True
    if owner != _APPLICATION_ID:
        raise StoreError(f"{path} {_NOT_OURS}")
    if version != _FORMAT:
        raise StoreError(
            f"{path} has format {version} and this release reads format {_FORMAT}, so it was left "
            "as it is: upgrade throttle-sqlite, or choose another path"
        )
    return False
