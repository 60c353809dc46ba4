"""The thread that makes a process's calls to PostgreSQL, sync and async alike.

Calls that wait at the same time share one transaction. So a process needs one connection, and a
flood on one key takes that key's lock once for many calls. A thread also lets a caller stop waiting
at its deadline, even during a name lookup, and keeps a blocked event loop from holding locks.
"""

import queue
import threading
from collections import deque

from throttle_core import Outcome

from ._calls import Call, Clear, Close, Get, KeyCall
from ._executor import Executor
from ._settings import Settings

_SECONDS_IDLE_BEFORE_CLOSING = 60.0
_SECONDS_BETWEEN_CLEANUPS = 0.2
_MOST_KEYS = 64  # By default, the server sets aside room for this many locks for each connection.
_MOST_CALLS = 256  # This keeps the locks from being held for more than a few milliseconds.


class Worker:
    """A queue of calls, and a thread that runs from a call until it is closed or long idle."""

    def __init__(self, settings: Settings) -> None:
        self._inbox: queue.SimpleQueue[Call] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._waiting: deque[Call] = deque()  # Only the thread uses this.
        self._executor = Executor(settings)
        self.explain = self._executor.explain

    @property
    def is_running(self) -> bool:
        """A thread that has died, for whatever reason, is replaced at the next call."""
        thread = self._thread
        return thread is not None and thread.is_alive()

    def submit(self, call: Call) -> None:
        """Queue a call, from any thread. Its future gets its result or a `StoreError`."""
        with self._lock:
            if not self.is_running:
                self._thread = threading.Thread(
                    target=self._serve, name="throttle-postgres", daemon=True
                )
                self._thread.start()
            self._inbox.put(call)

    def undo(self, outcome: Outcome) -> None:
        """Give back the slots that were taken for a caller who has stopped waiting."""
        self._executor.owe(outcome.undo())
        self.submit(Get([]))  # Owed releases go out with the next call.

    def dismiss(self) -> None:
        """Let the thread end. This takes no lock, so the garbage collector may call it."""
        self._inbox.put(Close())

    def _serve(self) -> None:
        while self._take_turn():
            pass

    def _take_turn(self) -> bool:
        """Run what is next in the queue, and return whether the thread goes on."""
        self._receive_calls()
        match self._waiting[0] if self._waiting else None:
            case Close():
                return self._close(self._waiting.popleft())
            case Clear() as call:
                self._waiting.popleft()
                self._executor.clear(call)
            case _:
                self._executor.run(self._take_group())
                self._executor.do_chores()
        return True

    def _receive_calls(self) -> None:
        """Wait until there is something to do, and move the new calls to `_waiting`."""
        if not self._waiting:
            has_cleanup = self._executor.has_cleanup
            wait = _SECONDS_BETWEEN_CLEANUPS if has_cleanup else _SECONDS_IDLE_BEFORE_CLOSING
            try:
                self._waiting.append(self._inbox.get(timeout=wait))
            except queue.Empty:
                if not has_cleanup:
                    self._waiting.append(Close())
        while not self._inbox.empty():
            self._waiting.append(self._inbox.get())

    def _take_group(self) -> list[KeyCall]:
        group: list[KeyCall] = []
        keys: set[str] = set()
        while self._waiting and isinstance(call := self._waiting[0], KeyCall):
            keys.update(call.keys)
            if group and (len(keys) > _MOST_KEYS or len(group) == _MOST_CALLS):
                break
            group.append(call)
            self._waiting.popleft()
        return group

    def _close(self, call: Call) -> bool:
        self._executor.close()
        with self._lock:
            goes_on = bool(self._waiting) or not self._inbox.empty()
            if not goes_on:
                self._thread = None
        call.answer(None)
        return goes_on
