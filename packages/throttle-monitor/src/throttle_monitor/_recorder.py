"""The monitor "top": counting on the request's thread, and publishing on a thread of its own."""

import threading
from contextvars import Context
from multiprocessing.util import Finalize

from throttle_core import Decision, Limiter, Reason
from throttle_core.serving import PerProcess, Verdict, is_further_check, list_verdicts

from . import _format as stored
from ._figures import DEGRADED, KINDS, MOST_RULES, REFUSED, REQUESTS, WOULD_REFUSE
from ._publisher import Minute, Publisher
from ._summary import Tally

PUBLISH_EVERY = 2.0
LONGEST_EXIT = 5.0
"""A store's own timeout usually ends the wait sooner."""
_MOST_MINUTES = 16


class TopMonitor:
    """Gives each process a recorder of its own, so that a fork inherits no count and no lock."""

    def __init__(self, limiter: Limiter) -> None:
        self._recorder = PerProcess(lambda: Recorder(limiter))

    def record(self, decision: Decision) -> None:
        if verdicts := list_verdicts(decision):
            self._recorder.get().count(decision, verdicts)
        elif not decision.allowed and decision.reason is Reason.BLOCKED and decision.request:
            # No rule sees a blocked request, so it is counted by its address alone.
            blocked = Verdict("", decision.request.address, True, False, None)
            self._recorder.get().count(decision, [blocked])


class Recorder:
    """The counts of one process since it last published. It keeps no decision and no request.

    Its thread runs only while there is something to publish, so an idle limiter can be freed.
    """

    def __init__(self, limiter: Limiter) -> None:
        self._limiter = limiter
        self._publisher = Publisher(limiter)
        # These are looked up now, since gevent may have patched `threading` after our import.
        self._lock, self._is_exiting = threading.Lock(), threading.Event()
        self._minutes: dict[int, Minute] = {}
        self._exit_hook: Finalize[None] | None = None
        """It is set for as long as the thread runs."""

    def count(self, decision: Decision, verdicts: list[Verdict]) -> None:
        """Count one request for each rule and client, and once for all rules together."""
        now, is_degraded = self._limiter.clock(), decision.degraded
        is_new_request, would_refuse = not is_further_check(decision), False
        with self._lock:
            minute = self._minutes.get(number := int(now // 60)) or self._start_minute(number)
            for rule, client, refused, is_dry_run, banned_until in verdicts:
                totals = minute.totals.get(rule) or _ensure_totals(minute, rule)
                totals[REQUESTS] += 1
                totals[DEGRADED] += is_degraded
                tally = minute.clients.rows.get((rule, client)) or _ensure_row(minute, rule, client)
                tally.requests += 1
                tally.weight += 1
                tally.seen = now
                # Building the request costs time, and a client that is an address keeps it.
                if tally.address != client and (request := decision.request):
                    tally.address = request.address
                if is_dry_run:
                    totals[WOULD_REFUSE] += refused
                    would_refuse |= refused
                    continue
                tally.banned_until = banned_until or 0.0
                if refused:
                    totals[REFUSED] += 1
                    tally.refused += 1
                    tally.refusal_weight += 1
            totals = minute.totals[None]
            totals[REQUESTS] += is_new_request
            totals[REFUSED] += not decision.allowed
            totals[WOULD_REFUSE] += would_refuse
            totals[DEGRADED] += is_degraded and is_new_request

    def _start_minute(self, number: int) -> Minute:
        if len(self._minutes) >= _MOST_MINUTES:  # The store hangs, or the clock is racing.
            del self._minutes[next(iter(self._minutes))]
        minute = self._minutes[number] = Minute(totals={None: [0] * len(KINDS)})
        if self._exit_hook is None:
            # It is a daemon, so that a store that hangs cannot keep the process alive.
            thread = threading.Thread(target=self._run, name="throttle-top", daemon=True)
            # From Python 3.14 a thread may inherit the context, which holds the current request.
            Context().run(thread.start)
            # Unlike `atexit`, this also runs in a worker that `multiprocessing` has forked.
            self._exit_hook = Finalize(None, self._finish, (thread,), exitpriority=0)
        return minute

    def _finish(self, thread: threading.Thread) -> None:
        self._is_exiting.set()
        thread.join(LONGEST_EXIT)

    def _wait_for_turn(self) -> bool:
        """Return whether this turn is the last, because the process is exiting."""
        return self._is_exiting.wait(PUBLISH_EVERY)

    def _run(self) -> None:
        while True:
            is_last = self._wait_for_turn()
            with self._lock:
                minutes, self._minutes = self._minutes, {}
                if self._exit_hook and not (minutes or self._publisher.has_unsent()):
                    self._exit_hook.cancel()
                    self._exit_hook = None
                    return
            self._publisher.publish(minutes)
            # An exit that has just waited for a store that is down does not wait for it again.
            if is_last or (self._is_exiting.is_set() and self._publisher.is_failing):
                return


def _ensure_row(minute: Minute, rule: str, client: str) -> Tally:
    return minute.clients.ensure_row(stored.shorten_key(rule, client))


def _ensure_totals(minute: Minute, rule: str) -> list[int]:
    """An app may name rules without end. Those beyond the most count only in the sum of all."""
    name, totals = stored.shorten(rule, stored.LONGEST_RULE), [0] * len(KINDS)
    if len(minute.totals) >= MOST_RULES:
        return minute.totals.get(name, totals)
    return minute.totals.setdefault(name, totals)
