"""The one thread that finishes what sync callers could not wait for."""

import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from redis import exceptions

from ._steps import MAX_DEFERRED
from ._sync_connection import SyncConnection

_MAX_CONNECTIONS = 256
_PAUSE = 0.01


class _LateCall(NamedTuple):
    connection: SyncConnection
    until: float
    on_reply: Callable[[Any], None]


class CleanupThread:
    """Waits for late replies and runs deferred jobs. The thread exists only while it has work."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._is_stopping = False
        self._late: deque[_LateCall] = deque()
        self._jobs: deque[Callable[[], None]] = deque(maxlen=MAX_DEFERRED)

    def watch(
        self, connection: SyncConnection, until: float, on_reply: Callable[[Any], None]
    ) -> None:
        """Pass the connection's reply to `on_reply`, or close it if none comes in time."""
        self._late.append(_LateCall(connection, until, on_reply))
        self._start()

    def defer(self, job: Callable[[], None]) -> None:
        self._jobs.append(job)
        self._start()

    def stop(self, timeout: float) -> None:
        """Give the thread some seconds to finish, and then have it drop what is left."""
        if thread := self._thread:
            thread.join(timeout)
        with self._lock:
            self._is_stopping = self._thread is not None

    def _start(self) -> None:
        with self._lock:
            if self._thread is None:
                thread = threading.Thread(
                    target=self._work, name="throttle-redis-cleanup", daemon=True
                )
                try:
                    thread.start()
                except RuntimeError:  # The process has too many threads, or is exiting.
                    self._drop_work()
                else:
                    self._thread = thread

    def _work(self) -> None:
        while self._goes_on():
            for _ in range(len(self._late)):
                self._check(self._late.popleft())
            if not self._jobs:
                time.sleep(_PAUSE)
                continue
            with suppress(Exception):  # The slots then wait out their lease.
                self._jobs.popleft()()

    def _goes_on(self) -> bool:
        with self._lock:
            if self._is_stopping:
                self._drop_work()
            if not self._late and not self._jobs:
                self._thread, self._is_stopping = None, False
            return self._thread is not None

    def _check(self, late: _LateCall) -> None:
        try:
            late.on_reply(late.connection.receive(deadline=0))
        except exceptions.TimeoutError:
            if time.monotonic() < late.until and len(self._late) < _MAX_CONNECTIONS:
                self._late.append(late)
            else:
                late.connection.close()
        except Exception:
            late.connection.close()

    def _drop_work(self) -> None:
        self._jobs.clear()
        while self._late:
            self._late.popleft().connection.close()
