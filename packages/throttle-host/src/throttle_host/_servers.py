"""Which server this process works for, and whether a server has ended. It reads Linux's /proc.

What the workers of one server have in common is the address that they listen on. The parent's pid,
an environment variable and the socket's inode each fail on some server.
"""

import _socket  # Not `socket`, whose class gevent replaces by one that changes the descriptor.
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

_TCP_LISTEN = "0A"


class Server(NamedTuple):
    """One start of a server."""

    address: str
    network: int
    """Its network namespace. Containers may share /dev/shm, and each listen on one address."""
    socket: int
    """The inode of its listening socket, which outlives any worker."""
    master: tuple[int, str] | None
    """With SO_REUSEPORT each worker has a socket of its own, so this is what outlives a worker:
    the parent's pid and start time."""

    def has_ended(self) -> bool:
        if self.master and _read_start_time(self.master[0]) == self.master[1]:
            return False
        return self.socket not in _list_listening_inodes()


class _Socket(NamedTuple):
    descriptor: int
    inode: int
    owner: int
    name: Any
    is_listening: bool
    reuses_port: bool

    @property
    def port(self) -> object:
        return self.name[1] if isinstance(self.name, tuple) else self.name


def find_own_server() -> Server | None:
    """The server that this process would be a worker of, or None if it does not listen."""
    if not (listeners := [each for each in _list_own_sockets() if each.is_listening]):
        return None
    # Every worker must choose the same one, whichever has the client and whatever the app opened.
    chosen = min(listeners, key=lambda s: (not _is_inherited(s), not s.reuses_port, s.descriptor))
    parent, master = os.getppid(), None
    # A shell or a service manager is no master: it gives the server a process group of its own.
    if chosen.reuses_port and parent and os.getpgid(parent) == os.getpgrp():
        master = parent, _read_start_time(parent) or "unknown"
    return Server(_format_address(chosen.name), find_network(), chosen.inode, master)


def has_client() -> bool:
    """To listen is not enough: a task worker may serve metrics, and a test run may have a stub."""
    sockets = list(_list_own_sockets())
    ports = {each.port for each in sockets if each.is_listening}
    return any(each.port in ports and not each.is_listening for each in sockets)


def find_network() -> int:
    try:
        return os.stat("/proc/self/ns/net").st_ino
    except OSError:  # Some sandboxes have no namespaces.
        return 0


def _list_own_sockets() -> Iterator[_Socket]:
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):  # Another thread has closed it.
            if not stat.S_ISSOCK((status := os.fstat(descriptor)).st_mode):
                continue
            # With this flag Python leaves the descriptor's mode alone, whatever its own timeout.
            view = _socket.socket(
                type=_socket.SOCK_STREAM | _socket.SOCK_NONBLOCK, fileno=descriptor
            )
            try:
                if view.getsockopt(_socket.SOL_SOCKET, _socket.SO_TYPE) == _socket.SOCK_STREAM:
                    yield _Socket(
                        descriptor,
                        status.st_ino,
                        status.st_uid,
                        view.getsockname(),
                        bool(view.getsockopt(_socket.SOL_SOCKET, _socket.SO_ACCEPTCONN)),
                        bool(view.getsockopt(_socket.SOL_SOCKET, _socket.SO_REUSEPORT)),
                    )
            finally:
                view.detach()


def _is_inherited(socket: _Socket) -> bool:
    if socket.owner != os.geteuid():  # A worker that has given up root cannot look at its parent.
        return True
    try:
        return os.stat(f"/proc/{os.getppid()}/fd/{socket.descriptor}").st_ino == socket.inode
    except OSError:
        return False


def _format_address(name: Any) -> str:
    if isinstance(name, tuple):
        return f"[{name[0]}]:{name[1]}" if ":" in name[0] else f"{name[0]}:{name[1]}"
    path = os.fsdecode(name)
    # Two servers may each bind "app.sock", in folders of their own.
    return "unix:" + (f"@{path[1:]}" if path.startswith("\0") else os.path.abspath(path))


def _read_start_time(pid: int) -> str | None:
    """It tells a process from a later one with the same pid."""
    try:
        state, *others = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if state == b"Z" else others[18].decode()


def _list_listening_inodes() -> Iterator[int]:
    for table in "tcp", "tcp6":
        with suppress(FileNotFoundError), open(f"/proc/net/{table}") as lines:
            next(lines)
            for fields in map(str.split, lines):
                if fields[3] != _TCP_LISTEN:
                    break  # The listeners come first, and a busy host has many connections.
                yield int(fields[9])
    with open("/proc/net/unix", errors="replace") as lines:
        next(lines)
        # A socket's path may hold a line break.
        rows = (fields for fields in map(str.split, lines) if len(fields) > 6)
        yield from (int(fields[6]) for fields in rows if fields[3] == "00010000")
