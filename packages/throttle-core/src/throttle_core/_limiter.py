"""The limiter. Every call is the same three steps: plan, ask the store, conclude."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Unpack, cast

from ._config import checks
from ._config.options import LimiterOptions, with_defaults
from ._config.rule import Rule
from ._config.rule_set import Rules, RuleSet
from ._counting.advance import Tally
from ._counting.batch import Batch, read_only
from ._errors import ConfigError
from ._http.headers import HeaderPairs, HeaderStyles
from ._http.request import RequestInfo
from ._planning.compiled_rule import units
from ._planning.plan import Plan
from ._planning.planner import Asked, Planner
from ._planning.store_keys import MemoryKeys, SharedKeys
from ._plugins import open_store
from ._results.decision import Decision, Renderer, join, mark_answered, receipt_of, verdict_of
from ._results.observers import observers_option, report
from ._results.reason import Reason
from ._results.verdict import Verdict
from ._stores.fail_safe import FailSafeStore
from ._stores.memory import MemoryStore
from ._stores.outage import outage_policy
from ._stores.protocol import Store
from ._stores.steps import Steps, arun, run


class Limiter:
    """Rules, and a store to count in. It is safe to share between threads, tasks and apps.

    Times are in seconds. Where `now` is optional it defaults to the clock's.
    """

    def __init__(self, **options: Unpack[LimiterOptions]) -> None:
        self._options = options = with_defaults(options)
        self._rule_set = RuleSet(options["limit"], options["period"], options["rules"])
        self.clock = checks.callback("clock", options["clock"])
        self._store = store = open_store(options["store"])
        url = options["store"] if isinstance(options["store"], str) else ""
        self._fail_safe = FailSafeStore(store, url)
        self._apply, self._aapply = self._fail_safe.apply, self._fail_safe.aapply
        self._keys = SharedKeys(options["namespace"])
        if type(store) is MemoryStore:
            # It cannot fail, and it keeps no secret from this process. A subclass might do either.
            self._apply, self._aapply = cast(Any, (store.apply, store.aapply))
            self._keys = MemoryKeys(options["namespace"])
        self._planner = Planner(options, self._rule_set, self._keys)
        self._on_store_error = checks.choice(
            "on_store_error", options["on_store_error"], checks.POLICIES_BY_STRICTNESS
        )
        self._renderer = Renderer(
            HeaderStyles(options["headers"]),
            checks.optional_callback("response", options["response"], "request", "decision"),
        )
        self._observers = observers_option(options["on_decision"])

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
        return self._rule_set.rules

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
        tally = self._apply(batch) if plan.keys else None
        return self._conclude(plan, request_info, batch, tally)

    async def adecide(self, request_info: RequestInfo, now: float) -> Decision:
        plan = self._planner.for_request(request_info)
        batch = Batch(plan.keys, plan.changes, round(now * 1000))
        tally = await self._aapply(batch) if plan.keys else None
        return self._conclude(plan, request_info, batch, tally)

    def finish(self, decision: Decision, status: int, *, now: float | None = None) -> HeaderPairs:
        """Settle `count_if`, once, and return the headers for the response."""
        if mark_answered(decision):
            return decision.headers
        return run(self._finish(decision, status, now))

    async def afinish(
        self, decision: Decision, status: int, *, now: float | None = None
    ) -> HeaderPairs:
        if mark_answered(decision):
            return decision.headers
        return await arun(self._finish(decision, status, now))

    def hit(
        self,
        rule: Rules,
        key: Asked = None,
        *,
        cost: int | None = None,
        within: Decision | None = None,
        now: float | None = None,
    ) -> Decision:
        """Charge a key or a request to these rules, all or none, whatever their conditions.

        `within` joins the request that that decision let in, which is then the default key.
        """
        request = None if within is None else _request_let_in(within)
        plan = self._planner.for_call(rule, key, cost, request)
        batch = Batch(plan.keys, plan.changes, self._milliseconds(now))
        tally = self._apply(batch) if plan.keys else None
        return self._conclude(plan, plan.request, batch, tally, within)

    async def ahit(
        self,
        rule: Rules,
        key: Asked = None,
        *,
        cost: int | None = None,
        within: Decision | None = None,
        now: float | None = None,
    ) -> Decision:
        request = None if within is None else _request_let_in(within)
        plan = self._planner.for_call(rule, key, cost, request)
        batch = Batch(plan.keys, plan.changes, self._milliseconds(now))
        tally = await self._aapply(batch) if plan.keys else None
        return self._conclude(plan, plan.request, batch, tally, within)

    def peek(
        self,
        rule: Rules | None,
        key: Asked = None,
        *,
        cost: int | None = None,
        now: float | None = None,
    ) -> Decision:
        """Would a `hit` pass, and what remains now? With no rule, would `decide` pass a request?"""
        return run(self._peek(rule, key, cost, now))

    async def apeek(
        self,
        rule: Rules | None,
        key: Asked = None,
        *,
        cost: int | None = None,
        now: float | None = None,
    ) -> Decision:
        return await arun(self._peek(rule, key, cost, now))

    def settle(
        self, decision: Decision, cost: int, *, rule: Rules | None = None, now: float | None = None
    ) -> bool:
        """Replace the decision's charges, or one rule's, by the true cost. This may overdraw.

        False if there was no charge, it is settled already, or the store was not reached.
        """
        return run(self._settle(decision, cost, rule, now))

    async def asettle(
        self, decision: Decision, cost: int, *, rule: Rules | None = None, now: float | None = None
    ) -> bool:
        return await arun(self._settle(decision, cost, rule, now))

    def refund(
        self, decision: Decision, *, rule: Rules | None = None, now: float | None = None
    ) -> bool:
        """Settle to 0."""
        return self.settle(decision, 0, rule=rule, now=now)

    async def arefund(
        self, decision: Decision, *, rule: Rules | None = None, now: float | None = None
    ) -> bool:
        return await self.asettle(decision, 0, rule=rule, now=now)

    def reset(self, rule: Rules, key: Asked = None, *, now: float | None = None) -> bool:
        """Forget one client under these rules, bans included. False if the store is down."""
        return run(self._reset(rule, key, now))

    async def areset(self, rule: Rules, key: Asked = None, *, now: float | None = None) -> bool:
        return await arun(self._reset(rule, key, now))

    def clear(self, *, now: float | None = None) -> bool:
        """Forget the whole namespace. False if the store is down."""
        return run(self._fail_safe.clear(self._keys.prefix, self._milliseconds(now)))

    async def aclear(self, *, now: float | None = None) -> bool:
        return await arun(self._fail_safe.clear(self._keys.prefix, self._milliseconds(now)))

    def close(self) -> None:
        """Release the store's connections. The next call opens them again."""
        self._store.close()

    async def aclose(self) -> None:
        await self._store.aclose()

    def _milliseconds(self, now: float | None) -> int:
        return round((self.clock() if now is None else now) * 1000)

    def _verdict(
        self, plan: Plan, request: RequestInfo | None, batch: Batch, tally: Tally | None
    ) -> Verdict:
        """`tally` is None if no rule applies, or the store was not reached."""
        if tally is not None or not plan.keys:
            allowed = tally.admitted if tally else plan.listed is not Reason.BLOCKED
            return Verdict(plan, request, batch.now, self._fail_safe, tally, allowed)
        policy = outage_policy(plan, self._on_store_error)
        tally = self._fail_safe.apply_locally(batch) if policy == "local" else None
        allowed = tally.admitted if tally else policy == "allow"
        return Verdict(plan, request, batch.now, self._fail_safe, tally, allowed, degraded=True)

    def _conclude(
        self,
        plan: Plan,
        request: RequestInfo | None,
        batch: Batch,
        tally: Tally | None,
        within: Decision | None = None,
    ) -> Decision:
        decision = Decision(self._verdict(plan, request, batch, tally), self._renderer)
        if within is not None:
            join(within, decision)
        if self._observers or plan.dry_runs:
            report(decision, self._observers)
        return decision

    def _finish(self, decision: Decision, status: int, now: float | None) -> Steps[HeaderPairs]:
        verdict, receipt = verdict_of(decision), receipt_of(decision)
        if receipt.awaits_status():
            yield from receipt.judge(verdict, status, self._milliseconds(now))
        tally, refusal = receipt.answer(status)
        if refusal and (refusal.tally is None or tally is None or tally.admitted):
            return Decision(refusal, self._renderer).headers
        return self._renderer.styles.render(tally, refusal is not None) if tally else []

    def _peek(
        self, rule: Rules | None, key: Asked, cost: int | None, now: float | None
    ) -> Steps[Decision]:
        plan = self._planner.for_call(rule, key, cost)
        batch = Batch(plan.keys, [*map(read_only, plan.changes)], self._milliseconds(now))
        tally = (yield from self._fail_safe.look(batch)) if plan.keys else None
        request = key if isinstance(key, RequestInfo) else plan.request
        return Decision(self._verdict(plan, request, batch, tally), self._renderer)

    def _settle(
        self, decision: Decision, cost: int, rule: Rules | None, now: float | None
    ) -> Steps[bool]:
        verdict, receipt, cost = verdict_of(decision), receipt_of(decision), units("cost", cost)
        names = None
        if rule is not None:
            names = {each.name for each in self._rule_set.find(rule, also=receipt.rules())}
        return receipt.settle(verdict, cost, names, self._milliseconds(now))

    def _reset(self, rule: Rules, key: Asked, now: float | None) -> Steps[bool]:
        keys, starts = self._planner.stored_of(rule, key)
        results = [not keys or (yield from self._fail_safe.delete(keys, self._milliseconds(now)))]
        for start in starts:
            results.append((yield from self._fail_safe.clear(start, self._milliseconds(now))))
        return all(results)


def _request_let_in(decision: Decision) -> RequestInfo | None:
    verdict = verdict_of(decision, "within")
    if not verdict.allowed:
        raise ConfigError("within= is a refusal: only a request that was let in can be joined")
    return verdict.request
