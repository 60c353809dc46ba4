"""Every call to a store that can fail goes through here, and comes back as None or False if so."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ._batch import Batch, Outcome, advance
from ._breaker import Breaker
from ._memory import MemoryStore
from ._recent_refusals import RecentRefusals
from ._store import Store


class Guard:
    def __init__(self, store: Store, store_url: str) -> None:
        self._store = store
        self._breaker = Breaker(store_url)
        self._refusals = RecentRefusals()
        self._local = MemoryStore()
        self._local_expires: float | None = None

    def apply(self, batch: Batch) -> Outcome | None:
        outcome = self._refusals.recall(batch)
        if outcome is None and (attempt := self._breaker.attempt(batch.now)):
            ticket = self._refusals.ticket()
            with attempt:
                return self._note(self._store.apply(batch), ticket)
        return outcome

    async def aapply(self, batch: Batch) -> Outcome | None:
        outcome = self._refusals.recall(batch)
        if outcome is None and (attempt := self._breaker.attempt(batch.now)):
            ticket = self._refusals.ticket()
            with attempt:
                return self._note(await self._store.aapply(batch), ticket)
        return outcome

    def apply_locally(self, batch: Batch) -> Outcome:
        """For `on_store_error="local"`."""
        outcome = self._local.apply(batch)
        for _, _, ttl in outcome.writes:
            self._local_expires = max(self._local_expires or batch.now, batch.now + ttl)
        return outcome

    def look(self, batch: Batch) -> Outcome | None:
        if attempt := self._breaker.attempt(batch.now):
            with attempt:
                return advance(batch, self._store.get(batch.keys, batch.now))
        return None

    async def alook(self, batch: Batch) -> Outcome | None:
        if attempt := self._breaker.attempt(batch.now):
            with attempt:
                return advance(batch, await self._store.aget(batch.keys, batch.now))
        return None

    def amend(self, batch: Batch) -> Outcome | None:
        if attempt := self._breaker.attempt(batch.now):
            with self._outdating(batch.keys), attempt:
                return self._store.apply(batch)
        return None

    async def aamend(self, batch: Batch) -> Outcome | None:
        if attempt := self._breaker.attempt(batch.now):
            with self._outdating(batch.keys), attempt:
                return await self._store.aapply(batch)
        return None

    def delete(self, keys: Sequence[str], now: int) -> bool:
        self._local.delete(keys)
        with self._outdating(keys):
            if attempt := self._breaker.attempt(now):
                with attempt:
                    self._store.delete(keys)
                    return True
        return False

    async def adelete(self, keys: Sequence[str], now: int) -> bool:
        self._local.delete(keys)
        with self._outdating(keys):
            if attempt := self._breaker.attempt(now):
                with attempt:
                    await self._store.adelete(keys)
                    return True
        return False

    def clear(self, prefix: str, now: int) -> bool:
        self._local.clear(prefix)
        with self._outdating(None):
            if attempt := self._breaker.attempt(now):
                with attempt:
                    self._store.clear(prefix)
                    return True
        return False

    async def aclear(self, prefix: str, now: int) -> bool:
        self._local.clear(prefix)
        with self._outdating(None):
            if attempt := self._breaker.attempt(now):
                with attempt:
                    await self._store.aclear(prefix)
                    return True
        return False

    def _note(self, outcome: Outcome, ticket: int) -> Outcome:
        # The local counts outlive an outage, lest a store that flaps hand out fresh quotas.
        if self._local_expires is not None and outcome._batch.now >= self._local_expires:
            self._local, self._local_expires = MemoryStore(), None
        return self._refusals.note(outcome, ticket)

    @contextmanager
    def _outdating(self, keys: Sequence[str] | None) -> Iterator[None]:
        """Forget refusals afterwards, even after a failure: the call may have taken effect."""
        try:
            yield
        finally:
            if keys is None:
                self._refusals.forget_all()
            else:
                self._refusals.forget(keys)
