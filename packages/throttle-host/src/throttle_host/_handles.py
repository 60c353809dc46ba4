"""This process's handles, one for each server, since it must open each server's files only once."""

import atexit
import os
import threading
from contextlib import suppress
from pathlib import Path

from throttle_core.serving import PerProcess

from . import _files as files
from ._database import Database
from ._servers import Server
from ._waiting import TIMEOUT

# By the process that made the handle, and then by the path of its lock file.
_handles: dict[int, dict[Path, Database]] = {}
_lock = PerProcess(lambda: threading.Lock())


def open_database(server: Server, is_worker: bool) -> Database:
    """This process's handle. A new one first clears away what earlier servers have left."""
    with _lock.get():
        folder, handles = files.find_folder(may_create=True), _find_own_handles()
        assert folder is not None
        if (path := files.locate(folder, server)) not in handles:
            files.sweep(folder, handles)
            handles[path] = Database(server, is_worker)
        return handles[path]


def list_servers() -> list[Server]:
    """This user's running servers. One is known from its first request on."""
    with _lock.get():
        folder, handles = files.find_folder(may_create=False), _find_own_handles()
        others = files.sweep(folder, handles) if folder else []
        return others + [each.server for each in handles.values() if not each.server.has_ended()]


@atexit.register
def close_all() -> None:
    """The last process of a server removes its files."""
    with suppress(OSError):
        if handles := _handles.pop(os.getpid(), None):
            for handle in handles.values():
                handle.close(TIMEOUT)
            if folder := files.find_folder(may_create=False):
                files.sweep(folder, ())


def _find_own_handles() -> dict[Path, Database]:
    """After a fork, LMDB refuses to open a file until the parent's handle on it is closed here."""
    for parent in _handles.keys() - {os.getpid()}:
        for handle in _handles.pop(parent).values():
            handle.close(0)  # A call that the fork cut short will never end.
    return _handles.setdefault(os.getpid(), {})
