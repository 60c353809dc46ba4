"""The monitor "top": counting on the request's thread, and publishing on a thread of its own."""

import threading
from contextvars import Context
from multiprocessing.util import Finalize

from throttle_core import Decision, Limiter, Quota, Reason
from throttle_core.serving import PerProcess

from ._format import LONGEST_CLIENT, LONGEST_RULE, shorten
from ._publisher import Publisher
from ._summary import Summary, Tally

PUBLISH_EVERY = 2.0
LONGEST_EXIT = 5.0
"""A store's own timeout usually ends the wait sooner."""
_MOST_MINUTES = 16


class TopMonitor:
    """Gives each process a recorder of its own, so that a fork inherits no count and no lock."""

    def __init__(self, limiter: Limiter) -> None:
        self._recorder = PerProcess(lambda: Recorder(limiter))

    def record(self, decision: Decision) -> None:
        if quotas := decision.quotas:
            self._recorder.get().count(decision, quotas)
        elif not decision.allowed and decision.reason is Reason.BLOCKED:
            self._recorder.get().count_blocked(decision)


class Recorder:
    """The counts of one process since it last published. It keeps no decision and no request.

    Its thread runs only while there is something to publish, so an idle limiter can be freed.
    """

    def __init__(self, limiter: Limiter) -> None:
        self._limiter = limiter
        self._publisher = Publisher(limiter)
        # These are looked up now, since gevent may have patched `threading` after our import.
        self._lock, self._is_exiting = threading.Lock(), threading.Event()
        self._summaries: dict[int, Summary] = {}
        self._exit_hook: Finalize[None] | None = None
        """It is set for as long as the thread runs."""

    def count(self, decision: Decision, quotas: tuple[Quota, ...]) -> None:
        """Count one request for each rule and client, however many rates the rule has."""
        now = self._limiter.clock()
        with self._lock:
            tally, is_refused = None, False
            for quota in quotas:
                previous, tally = tally, self._ensure_row(quota.rule, quota.client, now)
                if tally is not previous:  # The rates of one rule and client are adjacent.
                    is_refused = False
                    tally.requests += 1
                    tally.weight += 1
                    tally.seen = now
                    # Building the request costs time, and a client that is an address keeps it.
                    if tally.address != quota.client and (request := decision.request):
                        tally.address = request.address
                if not quota.dry_run:
                    tally.banned_until = quota.banned_until or 0.0
                    if quota.refused and not is_refused:
                        is_refused = True
                        tally.refused += 1
                        tally.refusal_weight += 1

    def count_blocked(self, decision: Decision) -> None:
        """No rule sees a blocked request, so it is counted by its address alone."""
        if request := decision.request:
            now = self._limiter.clock()
            with self._lock:
                tally = self._ensure_row("", request.address, now)
                tally.add(Tally(1, 1, 1, 1, request.address, seen=now))

    def _ensure_row(self, rule: str, client: str, now: float) -> Tally:
        minute = int(now // 60)
        summary = self._summaries.get(minute) or self._start_summary(minute)
        return summary.rows.get((rule, client)) or summary.ensure_row(
            (shorten(rule, LONGEST_RULE), shorten(client, LONGEST_CLIENT))
        )

    def _start_summary(self, minute: int) -> Summary:
        if len(self._summaries) >= _MOST_MINUTES:  # The store hangs, or the clock is racing.
            del self._summaries[next(iter(self._summaries))]
        summary = self._summaries[minute] = Summary()
        if self._exit_hook is None:
            # It is a daemon, so that a store that hangs cannot keep the process alive.
            thread = threading.Thread(target=self._run, name="throttle-top", daemon=True)
            # From Python 3.14 a thread may inherit the context, which holds the current request.
            Context().run(thread.start)
            # Unlike `atexit`, this also runs in a worker that `multiprocessing` has forked.
            self._exit_hook = Finalize(None, self._finish, (thread,), exitpriority=0)
        return summary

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
                summaries, self._summaries = self._summaries, {}
                if self._exit_hook and not (summaries or self._publisher.unsent):
                    self._exit_hook.cancel()
                    self._exit_hook = None
                    return
            self._publisher.publish(summaries)
            # An exit that has just waited for a store that is down does not wait for it again.
            if is_last or (self._is_exiting.is_set() and self._publisher.is_failing):
                return
