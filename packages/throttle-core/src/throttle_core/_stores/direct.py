"""The way to the store for what is not counting: the controls, and shared values."""

from typing import Any

from .._counting.advance import DetailedOutcome
from .._counting.batch import Batch
from .._errors import ConfigError, StoreError
from .breaker import Breaker
from .protocol import Store
from .steps import Steps, StoreCall


class DirectStore:
    """Its calls go round the breaker: a Redis that is full answers a read, and is still down.

    But a store that has stalled is called only as the breaker's probe, so that few requests wait.
    A failure of any type is raised as `StoreError`, with no password in its message.
    """

    def __init__(self, store: Store, breaker: Breaker) -> None:
        self._store, self.breaker = store, breaker

    def get(self, key: str, now: int) -> Steps[bytes | None]:
        call = StoreCall(self._store.get, self._store.aget, ([key], now))
        states = yield from self._call(call, now)
        state: bytes | None = states[0]
        return state

    def apply(self, batch: Batch) -> Steps[DetailedOutcome]:
        return self._call(StoreCall(self._store.apply, self._store.aapply, (batch,)), batch.now)

    def _call(self, call: StoreCall, now: int) -> Steps[Any]:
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
