"""Where the servers' files are, who may use them, and when they are removed.

A server has two: NAME.lmdb holds the states, and NAME.lock describes the server. One byte of the
second is locked for each call, and every worker keeps a shared lock on another. The system drops a
process's locks when it dies, and also when it closes any descriptor of that file. So a process
opens each lock file only once.
"""

import json
import os
import stat
import tempfile
from collections.abc import Container
from contextlib import suppress
from fcntl import LOCK_EX, LOCK_NB, LOCK_SH, lockf
from hashlib import blake2b
from itertools import count
from pathlib import Path

from ._servers import Server, find_network

SHARED_MEMORY = "/dev/shm"
_PRESENCE = 1, 1
"""The length and the start of the range that each worker keeps locked."""
_RECORD_SIZE = 8192


def find_folder(*, may_create: bool) -> Path | None:
    """This user's folder. Anybody may take a name in /dev/shm, so it is the first that is ours."""
    base = Path(SHARED_MEMORY if os.access(SHARED_MEMORY, os.W_OK) else tempfile.gettempdir())
    prefix = f"throttle-{os.geteuid()}-"
    for number in count():
        # Listed each time, so that workers agree even if a planted name has been removed since.
        if ours := sorted(filter(_is_private, base.glob(f"{prefix}*"))):
            return ours[0]
        if not may_create:
            break
        with suppress(FileExistsError):
            (path := base / f"{prefix}{number}").mkdir(0o700)
            if not _is_private(path):
                path.rmdir()
                raise PermissionError(f"{base} cannot hold a folder that is private")
    return None


def locate(folder: Path, server: Server) -> Path:
    """The server's lock file. The 1 is the format, so that other releases use other files."""
    name = blake2b(os.fsencode(f"{server.network} {server.address}"), digest_size=8).hexdigest()
    return folder / f"1-{name}.lock"


def open_as_worker(path: Path, server: Server) -> int:
    """Open a lock file, and keep it from being removed for as long as this process lives.

    Raises:
        BlockingIOError: Another process is looking at whether to remove it.
    """
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
        try:
            lockf(descriptor, LOCK_SH | LOCK_NB, *_PRESENCE)
            if os.fstat(descriptor).st_nlink:
                os.pwrite(descriptor, json.dumps(server).encode().ljust(_RECORD_SIZE), 0)
                return descriptor
        except BaseException:
            os.close(descriptor)
            raise
        os.close(descriptor)


def sweep(folder: Path, open_here: Container[Path]) -> list[Server]:
    """Remove the files of servers that have ended, and return the others that can be reached.

    So a new start of a server begins from zero, and a worker that replaces the only one does not.
    """
    running = [remove_if_ended(path) for path in folder.glob("1-*.lock") if path not in open_here]
    return [server for server in running if server and server.network == find_network()]


def remove_if_ended(path: Path) -> Server | None:
    """Sweep one server, whose lock file this process does not have open. Return it if it runs."""
    with suppress(FileNotFoundError), open(path, "r+b") as file:
        try:
            lockf(file, LOCK_EX | LOCK_NB, *_PRESENCE)
        except BlockingIOError:
            has_workers = True
        else:
            has_workers = False
        try:
            server = Server(*json.loads(file.read()))
        except (ValueError, TypeError):  # Its first worker has yet to describe it, or was killed.
            server = None
        if server and (has_workers or not server.has_ended()):
            return server
        if not has_workers and os.fstat(file.fileno()).st_nlink:
            path.with_suffix(".lmdb").unlink(missing_ok=True)
            path.unlink()
    return None


def _is_private(path: Path) -> bool:
    try:
        status = path.lstat()
    except FileNotFoundError:
        return False
    is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return is_ours and stat.S_IMODE(status.st_mode) & 0o777 == 0o700
