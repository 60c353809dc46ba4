"""Every call to a store that can fail goes through here, and comes back as None or False if so."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from ._batch import Batch, Outcome, advance
from ._breaker import Breaker
from ._errors import StoreError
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
        if outcome is None and self._breaker.lets_through(batch.now):
            ticket = self._refusals.ticket()
            try:
                return self._note(self._store.apply(batch), ticket)
            except StoreError as error:
                self._breaker.failed(error, batch.now)
        return outcome

    async def aapply(self, batch: Batch) -> Outcome | None:
        outcome = self._refusals.recall(batch)
        if outcome is None and self._breaker.lets_through(batch.now):
            ticket = self._refusals.ticket()
            try:
                return self._note(await self._store.aapply(batch), ticket)
            except StoreError as error:
                self._breaker.failed(error, batch.now)
        return outcome

    def apply_locally(self, batch: Batch) -> Outcome:
        """For `on_store_error="local"`."""
        outcome = self._local.apply(batch)
        for _, _, ttl in outcome.writes:
            self._local_expires = max(self._local_expires or batch.now, batch.now + ttl)
        return outcome

    def look(self, batch: Batch) -> Outcome | None:
        with self._attempt(batch.now) as may_call:
            if may_call:
                return advance(batch, self._store.get(batch.keys, batch.now))
        return None

    async def alook(self, batch: Batch) -> Outcome | None:
        with self._attempt(batch.now) as may_call:
            if may_call:
                return advance(batch, await self._store.aget(batch.keys, batch.now))
        return None

    def amend(self, batch: Batch) -> Outcome | None:
        with self._attempt(batch.now, outdates=batch.keys) as may_call:
            if may_call:
                return self._store.apply(batch)
        return None

    async def aamend(self, batch: Batch) -> Outcome | None:
        with self._attempt(batch.now, outdates=batch.keys) as may_call:
            if may_call:
                return await self._store.aapply(batch)
        return None

    def delete(self, keys: Sequence[str], now: int) -> bool:
        self._local.delete(keys)
        with self._attempt(now, outdates=keys) as may_call:
            if may_call:
                self._store.delete(keys)
                return True
        return False

    async def adelete(self, keys: Sequence[str], now: int) -> bool:
        self._local.delete(keys)
        with self._attempt(now, outdates=keys) as may_call:
            if may_call:
                await self._store.adelete(keys)
                return True
        return False

    def clear(self, prefix: str, now: int) -> bool:
        self._local.clear(prefix)
        with self._attempt(now, outdates=None) as may_call:
            if may_call:
                self._store.clear(prefix)
                return True
        return False

    async def aclear(self, prefix: str, now: int) -> bool:
        self._local.clear(prefix)
        with self._attempt(now, outdates=None) as may_call:
            if may_call:
                await self._store.aclear(prefix)
                return True
        return False

    def _note(self, outcome: Outcome, ticket: int) -> Outcome:
        now = outcome._batch.now
        self._breaker.succeeded(now)
        # The local counts outlive an outage, lest a store that flaps hand out fresh quotas.
        if self._local_expires is not None and now >= self._local_expires:
            self._local, self._local_expires = MemoryStore(), None
        return self._refusals.note(outcome, ticket)

    @contextmanager
    def _attempt(self, now: int, outdates: Sequence[str] | None = ()) -> Iterator[bool]:
        """Yields whether to call the store, and swallows its failure.

        Refusals remembered for `outdates`, or with None for all keys, are forgotten even then: the
        call may have taken effect.
        """
        may_call = self._breaker.lets_through(now)
        try:
            yield may_call
            if may_call:
                self._breaker.succeeded(now)
        except StoreError as error:
            self._breaker.failed(error, now)
        finally:
            if outdates is None:
                self._refusals.forget_all()
            else:
                self._refusals.forget(outdates)
