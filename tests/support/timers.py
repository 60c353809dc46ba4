"""`threading.Timer` on the fake clock."""

import threading


class FakeTimers:
    """While this is installed, a timer runs only when `advance` passes its time."""

    def __init__(self, clock, monkeypatch):
        self.clock, self.pending, self.started = clock, {}, 0
        timers = self

        class Timer(threading.Timer):
            def start(self):
                timers.pending[self] = clock() + self.interval
                timers.started += 1

            def cancel(self):
                timers.pending.pop(self, None)

        monkeypatch.setattr(threading, "Timer", Timer)

    def advance(self, seconds):
        end = self.clock() + seconds
        while (
            self.pending and self.pending[timer := min(self.pending, key=self.pending.get)] <= end
        ):
            self.clock.advance(max(self.pending.pop(timer) - self.clock(), 0))
            timer.function(*timer.args)
        self.clock.advance(end - self.clock())
