"""The limiter. Every call is the same three steps: plan, ask the store, conclude."""

from collections.abc import Awaitable, Callable, Mapping
from threading import Lock
from types import MappingProxyType
from typing import Any, Unpack

from . import _checks as checks
from ._batch import Batch, Outcome, read_only
from ._conclusion import Concluder
from ._decision import Decision
from ._errors import bad_option
from ._guard import Guard
from ._headers import HeaderPairs
from ._keys import Key, MemoryKeys, SharedKeys
from ._ledger import Ledger
from ._memory import MemoryStore
from ._options import LimiterOptions, with_defaults
from ._planner import Planner
from ._plugins import open_store
from ._request import RequestInfo
from ._rule import Rule
from ._rulebook import Rulebook, Rules
from ._store import Store
from ._terms import units


class Limiter:
    """Rules, and a store to count in. It is safe to share between threads, tasks and apps.

    Times are in seconds. Where `now` is optional it defaults to the clock's.
    """

    def __init__(self, **options: Unpack[LimiterOptions]) -> None:
        self._options = options = with_defaults(options)
        self._rulebook = Rulebook(options["limit"], options["period"], options["rules"])
        self.clock = checks.callback("clock", options["clock"])
        self._store = store = open_store(options["store"])
        self._guard = Guard(store, options["store"] if isinstance(options["store"], str) else "")
        self._apply: Callable[[Batch], Outcome | None] = self._guard.apply
        self._aapply: Callable[[Batch], Awaitable[Outcome | None]] = self._guard.aapply
        self._keys = SharedKeys(options["namespace"])
        if type(store) is MemoryStore:
            # It cannot fail, and it keeps no secret from this process. A subclass might do either.
            self._apply, self._aapply = store.apply, store.aapply
            self._keys = MemoryKeys(options["namespace"])
        self._planner = Planner(options, self._rulebook, self._keys)
        concluder = Concluder(options, self._guard)
        self._conclude, self._render = concluder.conclude, concluder.voice.styles.render
        self._lock = Lock()

    @property
    def enabled(self) -> bool:
        """While False, everything passes and nothing is counted."""
        return self._planner.enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        self._planner.enabled = checks.flag("enabled", value)

    @property
    def rules(self) -> tuple[Rule, ...]:
        """By name, with the default last."""
        return self._rulebook.rules

    @property
    def store(self) -> Store:
        return self._store

    @property
    def options(self) -> Mapping[str, Any]:
        """As given, with the defaults filled in: `Limiter(**limiter.options)` makes another."""
        return MappingProxyType({**self._options, "enabled": self.enabled, "clock": self.clock})

    def decide(self, request_info: RequestInfo, now: float) -> Decision:
        """Charge a request to every rule that it matches, or to none."""
        plan = self._planner.for_request(request_info)
        batch = Batch(plan.keys, plan.changes, round(now * 1000))
        outcome = self._apply(batch) if plan.keys else None
        return self._conclude(plan, request_info, batch, outcome)

    async def adecide(self, request_info: RequestInfo, now: float) -> Decision:
        plan = self._planner.for_request(request_info)
        batch = Batch(plan.keys, plan.changes, round(now * 1000))
        outcome = await self._aapply(batch) if plan.keys else None
        return self._conclude(plan, request_info, batch, outcome)

    def finish(self, decision: Decision, status: int, *, now: float | None = None) -> HeaderPairs:
        """Settle `count_if`, once, and return the headers for the response."""
        if decision._plan.awaits_status and (ledger := self._ledger(decision)):
            self._amend(decision, ledger.finish(status, self._milliseconds(now)))
        outcome = decision._ledger.latest() if decision._ledger else decision._outcome
        return self._render(outcome, not decision._allowed) if outcome else decision.headers

    async def afinish(
        self, decision: Decision, status: int, *, now: float | None = None
    ) -> HeaderPairs:
        if decision._plan.awaits_status and (ledger := self._ledger(decision)):
            await self._aamend(decision, ledger.finish(status, self._milliseconds(now)))
        outcome = decision._ledger.latest() if decision._ledger else decision._outcome
        return self._render(outcome, not decision._allowed) if outcome else decision.headers

    def hit(
        self,
        rule: Rules,
        key: Key | RequestInfo,
        *,
        cost: int | None = None,
        now: float | None = None,
    ) -> Decision:
        """Charge a key or a request to these rules, all or none, whatever their conditions."""
        plan = self._planner.for_call(rule, key, cost)
        batch = Batch(plan.keys, plan.changes, self._milliseconds(now))
        outcome = self._apply(batch) if plan.keys else None
        return self._conclude(plan, key, batch, outcome)

    async def ahit(
        self,
        rule: Rules,
        key: Key | RequestInfo,
        *,
        cost: int | None = None,
        now: float | None = None,
    ) -> Decision:
        plan = self._planner.for_call(rule, key, cost)
        batch = Batch(plan.keys, plan.changes, self._milliseconds(now))
        outcome = await self._aapply(batch) if plan.keys else None
        return self._conclude(plan, key, batch, outcome)

    def peek(
        self,
        rule: Rules | None,
        key: Key | RequestInfo,
        *,
        cost: int | None = None,
        now: float | None = None,
    ) -> Decision:
        """Would a `hit` pass, and what remains now? With no rule, would `decide` pass a request?"""
        plan = self._planner.for_call(rule, key, cost)
        batch = Batch(plan.keys, read_only(plan.changes), self._milliseconds(now))
        outcome = self._guard.look(batch) if plan.keys else None
        return self._conclude(plan, key, batch, outcome, report=False)

    async def apeek(
        self,
        rule: Rules | None,
        key: Key | RequestInfo,
        *,
        cost: int | None = None,
        now: float | None = None,
    ) -> Decision:
        plan = self._planner.for_call(rule, key, cost)
        batch = Batch(plan.keys, read_only(plan.changes), self._milliseconds(now))
        outcome = await self._guard.alook(batch) if plan.keys else None
        return self._conclude(plan, key, batch, outcome, report=False)

    def settle(
        self, decision: Decision, cost: int, *, rule: Rules | None = None, now: float | None = None
    ) -> bool:
        """Replace the decision's charges, or one rule's, by the true cost. This may overdraw.

        False if there was no charge, it is settled already, or the store was not reached.
        """
        return self._amend(decision, self._settlement(decision, cost, rule, now))

    async def asettle(
        self, decision: Decision, cost: int, *, rule: Rules | None = None, now: float | None = None
    ) -> bool:
        return await self._aamend(decision, self._settlement(decision, cost, rule, now))

    def refund(
        self, decision: Decision, *, rule: Rules | None = None, now: float | None = None
    ) -> bool:
        """Settle to 0."""
        return self.settle(decision, 0, rule=rule, now=now)

    async def arefund(
        self, decision: Decision, *, rule: Rules | None = None, now: float | None = None
    ) -> bool:
        return await self.asettle(decision, 0, rule=rule, now=now)

    def reset(self, rule: Rules, key: Key | RequestInfo, *, now: float | None = None) -> bool:
        """Forget one client under these rules, bans included. False if the store is down."""
        return self._guard.delete(self._planner.keys_of(rule, key), self._milliseconds(now))

    async def areset(
        self, rule: Rules, key: Key | RequestInfo, *, now: float | None = None
    ) -> bool:
        return await self._guard.adelete(self._planner.keys_of(rule, key), self._milliseconds(now))

    def clear(self, *, now: float | None = None) -> bool:
        """Forget the whole namespace. False if the store is down."""
        return self._guard.clear(self._keys.prefix, self._milliseconds(now))

    async def aclear(self, *, now: float | None = None) -> bool:
        return await self._guard.aclear(self._keys.prefix, self._milliseconds(now))

    def close(self) -> None:
        """Release the store's connections. The next call opens them again."""
        self._store.close()

    async def aclose(self) -> None:
        await self._store.aclose()

    def _milliseconds(self, now: float | None) -> int:
        return round((self.clock() if now is None else now) * 1000)

    def _ledger(self, decision: Decision) -> Ledger | None:
        with self._lock:
            if decision._ledger is None and decision._outcome is not None and decision._allowed:
                decision._ledger = Ledger(decision._plan, decision._outcome)
        return decision._ledger

    def _settlement(
        self, decision: Decision, cost: int, rule: Rules | None, now: float | None
    ) -> Batch | None:
        if not isinstance(decision, Decision):
            raise bad_option("decision", decision, "pass what `hit` or `decide` returned")
        cost = units("cost", cost)
        names = None
        if rule is not None:
            charged = [terms.rule for terms, _ in decision._plan.parts]
            names = {each.name for each in self._rulebook.find(rule, also=charged)}
        ledger = self._ledger(decision)
        return ledger.settle(cost, names, self._milliseconds(now)) if ledger else None

    def _amend(self, decision: Decision, batch: Batch | None) -> bool:
        if batch is None or decision._degraded:
            return self._record(decision, self._guard.apply_locally(batch) if batch else None)
        return self._record(decision, self._guard.amend(batch))

    async def _aamend(self, decision: Decision, batch: Batch | None) -> bool:
        if batch is None or decision._degraded:
            return self._amend(decision, batch)
        return self._record(decision, await self._guard.aamend(batch))

    def _record(self, decision: Decision, outcome: Outcome | None) -> bool:
        if outcome is None or decision._ledger is None:
            return False
        decision._ledger.record(outcome)
        return not decision._degraded
