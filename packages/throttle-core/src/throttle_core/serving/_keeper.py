"""Keeping slots safe: leases are renewed by a timer, and a cancelled task loses no release."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any
from weakref import WeakMethod

from .._checking.decision import Decision, check_decision
from .._limiter import Limiter
from ._loops import start_task, wait_for_any

_RENEWALS_PER_LEASE = 3
_LONGEST_WAIT_FOR_A_VIEW = 0.25


class Keeper:
    """Renews a request's slots while the request runs, until you call `release` or `stop`.

    That includes the slots of calls that join the request later. No timer starts until there is a
    slot to renew.
    """

    _is_stopped = False
    _idle_renewals: int | None = None
    """How many renewals there have been since the app's code last ran. None while it runs."""
    _renewal: Any = None

    def __init__(
        self, limiter: Limiter, decision: Decision, loop: Any = None, threads: Any = None
    ) -> None:
        """Start to renew. With neither `loop` nor `threads`, nothing is renewed.

        Args:
            limiter: The limiter that made the decision.
            decision: The request's decision.
            loop: The running asyncio loop, if the request is served by one.
            threads: The `threading` module, to renew on its timers and not on the loop's. It is the
                module and not a class, because gevent may patch it later.
        """
        self._limiter, self._loop, self._threads = limiter, loop, threads
        self._timers: dict[float, Any] = {}
        """By the length of their lease, so that a shorter lease never puts a renewal off."""
        self._decision = check_decision(decision)
        self._decision._on_lease = self._wake
        self._wake()

    def pause(self) -> None:
        """Note that the app's code has stopped running, and the WSGI server has the response.

        A server may never close that, so renewal ends after one more lease unless it is resumed.
        """
        if self._threads is not None:
            self._idle_renewals = 0

    def resume(self) -> None:
        """Note that the app's code runs again, to make a chunk of the body."""
        self._idle_renewals = None
        if not self._timers:
            self._wake()

    async def release(self, after: Callable[[], Awaitable[object]] | None = None) -> None:
        """Stop renewing, and release the slots. This goes on even if the caller is cancelled.

        Args:
            after: Waits for a view that may still be running, such as on a thread. The slots are
                held until it returns, but the caller is not kept waiting long for that.
        """
        if after is None and not self._timers and self._decision.lease is None:
            self.stop()
        elif self._loop is None:
            await self._releasing(after)
        else:
            task = start_task(self._loop, self._releasing(after))
            await wait_for_any([task], _LONGEST_WAIT_FOR_A_VIEW if after else None)

    def stop(self) -> None:
        """Stop renewing, from any thread. The caller then releases the slots itself."""
        self._is_stopped, self._decision._on_lease = True, None
        if self._timers:
            self._run_with_timers(self._cancel)

    async def _releasing(self, after: Callable[[], Awaitable[object]] | None) -> None:
        with suppress(Exception):
            if after is not None:
                await after()
        self.stop()
        if self._renewal is not None:
            await self._renewal
        await self._limiter.arelease(self._decision)

    def _wake(self) -> None:
        if self._decision.lease:
            self._run_with_timers(self._schedule)

    def _run_with_timers(self, step: Callable[[], None]) -> None:
        """A loop's timers may be touched only from its own thread."""
        if self._threads is not None:
            step()
        elif self._loop is not None and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(step)

    def _schedule(self) -> None:
        if self._is_stopped or not (lease := self._decision.lease) or lease in self._timers:
            return
        seconds = lease / _RENEWALS_PER_LEASE
        if self._threads is None:
            self._timers[lease] = self._loop.call_later(seconds, self._renew, lease)
            return
        # A cancelled timer's thread lives on for a moment, and must not keep the request alive.
        renew = WeakMethod(self._renew)
        timer = self._threads.Timer(seconds, lambda: (method := renew()) and method(lease))
        self._timers[lease] = timer
        timer.daemon = True
        with suppress(RuntimeError):  # With no thread to be had, the slot still lasts one lease.
            timer.start()

    def _cancel(self) -> None:
        timers, self._timers = self._timers, {}
        for timer in [*timers.values()]:
            timer.cancel()

    def _renew(self, lease: float) -> None:
        self._timers.pop(lease, None)
        if (idle := self._idle_renewals) is not None:
            self._idle_renewals = idle + 1
        if self._is_stopped or (idle or 0) >= _RENEWALS_PER_LEASE:
            return
        self._schedule()
        if self._threads is not None:
            self._limiter.renew(self._decision)
        elif self._renewal is None or self._renewal.done():
            self._renewal = start_task(self._loop, self._limiter.arenew(self._decision))
