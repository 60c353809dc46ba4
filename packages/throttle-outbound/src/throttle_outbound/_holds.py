"""The slots of calls that are under way: renewed by one thread, and released however they end."""

import atexit
import logging
import queue
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from throttle_core import Decision, Limiter
from throttle_core.serving import PerProcess

_RENEWALS_PER_LEASE = 3
_LONGEST_TICK = 1.0


class Hold:
    """One call that was let through, and the slots that it holds, if any.

    Attributes:
        decision: What let the call through.
        renewed_at: When the lease of its slots began, by `time.monotonic`.
        idle_since: A transport sets this while nobody is reading the call's response.
        caller: The task or thread that is inside the call's block or function, until that ends.
    """

    def __init__(
        self, renewers: PerProcess["Renewer"], decision: Decision, wake: Callable[[], None]
    ) -> None:
        self.decision = decision
        self.renewed_at = time.monotonic()
        self.idle_since: float | None = None
        self.caller: object = None
        self._renewers, self._renewer, self._wake = renewers, renewers.get(), wake
        self._renewer.keep(self)

    def release(self) -> None:
        """Release the slots, and wake the next waiter. A second call releases nothing."""
        if self._begin_release():
            try:
                self._renewer.limiter.release(self.decision)
            finally:
                self._wake()

    async def arelease(self) -> None:
        """The async version of `release`."""
        if self._begin_release():
            try:
                await self._renewer.limiter.arelease(self.decision)
            finally:
                self._wake()

    def abandon(self) -> None:
        """Leave the release to the renewer's thread. This takes no lock, so a finalizer may."""
        self._renewer.abandon(self)

    def _begin_release(self) -> bool:
        self.caller = None
        if self._renewers.get() is not self._renewer:
            return False  # A forked child has inherited the block, but the slot is the parent's.
        if isinstance(sys.exception(), GeneratorExit):
            # The garbage collector may be closing a generator while this thread is in the store.
            self.abandon()
            return False
        self._renewer.forget(self)
        return True


class Renewer:
    """Renews the slots that one pacer holds in one process. Its thread ends when none is held.

    Async calls use the thread too, so a blocked event loop loses no slot. The core's `Keeper` would
    need a thread for each call to do that, and cannot release what a finalizer has abandoned.
    """

    def __init__(self, limiter: Limiter) -> None:
        self.limiter = limiter
        # These are looked up only now, because gevent may have patched them since the import.
        self._abandoned: queue.SimpleQueue[Hold] = queue.SimpleQueue()
        self._holds: set[Hold] = set()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def keep(self, hold: Hold) -> None:
        """Renew a call's slots until it is released."""
        if (lease := hold.decision.lease) is None:
            return
        with self._lock:
            self._holds.add(hold)
            if self._thread is None or not self._thread.is_alive():
                tick = min(lease / _RENEWALS_PER_LEASE / 2, _LONGEST_TICK)
                self._thread = threading.Thread(
                    target=self._run, args=[tick], name="throttle-outbound", daemon=True
                )
                # Python 3.12 starts no thread during exit. A last call then goes unrenewed.
                with suppress(RuntimeError):
                    self._thread.start()
                    atexit.register(self._release_all)

    def forget(self, hold: Hold) -> None:
        self._holds.discard(hold)

    def abandon(self, hold: Hold) -> None:
        if hold in self._holds:
            self._abandoned.put(hold)

    def advance_clock(self, until: float) -> None:
        """Move a fake clock, in steps that let no slot's lease run out."""
        clock: Any = self.limiter.clock
        while (seconds := round(until - clock(), 3)) > 0:
            holds = self._holds.copy()
            leases = filter(None, (hold.decision.lease for hold in holds))
            clock.advance(min([seconds, *(lease / _RENEWALS_PER_LEASE for lease in leases)]))
            for hold in holds:
                self.limiter.renew(hold.decision)

    def _release_all(self) -> None:
        """A script that ends with a response open must not keep other workers out for a lease."""
        for hold in self._holds.copy():
            hold.release()

    def _run(self, tick: float) -> None:
        while True:
            with suppress(queue.Empty):
                self._abandoned.get(timeout=tick).release()
            with self._lock:
                if not self._holds:
                    self._thread = None
                    atexit.unregister(self._release_all)
                    return
            for hold in self._holds.copy():
                self._renew_or_release(hold)

    def _renew_or_release(self, hold: Hold) -> None:
        now, lease, idle_since = time.monotonic(), hold.decision.lease, hold.idle_since
        if lease is None:  # It is released, perhaps by the app's own call to the limiter.
            self.forget(hold)
        elif idle_since is not None and now - idle_since >= lease:
            # An httpx response is in a reference cycle, so a dropped one may never be finalized.
            logging.getLogger("throttle").warning(
                "A streamed response has gone unread for %g s, so its slot is released. Close "
                "every response, or give the pacer a longer lease=.",
                lease,
            )
            hold.release()
        elif now - hold.renewed_at >= lease / _RENEWALS_PER_LEASE:
            hold.renewed_at = now
            self.limiter.renew(hold.decision)
