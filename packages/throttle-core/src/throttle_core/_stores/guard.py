"""The limiter's two ways to its store: guarded for counting, and direct for all else."""

from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from threading import Lock
from typing import Any, cast

from .._base.errors import ConfigError, StoreError, make_warn_once
from .._base.lines import Lines
from .._base.processes import PerProcess, make_lock
from .._counting.advance import Outcome, advance
from .._counting.batch import Batch
from .breaker import Breaker
from .memory import MemoryStore
from .protocol import Step, Steps, Store
from .refusals import CachedRefusals, FutureStates, LocalCounts

_FAILED: Any = object()
_MOST_UNSENT = 2000
_SENT_WITH_ONE_CALL = 32

Retry = Callable[[int], Steps[object]]
"""From the time, to the steps that make a change which was never sent."""


class GuardedStore:
    """A store behind a circuit breaker and cached refusals, with local counts for an outage."""

    def __init__(self, store: Store, store_url: str, is_default: bool) -> None:
        self.unguarded = store
        self.location = store_url if store_url and not isinstance(store, MemoryStore) else id(store)
        """It is the same for two limiters whose keys name the same counters."""
        self.breaker = Breaker(store_url)
        self._refusals = CachedRefusals()
        self.lock = make_lock()
        """For the ledgers of requests, which are too many and too brief to have a lock each."""
        self._future_states = FutureStates()
        self.local = LocalCounts()
        self._is_default = is_default
        self.must_count = is_default
        """Whether no rule should fail open by default: a client can fill a store."""
        self.warn_once = make_warn_once()
        self.unsent = deque[Retry](maxlen=_MOST_UNSENT)
        """Releases of slots. They go out with the next call that reaches the store."""
        self._sending = Lock()
        self.lines = PerProcess(Lines)
        """The requests that wait for a slot, by its key."""

    # Every request makes one of these two calls, so they do without the cost of steps.
    def apply(self, batch: Batch) -> Outcome | None:
        outcome = self._refusals.recall(batch)
        if outcome is None and self.breaker.lets_through(batch.now):
            ticket, its_round = self._refusals.ticket(), self.breaker.round
            try:
                return self._note(self.unguarded.apply(batch), ticket)
            except Exception as error:
                self._failed(error, batch.now, its_round)
        return outcome

    async def aapply(self, batch: Batch) -> Outcome | None:
        outcome = self._refusals.recall(batch)
        if outcome is None and self.breaker.lets_through(batch.now):
            ticket, its_round = self._refusals.ticket(), self.breaker.round
            try:
                return self._note(await self.unguarded.aapply(batch), ticket)
            except Exception as error:
                self._failed(error, batch.now, its_round)
        return outcome

    def recover(self, outcome: Outcome) -> Steps[Outcome]:
        """Send the unsent releases, and mend the states that a clock wrote before it stepped back.

        Either may be why a batch was refused, so a refused batch is then tried again.
        """
        now = outcome.batch.now
        try:
            has_changed = yield from self._send_unsent(now)
        except BaseException:  # The caller is cancelled, and will never learn of its own slots.
            if any(each.change.at_once for each in outcome._find_charged().values()):
                self.unsent.append(lambda _: self.amend(outcome.undo()))
            raise
        if not outcome.admitted and (swaps := self._future_states.find_swaps(outcome)):
            states = dict(zip(outcome.batch.keys, outcome.before, strict=True))
            states.update((key, each.swap[1]) for key, each in swaps.items() if each.swap)
            if not (as_if := advance(outcome.batch, [*states.values()])).admitted:
                return as_if
            for key, swap in swaps.items():
                yield from self.amend(Batch([key], [swap], now))
            if outcome.writes:  # The refusal has started a ban, and was a mistake.
                yield from self.delete([key for key, _, _ in outcome.writes], now)
            has_changed = True
        if outcome.admitted or not has_changed:
            return outcome
        return (yield from self.amend(outcome.batch)) or outcome

    def amend_locally(self, batch: Batch) -> Steps[Outcome | None]:
        """`amend` for what was counted locally, which needs no steps."""
        yield from ()
        return self.local.apply(batch)

    def look(self, batch: Batch) -> Steps[Outcome | None]:
        call = Step(self.unguarded.get, self.unguarded.aget, (batch.keys, batch.now))
        states = yield from self._attempt(call, batch.now)
        if states is _FAILED:
            return None
        self.local.note(outcome := advance(batch, states))
        return outcome

    # These three forget cached refusals even if the call fails: it may have taken effect.
    def amend(self, batch: Batch, if_unsent: Retry | None = None) -> Steps[Outcome | None]:
        call = Step(self.unguarded.apply, self.unguarded.aapply, (batch,))
        try:
            outcome = yield from self._attempt(call, batch.now, if_unsent)
        finally:
            self._refusals.forget(batch.keys)
        if outcome is _FAILED:
            return None
        self.local.note(outcome)
        return cast(Outcome, outcome)

    def delete(self, keys: Sequence[str], now: int) -> Steps[bool]:
        self.local.delete(keys)
        call = Step(self.unguarded.delete, self.unguarded.adelete, (keys,))
        try:
            return (yield from self._attempt(call, now)) is not _FAILED
        finally:
            self._refusals.forget(keys)

    def clear(self, prefix: str, now: int) -> Steps[bool]:
        self.local.clear(prefix)
        call = Step(self.unguarded.clear, self.unguarded.aclear, (prefix,))
        try:
            return (yield from self._attempt(call, now)) is not _FAILED
        finally:
            self._refusals.forget_all()

    def close(self) -> Steps[None]:
        with suppress(Exception):  # What cannot be closed is no use to keep, either.
            yield Step(self.unguarded.close, self.unguarded.aclose, ())

    def _attempt(self, call: Step, now: int, if_unsent: Retry | None = None) -> Steps[Any]:
        if not self.breaker.lets_through(now):
            if if_unsent is not None:
                self.unsent.append(if_unsent)
            return _FAILED
        its_round = self.breaker.round
        try:
            result = yield call
        except Exception as error:
            if if_unsent is not None and isinstance(error, StoreError) and error.unsent:
                self.unsent.append(if_unsent)
            self._failed(error, now, its_round)
            return _FAILED
        self.breaker.succeeded(now)
        yield from self._send_unsent(now)
        return result

    def _send_unsent(self, now: int) -> Steps[bool]:
        """Only a few, so that no request waits long. True if any was sent."""
        sent = 0
        if self.unsent and self._sending.acquire(blocking=False):
            try:
                while self.unsent and sent < _SENT_WITH_ONE_CALL and self.breaker.is_healthy:
                    sent += 1
                    yield from self.unsent.popleft()(now)
            finally:
                self._sending.release()
        return sent > 0

    def _failed(self, error: Exception, now: int, its_round: int) -> None:
        if isinstance(error, ConfigError):
            raise error  # The program's mistake, which no wait will fix.
        self.must_count = self._is_default or (isinstance(error, StoreError) and error.full)
        self.breaker.failed(error, now, its_round)

    def _note(self, outcome: Any, ticket: int) -> Outcome:
        self.breaker.succeeded(outcome.batch.now)
        self.local.note(outcome)
        self._refusals.note(outcome, ticket)
        return outcome  # type: ignore[no-any-return]


class DirectStore:
    """Its calls go round the breaker: a Redis that is full answers a read, and is still down.

    But a store that has stalled is called only as the breaker's probe, so that few requests wait.
    A failure of any type is raised as `StoreError`, with no password in its message.
    """

    def __init__(self, store: Store, breaker: Breaker) -> None:
        self._store, self.breaker = store, breaker

    def get(self, key: str, now: int) -> Steps[bytes | None]:
        call = Step(self._store.get, self._store.aget, ([key], now))
        states = yield from self._call(call, now)
        state: bytes | None = states[0]
        return state

    def apply(self, batch: Batch) -> Steps[Outcome]:
        return self._call(Step(self._store.apply, self._store.aapply, (batch,)), batch.now)

    def _call(self, call: Step, now: int) -> Steps[Any]:
        breaker = self.breaker
        is_probe, its_round = breaker.is_stalled, breaker.round
        if is_probe and not breaker.lets_through(now):
            raise StoreError("the store has stopped answering, and is being probed")
        try:
            result = yield call
        except ConfigError:
            raise
        except Exception as error:
            if is_probe:
                breaker.failed(error, now, its_round)
            waited = error.waited if isinstance(error, StoreError) else 0
            raise StoreError(breaker.describe(error), waited=waited) from None
        if is_probe:
            breaker.succeeded(now)
        return result
