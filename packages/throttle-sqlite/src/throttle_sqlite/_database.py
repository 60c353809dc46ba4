"""This process's one connection to the file, shared by its threads and safe across a fork."""

import asyncio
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

from ._file import connect, explain, primary_code

_Result = TypeVar("_Result")
_BUSY = (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


class Database:
    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        self._connection: sqlite3.Connection | None = None
        self._wrote_at = 0.0
        self._make_thread_parts()
        with _FORKING:
            _ALL.add(self)

    def __del__(self) -> None:
        self._disconnect()

    def run(
        self, work: Callable[[sqlite3.Connection], _Result], asked_at: float | None = None
    ) -> _Result:
        """Do some work, starting it again for as long as another process holds the file."""
        asked_at = asked_at or time.monotonic()
        while True:
            try:
                with self._lock:
                    self._connection = self._connection or connect(self._path)
                    with self._connection:
                        result = work(self._connection)
                        if self._connection.in_transaction:
                            self._wrote_at = time.monotonic()
                    return result
            except (sqlite3.Error, OSError) as error:
                if primary_code(error) not in _BUSY:
                    self.close()
                    raise explain(error, self._path) from error
                # Time in a queue that moves is load, not an outage, and does not count.
                if time.monotonic() - max(asked_at, self._wrote_at) > self._timeout:
                    message = f"{self._path} was locked for more than {self._timeout} s"
                    raise StoreError(message, waited=self._timeout) from error
            # SQLite's own waiting backs off to 100 ms, which starves whoever has waited longest.
            time.sleep(random.uniform(0.0001, 0.002))

    async def arun(self, work: Callable[[sqlite3.Connection], _Result]) -> _Result:
        loop = asyncio.get_running_loop()
        return await loop.run_in_executor(self._thread, self.run, work, time.monotonic())

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    async def aclose(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._thread, self.close)

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def _make_thread_parts(self) -> None:
        self._lock = Lock()
        # Its thread starts at the first async call. The loop's own pool may be full of app work.
        self._thread = ThreadPoolExecutor(1, "throttle-sqlite")


# A connection carried across a fork can corrupt the file, even if the child only closes it. So
# all are closed before one, and each side opens its own at its next call.
_ALL: WeakSet[Database] = WeakSet()
_FORKING = Lock()
_held: list[Database] = []


def _before_fork() -> None:
    _FORKING.acquire()
    _held[:] = _ALL
    for database in _held:
        database._lock.acquire()
        database._disconnect()


def _after_fork_in_parent() -> None:
    while _held:
        _held.pop()._lock.release()
    _FORKING.release()


def _after_fork_in_child() -> None:
    while _held:
        _held.pop()._make_thread_parts()
    _FORKING.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
