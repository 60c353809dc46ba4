"""The tests that every store must pass. Unlike the rest of the core, they use threads and time."""

import asyncio
import os
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from secrets import token_hex
from threading import Barrier

import pytest
from hypothesis import HealthCheck, Phase, given, settings

from .._counting.advance import ALGORITHMS
from .._counting.batch import Batch, Change
from .._counting.counter import HEAD, LARGEST_STATE, LASTING_TAG
from .._limiter import Limiter
from .._rules.rule import Rule
from .._stores.protocol import Store
from ._histories import (
    HISTORIES,
    MINUTE,
    START,
    FailsWhenRead,
    History,
    assert_exact,
    assert_store_error,
    contended,
    in_a_child,
    play,
    spending,
    units_used,
)
from ._isolation import FakeClock


class StoreConformance:
    """Subclass this as `class TestMine(StoreConformance)`, with a pytest fixture named `store`.

    Each test uses keys of its own and clears them, so the store need not be empty.
    """

    histories = 40
    """How many random histories to play."""
    seconds_to_expire = 5.0
    """How long to wait for a state whose time is up to go."""

    def __init_subclass__(cls) -> None:
        # Left out, not skipped: a store such as the memory store has no way to fail.
        test = StoreConformance.test_reports_a_failure_as_a_store_error
        setattr(cls, test.__name__, test if hasattr(cls, "broken_store") else None)

    @pytest.fixture
    def prefix(self, store: Store) -> Iterator[str]:
        """A fixture: what this test's keys begin with. They are cleared afterwards."""
        assert isinstance(store, Store), "The store lacks a method of throttle_core.Store."
        prefix = f"conformance-{token_hex(8)}-"
        yield prefix
        store.clear(prefix)
        store.close()

    def test_agrees_with_the_core_on_random_histories(self, store: Store, prefix: str) -> None:
        @settings(
            max_examples=self.histories,
            derandomize=True,
            database=None,
            deadline=None,
            report_multiple_bugs=False,
            phases=[Phase.generate],  # Shrinking against a real store takes minutes.
            suppress_health_check=list(HealthCheck),
        )
        @given(HISTORIES)
        def agrees(history: History) -> None:
            play(history, store, f"{prefix}{token_hex(4)}:")

        agrees()

    @pytest.mark.parametrize("clients", ["aa", "ab"], ids=["one client", "two clients"])
    @pytest.mark.parametrize("order", [1, -1], ids=["full last", "full first"])
    def test_charges_all_of_a_batch_or_none(
        self, store: Store, prefix: str, clients: str, order: int
    ) -> None:
        roomy, full = f"{prefix}{{{clients[0]}}}:roomy", f"{prefix}{{{clients[1]}}}:full"
        changes = [Change("spend", "roomy", MINUTE, 5, 1), Change("spend", "full", MINUTE, 1, 1)]
        batch = Batch([roomy, full][::order], changes[::order], START)
        admitted = [store.apply(batch).admitted for _ in range(3)]
        assert (admitted, units_used(store, roomy)) == ([True, False, False], 1), (
            "The store charged part of a batch. Give `advance` the whole batch, and make exactly "
            "the writes that it returns."
        )

    def test_gives_back_what_an_outcome_spent(self, store: Store, prefix: str) -> None:
        keys = [f"{prefix}{{a}}:{name}" for name in ALGORITHMS]
        changes = [
            Change(algorithm.kind("spend"), name, MINUTE, 1, 1, ends=lambda now: now + MINUTE)
            for name, algorithm in ALGORITHMS.items()
        ]
        batch = Batch(keys, changes, START)
        store.apply(store.apply(batch).undo())
        store.apply(store.apply(batch).undo())
        assert [store.apply(batch).admitted for _ in range(2)] == [True, False], (
            "Applying `outcome.undo()` did not give the units back. Return the very outcome that "
            "`advance` made, and write a state even if it has only 1 ms to live."
        )

    def test_keeps_the_largest_state_whole(self, store: Store, prefix: str) -> None:
        largest = HEAD.pack(LASTING_TAG, START + MINUTE) + bytes(range(256)) * 400
        largest = largest[:LARGEST_STATE]
        swap = Batch([prefix], [Change("swap", "", MINUTE, swap=(None, largest))], START)
        assert store.apply(swap).admitted, "The store did not pass `advance` None for a new key."
        assert list(store.get([prefix], START)) == [largest], (
            f"The store cut or changed a long state. One may have {LARGEST_STATE} bytes."
        )
        assert not store.apply(swap).admitted, "The store did not pass `advance` a long state."

    def test_works_on_after_an_error_in_the_middle_of_a_call(
        self, store: Store, prefix: str
    ) -> None:
        failing = Batch([prefix], FailsWhenRead(spending(prefix).changes), START)
        assert_store_error("apply", lambda: store.apply(failing))
        store.apply(spending(prefix))
        assert units_used(store, prefix) == 1, "A call that failed before its writes left a count."

    def test_reports_a_failure_as_a_store_error(self, broken_store: Store) -> None:
        """This runs if your class has that fixture: a store whose backend cannot be reached."""
        calls: dict[str, tuple[object, ...]] = {
            "apply": (spending("key"),),
            "get": (["key"], START),
            "delete": (["key"],),
            "clear": ("key",),
        }

        async def awaited(name: str) -> None:
            try:
                await getattr(broken_store, f"a{name}")(*calls[name])
            finally:
                await broken_store.aclose()

        for name, arguments in calls.items():
            assert_store_error(name, partial(getattr(broken_store, name), *arguments))
            assert_store_error(f"a{name}", partial(asyncio.run, awaited(name)))

    def test_is_exact_under_threads(self, store: Store, prefix: str) -> None:
        batch, start = contended(prefix, limit=40), Barrier(8)

        def race(_: int) -> int:
            start.wait()
            return sum(store.apply(batch).admitted for _ in range(10))

        with ThreadPoolExecutor(8) as threads:
            assert_exact(sum(threads.map(race, range(8))), 40, "threads")

    def test_is_exact_under_tasks(self, store: Store, prefix: str) -> None:
        batch = contended(prefix, limit=40)

        async def race() -> int:
            outcomes = await asyncio.gather(*(store.aapply(batch) for _ in range(80)))
            await store.aclose()
            return sum(outcome.admitted for outcome in outcomes)

        assert_exact(asyncio.run(race()), 40, "tasks")

    def test_forgets_a_state_when_its_time_is_up(self, store: Store, prefix: str) -> None:
        store.apply(Batch([prefix], [Change("spend", "brief", 10, 1, 1)], START))
        # A store may go by `now` or by a clock of its own, so let both pass.
        deadline = time.monotonic() + self.seconds_to_expire
        while store.get([prefix], START + MINUTE)[0] is not None:
            assert time.monotonic() < deadline, (
                "The store never expires a state: one with 20 ms to live is still there. The third "
                "item of each write is its time to live, in milliseconds."
            )
            time.sleep(0.02)

    def test_keeps_a_state_for_as_long_as_its_last_write_says(
        self, store: Store, prefix: str
    ) -> None:
        store.apply(spending(prefix))
        store.apply(spending(prefix, now=START + MINUTE))
        assert store.get([prefix], START + 3 * MINUTE - 1)[0] is not None, (
            "The store expired a state early. Each write sets a new time to live."
        )

    def test_holds_a_ban_until_it_ends(self, store: Store, prefix: str) -> None:
        clock = FakeClock(START / 1000)
        rule = Rule("1/minute", name="login", ban="1h")
        limiter = Limiter(rules=[rule], store=store, namespace=prefix, clock=clock)
        seen = []
        for wait in (0, 0, 3599, 1):
            clock.advance(wait)
            decision = limiter.hit(rule, "198.51.100.7")
            seen.append((decision.reason.value, decision.retry_after))
        assert seen == [("ok", None), ("banned", 3600), ("banned", 1), ("ok", None)], (
            f"A ban did not last exactly its hour: {seen}. A batch that is refused can have writes "
            "too, and they must be made."
        )

    def test_settles_up_and_down(self, store: Store, prefix: str) -> None:
        limiter = Limiter(limit="100/minute", store=store, namespace=prefix, clock=FakeClock(1e9))
        seen = []
        for cost in (0, 30, 5, 500):
            limiter.settle(limiter.hit("default", "198.51.100.7", cost=10), cost)
            seen.append(limiter.peek("default", "198.51.100.7").remaining)
        assert seen == [100, 70, 65, 0], f"Settlements left {seen}, not [100, 70, 65, 0]."

    def test_gets_and_deletes_exactly_the_keys_named(self, store: Store, prefix: str) -> None:
        keys = [prefix + end for end in ("a", "A", "a'\"\\%_*?[", "z" * (250 - len(prefix)))]
        for cost, key in enumerate(keys, 1):
            store.apply(spending(key, cost))
        assert [units_used(store, key) for key in keys] == [1, 2, 3, 4], (
            "Keys that differ in case, hold punctuation or are 250 long must be kept apart."
        )
        store.delete([keys[0], prefix + "absent"])
        gone = [state is None for state in store.get(keys, START)]
        assert gone == [True, False, False, False], (
            "delete() must forget the keys named and no others, and get() must answer in order, "
            "with None where there is no state."
        )

    @pytest.mark.parametrize("namespace", ["ab", "a*", "a%", "a_", "a?", "a[b]", "a\\b"])
    def test_clears_one_namespace_only(self, store: Store, prefix: str, namespace: str) -> None:
        inside = [f"{prefix}{namespace}:{{{client}}}" for client in range(3)]
        outside = [f"{prefix}{name}:{{0}}" for name in ("ab", "AB", "abc") if name != namespace]
        for key in inside + outside:
            store.apply(spending(key))
        store.clear(f"{prefix}{namespace}:")
        left = [key for key in inside + outside if units_used(store, key)]
        assert left == outside, (
            f"clear() must take its prefix as plain text, not a pattern. It left {left}."
        )

    def test_sync_and_async_see_the_same_counts(self, store: Store, prefix: str) -> None:
        keys = [prefix + "a", prefix + "b"]

        async def spend() -> list[bytes | None]:
            await store.aapply(spending(keys[0]))
            return list(await store.aget(keys, START))

        async def forget() -> None:
            await store.adelete(keys[:1])
            await store.aclear(keys[1])
            await store.aclose()

        for key in keys:
            store.apply(spending(key))
        # Each asyncio.run() has a loop of its own, which the store must survive.
        for total in (2, 3):
            assert asyncio.run(spend()) == list(store.get(keys, START)), "aget() and get() differ."
            assert units_used(store, keys[0]) == total, "aapply() and apply() count apart."
        asyncio.run(forget())
        assert not any(store.get(keys, START)), "adelete() or aclear() left a state."

    def test_opens_again_after_close(self, store: Store, prefix: str) -> None:
        for _ in range(2):
            store.apply(spending(prefix))
            store.close()
        store.close()
        assert units_used(store, prefix) == 2, (
            "close() must release connections and keep the counts."
        )

    @pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")
    def test_survives_a_fork(self, store: Store, prefix: str) -> None:
        def passed(key: str, cost: int) -> int:
            return sum(store.apply(spending(key, cost)).admitted for _ in range(100))

        store.apply(spending(prefix))
        child = in_a_child(lambda: passed(prefix + "child", 3))
        assert (passed(prefix + "parent", 2), child()) == (50, 33), (
            "After a fork the two processes got wrong answers. A child needs its own connection."
        )

    @pytest.mark.skipif(not hasattr(os, "fork"), reason="This system cannot fork.")
    def test_is_exact_under_the_processes_that_share_it(self, store: Store, prefix: str) -> None:
        in_a_child(lambda: store.apply(spending(prefix + "seen")).admitted)()
        is_shared = units_used(store, prefix + "seen") == 1
        batch = contended(prefix, limit=100)
        children = [
            in_a_child(lambda: sum(store.apply(batch).admitted for _ in range(120)))
            for _ in range(3)
        ]
        assert_exact(sum(child() for child in children), 100 if is_shared else 300, "processes")
