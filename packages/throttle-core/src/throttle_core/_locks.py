"""A lock that a fork cannot leave held."""

from os import getpid
from threading import Lock


class ProcessLock:
    """Use it as `with lock():`. Each process has its own, however that process was forked.

    A child has none of its parent's other threads, so a lock that one of them held would stay so.
    """

    def __init__(self) -> None:
        self._by_process: dict[int, Lock] = {}

    def __call__(self) -> Lock:
        pid = getpid()
        return self._by_process.get(pid) or self._by_process.setdefault(pid, Lock())
