"""A process's one handle on a server's files, and the lock that it takes for each call.

LMDB's own lock has no timeout, so it is off, and `lockf` stands around each transaction. The system
frees that lock if its holder is killed, and LMDB never changes a page in place, so a transaction
that was cut short leaves no trace.
"""

import errno
import logging
import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from fcntl import LOCK_EX, LOCK_NB, LOCK_UN, lockf
from pathlib import Path
from typing import Any

import lmdb

from throttle_core import StoreError

from . import _files as files
from . import _table as table
from ._servers import Server

SIZE = 32 * 1024 * 1024
"""The most that a server's file takes: half of the shared memory that a container has."""
# Shares of the size. LMDB needs free pages even to delete, so calls stop short of the end.
_NEARLY_FULL, _FULL, _OVERFULL = 0.55, 0.7, 0.85
_CALLS_BETWEEN_SWEEPS = 256
_CALLS_BETWEEN_EVICTIONS = 8
_MOST_RESIDENTS = 1000
_WARN_EVERY = 300

Work = Callable[[table.Transaction, float, bytes, Any], Any]


class Database:
    """The states of all the limiters of one server.

    Attributes:
        arrivals: Keys and values to add with the next call, where there is no such key yet.
        residents: The same, to add again if the files have been deleted.
        is_stuck: Whether the last wait for the lock timed out.
    """

    def __init__(self, server: Server, is_worker: bool) -> None:
        self.server, self._is_worker = server, is_worker
        self.arrivals: deque[tuple[bytes, bytes]] = deque()
        self.residents: deque[tuple[bytes, bytes]] = deque(maxlen=_MOST_RESIDENTS)
        self._lock = threading.Lock()
        self._descriptor = -1
        self._environment: Any = None
        self._inodes: list[int] = []
        self._checked_at = self._warned_at = float("-inf")
        self._calls_until_upkeep = 0
        self.is_stuck = False

    def attempt(self, work: Work, limiter: bytes, argument: object, timeout: float) -> Any:
        """Do some work in a transaction. Wait only for this process's other threads, if at all.

        Raises:
            BlockingIOError: The lock is taken, and nothing was done.
            StoreError: The files cannot be used, or another thread's call does not end.
        """
        if not self._lock.acquire(True, timeout):
            raise self.report_timeout(timeout) if timeout else BlockingIOError
        try:
            clock = time.monotonic()
            if clock > self._checked_at + 1:
                self._keep_open(clock)
            lockf(self._descriptor, LOCK_EX | LOCK_NB, 1)
            try:
                self.is_stuck = False
                self._calls_until_upkeep -= 1
                is_due = self._calls_until_upkeep < 0 or self.arrivals
                has_evicted = is_due and self._keep_up(clock)
                with self._environment.begin(write=True) as txn:
                    result = work(txn, clock, limiter, argument)
            finally:
                lockf(self._descriptor, LOCK_UN, 1)
        except BlockingIOError:
            raise
        except (lmdb.Error, OSError) as error:
            raise self._explain(error) from error
        finally:
            self._lock.release()
        if has_evicted:
            self._warn_of_eviction(clock)
        return result

    def close(self, timeout: float) -> None:
        """Close the files, unless a call goes on for longer than this. The next call opens them."""
        if self._lock.acquire(timeout=timeout):
            try:
                self._close()
            finally:
                self._lock.release()

    def report_timeout(self, waited: float) -> StoreError:
        self.is_stuck = True
        return StoreError(
            f"a worker of {self.server.address} is holding the counts locked; it may have "
            "been stopped, as by a debugger",
            waited=waited,
            unsent=True,
        )

    def _keep_open(self, clock: float) -> None:
        """The files may be deleted at any time, as systemd does when their owner logs out."""
        # A server that is killed leaves its files, so whoever watches it must keep checking.
        if not self._is_worker or self._descriptor < 0 or self._read_inodes() != self._inodes:
            self._close()
            folder = files.find_folder(may_create=self._is_worker) or Path("/nonexistent")
            self._path = files.locate(folder, self.server)
            if self._is_worker:
                self._descriptor = files.open_as_worker(self._path, self.server)
            else:
                files.remove_if_ended(self._path)
                self._descriptor = os.open(self._path, os.O_RDWR)
            self._inodes = self._read_inodes()
            self.arrivals.extend(self.residents.copy())
        self._checked_at = clock

    def _read_inodes(self) -> list[int]:
        inodes = []
        with suppress(OSError):  # Another user may have taken the name of a deleted folder.
            inodes.append(self._path.stat().st_ino)
            if self._environment is not None:
                inodes.append(self._path.with_suffix(".lmdb").stat().st_ino)
        return inodes

    def _keep_up(self, clock: float) -> bool:
        """The work that only some calls do. Returns whether it evicted a live state."""
        self._calls_until_upkeep = 0  # In case it fails.
        if self._environment is None:
            # No writemap. It would save a fifth of a hit's time, but a full /dev/shm would then be
            # a SIGBUS instead of an error.
            self._environment = lmdb.open(
                str(self._path.with_suffix(".lmdb")),
                map_size=SIZE,
                mode=0o600,
                subdir=False,
                lock=False,
                sync=False,
                metasync=False,
                meminit=False,
            )
            self._inodes = self._read_inodes()
        with self._environment.begin(write=True) as txn:
            while self.arrivals:
                txn.put(*self.arrivals.popleft(), overwrite=False)
            used = txn.stat()
            pages = used["branch_pages"] + used["leaf_pages"] + used["overflow_pages"]
            share = pages * used["psize"] / SIZE
            has_evicted = table.thin(txn, clock, share > _FULL)
        if share > _OVERFULL:
            raise lmdb.MapFullError("it is filling faster than it can evict")
        is_nearly_full = share > _NEARLY_FULL
        self._calls_until_upkeep = (
            _CALLS_BETWEEN_EVICTIONS if is_nearly_full else _CALLS_BETWEEN_SWEEPS
        )
        return has_evicted

    def _explain(self, error: Exception) -> StoreError:
        self._calls_until_upkeep = 0
        is_full = isinstance(error, lmdb.MapFullError | lmdb.DiskError)
        is_full = is_full or getattr(error, "errno", None) == errno.ENOSPC
        if isinstance(error, FileNotFoundError) and not self._is_worker:
            return StoreError(f"the server at {self.server.address} has ended")
        return StoreError(
            f"the counts of {self.server.address}: {error}", full=is_full, unsent=True
        )

    def _warn_of_eviction(self, clock: float) -> None:
        if clock > self._warned_at + _WARN_EVERY:
            self._warned_at = clock
            logging.getLogger("throttle").warning(
                "The default store is full at %d MB, and is forgetting clients that have used "
                "little. To keep more, use Redis or PostgreSQL.",
                SIZE >> 20,
            )

    def _close(self) -> None:
        environment, descriptor = self._environment, self._descriptor
        self._environment, self._descriptor, self._calls_until_upkeep = None, -1, 0
        self._checked_at = float("-inf")
        if environment is not None:
            environment.close()
        if descriptor >= 0:
            os.close(descriptor)
