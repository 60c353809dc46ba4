"""State that must not cross a fork."""

import threading
from collections.abc import Callable
from os import getpid
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class PerProcess(Generic[_Value]):
    """A value that each process makes for itself when it first needs one, such as a lock or a pool.

    It works however the process was forked: uWSGI, for one, can fork without telling Python. Under
    `gunicorn -k gevent --preload`, the value is made after gevent has patched the standard library.

    Examples:
        >>> queue = PerProcess(list)
        >>> queue.get().append("job")
        >>> queue.get()
        ['job']
    """

    def __init__(self, make: Callable[[], _Value]) -> None:
        """Take the function that makes the value. Threads that race may each call it."""
        self._make = make
        # A parent's value is kept, because its finalizer might close what the parent still uses.
        self._by_process: dict[int, _Value] = {}

    def get(self) -> _Value:
        """Return this process's value."""
        try:
            return self._by_process[getpid()]
        except KeyError:
            pass
        return self._by_process.setdefault(getpid(), self._make())


def make_lock() -> "PerProcess[threading.Lock]":
    """A child has none of its parent's other threads, so a lock that one held would stay held."""
    return PerProcess(lambda: threading.Lock())  # Looked up late, for gevent's sake.
