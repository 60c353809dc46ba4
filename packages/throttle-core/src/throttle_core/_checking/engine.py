"""The request path: prepare a call, ask the store, and conclude. Times are in milliseconds."""

from collections.abc import Mapping
from typing import Any, cast

from .._base import checks
from .._base.checks import POLICIES_BY_STRICTNESS, StoreErrorPolicy
from .._controls.replica import ControlsReplica
from .._counting.advance import DetailedOutcome
from .._http.headers import HeaderStyles
from .._http.request import RequestInfo
from .._rules.rule import Rule
from .._stores.guard import DirectStore, GuardedStore
from .._stores.memory import MemoryStore
from .._stores.protocol import DefaultStore, Steps, Store, arun, run
from .._stores.swaps import MANUAL_SUFFIX, lengthen_bans
from .charges import Charge, MemoryKeys, SharedKeys
from .decision import Call, LazyDecision, Refusal, Renderer, check_decision
from .plan import ForgivingPolicy, Policy
from .planner import Policies
from .reporting import RefusalLog, observers_option, report


class Engine:
    """What is behind one `Limiter`, and behind the view checks of the sites that use it."""

    def __init__(self, options: Mapping[str, Any], store: Store) -> None:
        is_default = options["store"] is None and type(store) is not MemoryStore
        self.default_store = cast(DefaultStore, store) if is_default else None
        self._may_be_alone = self.default_store is not None
        url = options["store"] if isinstance(options["store"], str) else ""
        self.store = GuardedStore(store, url, is_default=self.default_store is not None)
        self.direct_store = DirectStore(store, self.store.breaker)
        # The memory store cannot fail, and keeps no secret from this process. A subclass might.
        is_memory = type(store) is MemoryStore
        self._counting: Any = store if is_memory else self.store
        namespace, lasts = options["namespace"], self.default_store is None
        self.keys = MemoryKeys(namespace) if is_memory else SharedKeys(namespace, lasts)
        self.policies = Policies(options, self.keys)
        self._on_store_error = options["on_store_error"]
        if self._on_store_error is not None:
            self._on_store_error = checks.choice(
                "on_store_error", self._on_store_error, checks.POLICIES_BY_STRICTNESS
            )
        self.styles = HeaderStyles(options["headers"])
        self._renderer = Renderer(
            self.styles,
            checks.optional_callback("response", options["response"], "request", "decision"),
        )
        self.observers = observers_option(options["on_decision"])
        self._log = RefusalLog(checks.flag("log_refusals", options["log_refusals"]))
        self.controls: ControlsReplica | None = None
        if checks.flag("controls", options["controls"]):
            self.controls = ControlsReplica(
                self.direct_store, self.keys.of_controls, self.policies.set_controls
            )

    def decide(
        self,
        policy: Policy | ForgivingPolicy,
        info: RequestInfo | None,
        now: int,
        within: LazyDecision | None = None,
        skips_charged: bool = False,
        will_retry: bool = False,
    ) -> LazyDecision:
        """Charge a request under a policy.

        The call joins the request that `within` let in. With `skips_charged`, it leaves out the
        counters that this request has been charged already, as when a limiter is installed twice.
        If a callback has raised, the decision's call has `failures`, and the caller must raise one.
        """
        if self.controls is not None and now not in self.controls.good_for:
            run(self.refresh_controls(now))
        if within is None:
            call = policy.prepare(info, now)
        else:
            call = self._prepare_joined(policy, info, now, within, skips_charged)
        outcome = self._counting.apply(call.batch) if call.parts else None
        if outcome is not None and (not outcome.admitted or self.store.unsent):
            outcome = run(self.store.recover(outcome))
        return self.conclude(call, outcome, info, within, will_retry)

    async def adecide(
        self,
        policy: Policy | ForgivingPolicy,
        info: RequestInfo | None,
        now: int,
        within: LazyDecision | None = None,
        skips_charged: bool = False,
        will_retry: bool = False,
    ) -> LazyDecision:
        """The async version of `decide`. Only the lines that reach the store differ."""
        if self.controls is not None and now not in self.controls.good_for:
            await arun(self.refresh_controls(now))
        if within is None:
            call = policy.prepare(info, now)
        else:
            call = self._prepare_joined(policy, info, now, within, skips_charged)
        outcome = await self._counting.aapply(call.batch) if call.parts else None
        if outcome is not None and (not outcome.admitted or self.store.unsent):
            outcome = await arun(self.store.recover(outcome))
        return self.conclude(call, outcome, info, within, will_retry)

    def peek(self, policy: Policy, now: int) -> Steps[LazyDecision]:
        """What `decide` would make of a call. It spends nothing and tells no observer."""
        yield from self.refresh_controls(now)
        decision = yield from self.look_up(policy.prepare(policy.request, now), policy.request)
        decision.call.raise_error()
        return decision

    def look_up(self, call: Call, info: RequestInfo | None) -> Steps[LazyDecision]:
        """The same for a call that is prepared already."""
        call = call.as_peek()
        outcome = (yield from self.store.look(call.batch)) if call.parts else None
        return self.conclude(call, outcome, info, None)

    def ban(self, rule: Rule, key: str, until: int, now: int) -> Steps[bool]:
        """Start or lengthen the ban under one key of the store."""
        keys = [key + MANUAL_SUFFIX, key] if rule.count_if else [key]
        if (rule.on_store_error or self._on_store_error) in (None, "local"):
            # This process honours the ban even if the store is down, now or later.
            yield from lengthen_bans(self.store.amend_locally, keys, until, now)
        return (yield from lengthen_bans(self.store.amend, keys, until, now))

    def warn_if_alone(self, call: str) -> None:
        """For calls that a script might make in the hope of reaching a running server."""
        if self.default_store is not None and self.default_store.server is None:
            self.store.warn_once(
                f"limiter.{call}() reaches only this process, which is not a server. To reach a "
                "running server, use the throttle command, or give the limiter a store=."
            )

    def refresh_controls(self, now: int) -> Steps[None]:
        if self.controls and now not in self.controls.good_for and self.policies.enabled:
            yield from self.controls.refresh(now)

    def conclude(
        self,
        call: Call,
        outcome: DetailedOutcome | None,
        info: RequestInfo | None,
        within: LazyDecision | None,
        will_retry: bool = False,
    ) -> LazyDecision:
        """`outcome` is None if no rule applies, or if the store was not reached."""
        if outcome is not None:
            call.outcome, call.allowed = outcome, outcome.admitted
        elif call.parts:
            call = apply_outage_policy(call, self._on_store_error, self.store)
        call.store = self.store
        if self._may_be_alone and info is not None and isinstance(info.raw, Mapping):
            self._check_sharing(info.raw)
        ledger = None
        if within is not None:
            if call.is_repeat:
                return within
            (ledger := within.ensure_ledger()).join(call, within.call)
        decision = (LazyDecision if call.allowed else Refusal)(call, ledger, info, self._renderer)
        if call.needs_follow_up or call.failures or not call.allowed or self.observers:
            self._follow_up(decision, will_retry)
        return decision

    def report(self, decision: LazyDecision) -> None:
        self._log.note(decision)
        report(decision, self.observers)

    def _prepare_joined(
        self,
        policy: Policy | ForgivingPolicy,
        info: RequestInfo | None,
        now: int,
        within: LazyDecision,
        skips_charged: bool,
    ) -> Call:
        knows_client = within.info is info and within.call.store is self.store
        call = policy.prepare(info, now, within.call.client if knows_client else None)
        if not skips_charged:
            return call
        calls = within.ensure_ledger().calls
        ours = [each for each in calls if each.store.location == self.store.location]
        charged = {(keys, charge.rates) for each in ours for charge, keys in each.keys_by_charge()}
        call = call.without(lambda charge, keys: (keys, charge.rates) in charged)
        call.is_repeat = bool(ours) and call.allowed and not (call.parts or call.failures)
        return call

    def _check_sharing(self, raw: Mapping[str, Any]) -> None:
        """Some servers, such as nginx Unit, give their workers no socket to be known by."""
        self._may_be_alone = False
        # Django's test client claims to be several processes.
        has_workers = raw.get("wsgi.multiprocess") and raw.get("SERVER_NAME") != "testserver"
        if has_workers and self.default_store and self.default_store.server is None:
            self.store.warn_once(
                "This server has several worker processes, and each counts alone. Give them a "
                'store to share: "redis://...", "postgresql://..." or "sqlite:///limits.db".'
            )

    def _follow_up(self, decision: LazyDecision, will_retry: bool) -> None:
        """All that a call which only counts, and passes, does not need."""
        call = decision.call
        if not call.is_peek:
            if call.needs_follow_up and call.allowed and call.outcome:
                decision.ensure_ledger().follow_up(call)
            if call.allowed or not will_retry:
                self.report(decision)
        if not call.allowed:
            call.take_error()  # The other rules have refused the request anyway.


def find_joinable(outer: object) -> LazyDecision | None:
    """An outer layer's decision, unless its request is over: an environ may be used again."""
    if outer is None:
        return None
    decision = check_decision(outer, "within")
    return decision if decision.call.allowed and not decision.call.is_answered else None


def apply_outage_policy(
    call: Call, limiters_choice: StoreErrorPolicy | None, store: GuardedStore
) -> Call:
    """Follow the strictest `on_store_error` among the call's rules."""

    def choose(charge: Charge) -> StoreErrorPolicy:
        default: StoreErrorPolicy = "local" if charge.is_a_guard or store.must_count else "allow"
        return charge.rule.on_store_error or limiters_choice or default

    choices = [
        choose(charge)
        for charge, _ in call.parts
        # A rule that could not have refused has no say. A rule that costs nothing can still ban.
        if not charge.rule.dry_run and (charge.cost or charge.rule.ban)
    ]
    strictest = max(choices, key=POLICIES_BY_STRICTNESS.index, default="allow")
    if strictest == "local":
        call = call.without(lambda charge, _: choose(charge) == "allow")
        call.outcome = store.apply_locally(call.batch)
    call.allowed = call.outcome.admitted if call.outcome else strictest == "allow"
    call.degraded = True
    return call
