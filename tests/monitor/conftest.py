import threading
from secrets import token_hex

import pytest

from throttle_core import Limiter
from throttle_monitor import _recorder


class Turns:
    """Stands in for the publishing threads' wait, so that a test says when 2 s have passed."""

    def __init__(self):
        self._changed = threading.Condition()
        self._before = set(threading.enumerate())
        self._asleep = set()

    def wait(self):
        with self._changed:
            self._asleep.add(me := threading.current_thread())
            self._changed.notify_all()
            if me not in self._before:
                self._changed.wait_for(lambda: me not in self._asleep)
        return me in self._before  # The thread of an earlier test ends.

    def list_threads(self):
        return [t for t in set(threading.enumerate()) - self._before if t.name == "throttle-top"]

    def __call__(self):
        """Wake every thread once, and wait until each is asleep again or has ended."""
        with self._changed:
            self._wait_until_asleep()
            self._asleep.clear()
            self._changed.notify_all()
            self._wait_until_asleep()

    def _wait_until_asleep(self):
        for _ in range(30_000):
            if self._asleep >= set(self.list_threads()):
                return
            self._changed.wait(0.002)
        pytest.fail("a publishing thread is stuck")


@pytest.fixture
def publish(monkeypatch):
    turns = Turns()
    monkeypatch.setattr(_recorder.Recorder, "_wait_for_turn", turns.wait)
    monkeypatch.setattr(_recorder.Recorder, "_finish", lambda *_: None)
    return turns


@pytest.fixture
def worker(clock, publish):
    """Makes limiters that share a namespace. Each has a monitor of its own, like a process."""
    namespace, made = token_hex(6), []

    def make(**options):
        made.append(
            Limiter(**{"clock": clock, "namespace": namespace, "monitor": "top", **options})
        )
        return made[-1]

    yield make
    clock.advance(26 * 3600)  # What a test left unsent is then dropped.
    publish()
    publish()
    assert publish.list_threads() == []
    for limiter in made:
        limiter.close()
