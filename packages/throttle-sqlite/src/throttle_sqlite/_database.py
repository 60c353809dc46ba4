"""This process's one connection to the file, shared by its threads and safe across a fork."""

import os
import random
import sqlite3
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Lock
from typing import TypeVar
from weakref import WeakSet

from throttle_core import StoreError
from throttle_core.serving import PerProcess, require_loop

from ._file import close_stale, connect, explain, identity, primary_code, set_aside

_Result = TypeVar("_Result")
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


class Database:
    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        self._connection: sqlite3.Connection | None = None
        self._identity: tuple[int, ...] | None = None
        self._wrote_at = 0.0
        # For async calls. The loop's own pool may be full of the app's work.
        self._thread = PerProcess(lambda: ThreadPoolExecutor(1, "throttle-sqlite"))
        self._make_process_parts()
        with _FORKING:
            _ALL.add(self)

    def __del__(self) -> None:
        self.close()

    def run(
        self, work: Callable[[sqlite3.Connection], _Result], asked_at: float | None = None
    ) -> _Result:
        """Do some work, starting it again for as long as another process holds the file."""
        self._notice_a_fork()
        asked_at, may_replace = asked_at or time.monotonic(), True
        while True:
            try:
                with self._lock, self._connected() as connection:
                    result = work(connection)
                    if connection.in_transaction:
                        self._wrote_at = time.monotonic()
                    return result
            except (sqlite3.Error, OSError) as error:
                if primary_code(error) not in _BUSY:
                    is_damaged = may_replace and primary_code(error) == sqlite3.SQLITE_CORRUPT
                    may_go_on, may_replace = (
                        is_damaged and set_aside(self._path, self._identity),
                        False,
                    )
                    self.close()
                    if not may_go_on:
                        raise explain(error, self._path) from error
                # Time in a queue that moves is load, not an outage, and does not count.
                elif time.monotonic() - max(asked_at, self._wrote_at) > self._timeout:
                    message = f"{self._path} was locked for more than {self._timeout} s"
                    raise StoreError(message, waited=self._timeout) from error
            # SQLite's own waiting backs off to 100 ms, which starves whoever has waited longest.
            time.sleep(random.uniform(0.0001, 0.002))

    async def arun(self, work: Callable[[sqlite3.Connection], _Result]) -> _Result:
        loop, thread = require_loop("SQLite"), self._thread.get()
        result: _Result = await loop.run_in_executor(thread, self.run, work, time.monotonic())
        return result

    def close(self) -> None:
        self._notice_a_fork()
        with self._lock:
            self._disconnect()

    async def aclose(self) -> None:
        await require_loop("SQLite").run_in_executor(self._thread.get(), self.close)

    def _connected(self) -> sqlite3.Connection:
        if self._is_spoilt:
            raise StoreError(
                f"this process was forked, without Python's hooks, while another thread was using "
                f"{self._path}, and cannot use it safely: fork before any thread starts"
            )
        if self._connection is not None and identity(self._path) != self._identity:
            stale, self._connection = self._connection, None
            close_stale(stale, self._path)
        if self._connection is None:
            self._identity = None
            self._connection = connect(self._path)
            self._identity = identity(self._path)
        return self._connection

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _make_process_parts(self) -> None:
        self._pid, self._is_spoilt = os.getpid(), False
        self._lock = Lock()  # Nothing yields to gevent under it, so an unpatched lock will do.

    def _notice_a_fork(self) -> None:
        """Some servers, such as uWSGI with --daemonize2, fork without telling Python."""
        if self._pid == os.getpid():
            return
        with _ADOPTING.setdefault(os.getpid(), Lock()):
            # All of them: SQLite shares what it knows of a file's locks between its connections.
            for database in {self, *_ALL}:
                if database._pid != os.getpid():
                    database._adopt()

    def _adopt(self) -> None:
        inherited, self._connection, was_in_use = self._connection, None, self._lock.locked()
        if inherited is not None and was_in_use:
            _NEVER_TO_CLOSE.append(inherited)  # That would roll back what the parent is writing.
        elif inherited is not None:
            close_stale(inherited, self._path)
        self._make_process_parts()
        self._is_spoilt = was_in_use


# A connection carried across a fork can corrupt the file, even if the child only closes it. So
# all are closed before one, and each side opens its own at its next call.
_ALL: WeakSet[Database] = WeakSet()
_FORKING = Lock()
_ADOPTING: dict[int, Lock] = {}
_NEVER_TO_CLOSE: list[sqlite3.Connection] = []
_held: list[Database] = []


def _before_fork() -> None:
    _FORKING.acquire()
    _held[:] = _ALL
    for database in _held:
        database._notice_a_fork()
    for database in _held:
        database._lock.acquire()
        database._disconnect()


def _after_fork_in_parent() -> None:
    while _held:
        _held.pop()._lock.release()
    _FORKING.release()


def _after_fork_in_child() -> None:
    while _held:
        _held.pop()._make_process_parts()
    _FORKING.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
