"""Calling `on_threshold` where it can write through the ORM.

A threshold is reported only once. So the function must not run on an event loop, where the ORM
raises, or in the transaction of `ATOMIC_REQUESTS`, which a refusal rolls back. Such a call is put
off until a request ends, which Django signals on a thread and outside that transaction.
"""

import logging
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial, wraps

from django.core.signals import request_finished, request_started
from django.db import close_old_connections, connections

from throttle_core import Quota
from throttle_core.serving import find_loop

OnThreshold = Callable[[Quota, int], object]

# Threads can share a deque without a lock.
_running: deque[None] = deque()
_due: deque[Callable[[], object]] = deque()


def put_off_if_unsafe(on_threshold: OnThreshold) -> OnThreshold:
    request_started.connect(_note_start)
    request_finished.connect(_report_due)
    # Django must close its connections after the reports, or one that they open would stay open.
    if request_finished.disconnect(close_old_connections):
        request_finished.connect(close_old_connections)

    @wraps(on_threshold)
    def report(quota: Quota, percent: int) -> object:
        is_atomic = any(each.in_atomic_block for each in connections.all(initialized_only=True))
        if _running and (is_atomic or find_loop()):
            _due.append(partial(on_threshold, quota, percent))
            return None
        return on_threshold(quota, percent)

    return report


def _note_start(**_: object) -> None:
    _running.append(None)


def _report_due(**_: object) -> None:
    with suppress(IndexError):  # It is the request that made the site, and began before this.
        _running.pop()
    with suppress(IndexError):
        while True:
            report = _due.popleft()
            try:
                report()
            except Exception:
                logging.getLogger("throttle").exception("on_threshold raised, and is not retried.")
