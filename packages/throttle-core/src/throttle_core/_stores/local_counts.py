"""What a process counts by itself while its store is down."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import cast

from .._algorithms.states import HEAD, expiry_of
from .._counting.advance import DetailedOutcome
from .._counting.batch import Batch, Change
from .._locks import ProcessLock
from .memory import MemoryStore

_MOST_REFUSED = 10_000


class LocalCounts:
    """They start from zero, except for the clients that this process has seen the store refuse.

    So a ban or a used-up quota does not end because the store went away. The counts outlive an
    outage, lest a store that flaps hand out fresh quotas.
    """

    def __init__(self) -> None:
        self._lock = ProcessLock()
        self._memory = MemoryStore()
        self._expires: float | None = None
        self._refused: OrderedDict[str, bytes] = OrderedDict()

    def apply(self, batch: Batch) -> DetailedOutcome:
        with self._lock.get():
            for key in batch.keys:
                if state := self._refused.pop(key, None):
                    self._memory.delete([key])
                    life = expiry_of(state) - batch.now
                    self._write(
                        Batch([key], [Change("swap", "", life, swap=(None, state))], batch.now)
                    )
            return self._write(batch)

    def note(self, outcome: DetailedOutcome) -> None:
        """Remember whom the store has refused, and forget whom it has let in since."""
        batch = outcome.batch
        if self._expires is not None and batch.now >= self._expires:
            self._memory, self._expires = MemoryStore(), None
        if not (outcome.refusing or self._refused):
            return
        states = outcome.read_states() if outcome.refusing else {}
        with self._lock.get():
            for key, change in zip(batch.keys, batch.changes, strict=True):
                # Other processes hold the slots, and could not release them here.
                if change.rule in outcome.refusing and not change.at_once:
                    self._remember(key, states[key])
                elif change.amount or not change.is_rate:
                    self._refused.pop(key, None)

    def delete(self, keys: Sequence[str]) -> None:
        with self._lock.get():
            self._memory.delete(keys)
            for key in keys:
                self._refused.pop(key, None)

    def clear(self, prefix: str) -> None:
        self._memory.clear(prefix)
        self.delete([key for key in list(self._refused) if key.startswith(prefix)])

    def _remember(self, key: str, state: bytes | None) -> None:
        self._refused.pop(key, None)
        if state and len(state) >= HEAD.size:
            self._refused[key] = state
        if len(self._refused) > _MOST_REFUSED:
            self._refused.popitem(last=False)

    def _write(self, batch: Batch) -> DetailedOutcome:
        outcome = cast(DetailedOutcome, self._memory.apply(batch))
        for _, _, ttl in outcome.writes:
            self._expires = max(self._expires or batch.now, batch.now + ttl)
        return outcome
