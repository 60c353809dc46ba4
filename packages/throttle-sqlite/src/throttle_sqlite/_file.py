"""The database file. This is stored format version 1: every later release must open it."""

import errno
import logging
import os
import sqlite3
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from throttle_core import StoreError

_APPLICATION_ID = int.from_bytes(b"thrt")
_FORMAT = 1
_SMALLEST_DATABASE = 512
_USUAL_WAL_SIZE = 5_000_000
_SCHEMA = [
    "CREATE TABLE states (key TEXT PRIMARY KEY, state BLOB NOT NULL, expires INTEGER NOT NULL)"
    " WITHOUT ROWID",
    "CREATE INDEX by_expiry ON states (expires)",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {_FORMAT}",
]
# SHMSIZE is how a full disk shows when the file is being opened.
_NO_ROOM = {"SQLITE_FULL", "SQLITE_IOERR_SHMSIZE", errno.ENOSPC, errno.EDQUOT}
_NOT_OURS = "is not a throttle database, and was left as it is: choose another path"
_MAY_BE_DELETED = "if it is only damaged, delete it, and running workers will make another"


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
        # While somebody else reads the file, the -wal file can only grow. This cuts it back after.
        connection.execute(f"PRAGMA journal_size_limit = {_USUAL_WAL_SIZE}")
        connection.execute("PRAGMA schema_version")  # The first read makes the -wal file.
    except BaseException:
        connection.close()
        raise
    return connection


def close_stale(connection: sqlite3.Connection, path: Path) -> None:
    """Close one that came through a fork, or whose files have been replaced.

    The last connection to close folds the -wal file in and deletes it, and this one's may be out of
    date. So a read-only one stays open beside it: that is then the last, and cannot.
    """
    with ExitStack() as stack:
        with suppress(sqlite3.Error):
            reader = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True, timeout=0)
            stack.callback(reader.close)
            reader.execute("PRAGMA schema_version")
        connection.close()


def identity(path: Path) -> tuple[int, ...] | None:
    """It changes when the file or its -wal file is deleted or replaced."""
    try:
        main = os.stat(path)
        return main.st_ino, bool(main.st_size), os.stat(f"{path}-wal").st_ino
    except OSError:
        return None


def set_aside(path: Path, as_opened: tuple[int, ...] | None) -> bool:
    """Move a damaged file of ours away, unless another worker has. False if that cannot be done."""
    with suppress(OSError), _folder_locked(path):
        if as_opened and path.exists() and path.stat().st_ino == as_opened[0]:
            path.replace(f"{path}.damaged")
            logging.getLogger("throttle").warning(
                "%s is damaged. It is now %s.damaged, and counting starts afresh.", path, path.name
            )
        return as_opened is not None
    return False


def explain(error: sqlite3.Error | OSError, path: Path) -> StoreError:
    if isinstance(error, FileNotFoundError):
        return StoreError(f"{path} cannot be made: create the folder {path.parent} first")
    if primary_code(error) == sqlite3.SQLITE_NOTADB:
        return StoreError(f"{path} {_NOT_OURS}; {_MAY_BE_DELETED}")
    is_full = not _NO_ROOM.isdisjoint(
        [getattr(error, "sqlite_errorname", None), getattr(error, "errno", None)]
    )
    if not is_full and primary_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_IOERR):
        return StoreError(f"{path}: {error}; {_MAY_BE_DELETED}")
    return StoreError(f"{path}: {error}", full=is_full)


def primary_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _make_private(path: Path) -> None:
    # SQLite gives its -wal and -shm files the same mode. An existing file is never opened here:
    # closing it would drop every lock that this process holds on it.
    if _size_of(path) == 0:
        with _folder_locked(path):
            if _size_of(path) == 0 and os.path.exists(f"{path}-shm"):
                # It was deleted or emptied, and what its workers hold would spoil a new one.
                for ending in ("", "-wal", "-shm"):
                    Path(f"{path}{ending}").unlink(missing_ok=True)
            with suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    # SQLite would take a one-byte file for an empty one, and write over it.
    if 0 < _size_of(path) < _SMALLEST_DATABASE:
        raise StoreError(f"{path} {_NOT_OURS}; {_MAY_BE_DELETED}")


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


@contextmanager
def _folder_locked(path: Path) -> Iterator[None]:
    """So that of many workers, none removes what another has just made."""
    if sys.platform == "win32":  # Where a file that is open cannot be deleted.
        yield
        return
    import fcntl

    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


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
