"""Batches for the tests, and a way to act between a call's two round trips."""

import asyncio
import threading
from contextlib import suppress

from throttle_core import Batch, Change, StoreError, advance

from ..support.processes import wait_until

NOW, HOUR = 1_800_000_000_000, 3_600_000


def spending(*keys, limit=1_000_000, period=HOUR, kind="spend"):
    return Batch(keys, [Change(kind, "rule", period, limit, 1)] * len(keys), NOW)


def taking_a_slot():
    return spending("slots", limit=5, kind="spend-places")


def used(store, batch):
    return advance(batch, store.get(batch.keys, NOW))._list_counters()[0].used - 1


def midway(batch, action):
    """The batch, which calls `action` once the store has locked and read its keys."""
    caller = threading.current_thread()

    class Changes(list):
        def __iter__(self):
            if threading.current_thread() is not caller and actions:
                actions.pop()()
            return super().__iter__()

    actions = [action]
    return Batch(batch.keys, Changes(batch.changes), batch.now)


def call_sync(store, batch):
    return store.apply(batch)


def call_async(store, batch):
    return asyncio.run(store.aapply(batch))


def wait_for_answer(store):
    """With a short timeout, a slow machine may need several tries."""

    def answers():
        with suppress(StoreError):
            return store.apply(spending("probe"))

    wait_until(answers, "the store")
    return store
