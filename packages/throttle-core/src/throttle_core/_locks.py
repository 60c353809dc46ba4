"""A lock that a fork cannot leave held."""

from os import getpid
from threading import Lock

_LONGER_THAN_ANY_HOLD = 0.5


class ProcessLock:
    """Use it as `with lock.get():`. It works in every process, however that process was forked.

    A child has none of its parent's other threads, so a lock that one of them held would stay so.
    To ask which process this is costs a system call, so that is left until the lock is found held.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._by_process = {getpid(): self._lock}

    def get(self) -> Lock:
        if not self._lock.locked():
            return self._lock
        pid, lock = getpid(), self._lock
        if pid not in self._by_process:
            if lock.acquire(timeout=_LONGER_THAN_ANY_HOLD):
                lock.release()
            else:
                lock = Lock()
            self._lock = self._by_process.setdefault(pid, lock)
        return self._by_process[pid]
