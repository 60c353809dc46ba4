"""Nothing public tells that a request has begun to wait for a slot."""

from .processes import wait_until


def count_waiters(limiter):
    lines = limiter.engine.store.lines.get()._lines
    return sum(len(line.waiters) for line in [*lines.values()])


def wait_for_waiters(limiter, count):
    wait_until(lambda: count_waiters(limiter) == count, f"{count} waiters")
