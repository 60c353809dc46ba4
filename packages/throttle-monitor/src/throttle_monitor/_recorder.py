"""The monitor "top": counting on the request's thread, and publishing on a thread of its own."""

import logging
import threading
from contextvars import Context
from multiprocessing.util import Finalize
from random import randrange
from typing import NamedTuple

from throttle_core import Decision, Limiter, Quota, Reason
from throttle_core.serving import PerProcess

from . import _format as stored
from ._summary import Summary, Tally

PUBLISH_EVERY = 2.0
LONGEST_EXIT = 5.0
"""A store's own timeout usually ends the wait sooner."""
_MOST_MINUTES = 16
_log = logging.getLogger("throttle")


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
            (
                stored.shorten(rule, stored.LONGEST_RULE),
                stored.shorten(client, stored.LONGEST_CLIENT),
            )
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


class Page(NamedTuple):
    """A page that this process has claimed, and the value that it left there."""

    name: str
    value: bytes | None


class Publisher:
    """Adds one process's counts to its pages in the store, on the recorder's thread.

    The counts that it has published are kept in the store alone, so `clear()` forgets them.

    Attributes:
        unsent: For each minute, the counts that the store has not been sent yet.
        is_failing: Whether the last attempt to publish failed.
    """

    def __init__(self, limiter: Limiter) -> None:
        self._limiter = limiter
        self.unsent: dict[int, Summary] = {}
        self._pages: dict[int, Page] = {}
        self.is_failing = False

    def publish(self, summaries: dict[int, Summary]) -> None:
        """Send these counts, and any that are left from before. It raises nothing."""
        for minute, summary in summaries.items():
            self.unsent.setdefault(minute, Summary()).merge(summary)
        try:
            now = self._limiter.clock()
            self.unsent = {m: each for m, each in self.unsent.items() if _is_kept(m, now)}
            self._pages = {m: each for m, each in self._pages.items() if _is_kept(m, now)}
            for minute in sorted(self.unsent, reverse=True):
                self._send(minute, _find_expiry(minute) - now)
        except Exception as error:
            if not self.is_failing:
                _log.warning('The monitor "top" cannot publish, and will keep trying: %s', error)
            self.is_failing = True
        else:
            self.is_failing = False

    def _send(self, minute: int, ttl: float) -> None:
        page = self._pages.get(minute)
        # If the page has changed, the store was cleared, and the page may be another's by now.
        if page is None or self._limiter.shared(page.name).get() != page.value:
            page = self._pages[minute] = self._claim_page(minute, ttl)
        # A swap that raises may still have been made, so its counts are never sent again.
        counts = self.unsent.pop(minute)
        summary = stored.decode_page(minute, page.value)
        summary.merge(counts)
        value = stored.encode_page(minute, summary)
        if self._limiter.shared(page.name).swap(page.value, value, ttl):
            self._pages[minute] = Page(page.name, value)
        else:
            self.unsent[minute] = counts

    def _claim_page(self, minute: int, ttl: float) -> Page:
        index = self._limiter.shared(stored.name_index(minute))
        while (number := stored.decode_index(minute, value := index.get())) < stored.MOST_PAGES:
            if index.swap(value, stored.encode_index(minute, number + 1), ttl):
                break
        else:
            # Processes then share pages, which keeps the size bounded and still counts them all.
            number = randrange(stored.MOST_PAGES)
        name = stored.name_page(minute, number)
        return Page(name, self._limiter.shared(name).get())


def _find_expiry(minute: int) -> int:
    return (minute + 1) * 60 + stored.KEPT_SECONDS


def _is_kept(minute: int, now: float) -> bool:
    """A minute that lies well ahead was counted before the clock stepped back."""
    return (minute - 1) * 60 <= now <= _find_expiry(minute) - 1
