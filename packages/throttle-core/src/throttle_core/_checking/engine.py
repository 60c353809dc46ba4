"""The request path: prepare a call, ask the store, and conclude. Times are in milliseconds."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from time import time as seconds_since_1970
from typing import Any, cast

from .._base.checks import (
    POLICIES_BY_STRICTNESS,
    StoreErrorPolicy,
    check_store_error_policy,
    flag,
    optional_callback,
)
from .._controls.replica import ControlsReplica
from .._counting.advance import Outcome
from .._http.clients import Client
from .._http.headers import HeaderStyles
from .._http.request import Request, has_same_sender
from .._rules.rule import KeyedRule, Rule
from .._stores.guard import DirectStore, GuardedStore
from .._stores.memory import MemoryStore
from .._stores.protocol import DefaultStore, Step, Steps, Store, arun, run
from .._stores.swaps import MANUAL_SUFFIX, lengthen_bans
from .charges import Charge
from .decision import Decision, check_decision
from .key_format import MemoryKeys, SharedKeys
from .leases import release
from .ledger import follow_up, join
from .plan import Plan
from .planner import Planner
from .reporting import Reporter
from .thresholds import Thresholds

_Queue = Callable[[Decision], Steps[Outcome | None]]


class Engine:
    """What is behind one `Limiter`, and behind the visits of the sites that use it."""

    def __init__(self, options: Mapping[str, Any], store: Store, like: "Engine | None" = None):
        """An engine that stands in for another, in a test, shares the keys and plans of `like`."""
        # The memory store cannot fail, and keeps no secret from this process. A subclass might.
        is_memory = type(store) is MemoryStore
        is_default = self._may_be_alone = options["store"] is None and not is_memory
        self.default_store = cast(DefaultStore, store) if is_default else None
        url, namespace = options["store"], options["namespace"]
        self.store = GuardedStore(store, url if isinstance(url, str) else "", is_default)
        self.direct_store = DirectStore(store, self.store.breaker)
        self._counting: Any = store if is_memory else self.store
        keys = MemoryKeys(namespace) if is_memory else SharedKeys(namespace, not is_default)
        self.keys: SharedKeys = like.keys if like else keys
        self.planner: Planner = like.planner if like else Planner(options, keys)
        self._on_store_error = check_store_error_policy(options["on_store_error"])
        self.styles = HeaderStyles(options["headers"])
        self._responder = optional_callback("response", options["response"], "request", "decision")
        self.reporter = Reporter(options["on_decision"], options["log_refusals"])
        self._thresholds = Thresholds(options["on_threshold"], self.store)
        self.controls: ControlsReplica | None = None
        if flag("controls", options["controls"]):
            adopt = self.planner.controls.adopt
            self.controls = ControlsReplica(self.direct_store, self.keys.of_controls, adopt)

    def decide(
        self,
        plan: Plan,
        request: Request | None,
        asked: Sequence[KeyedRule],
        now: int,
        within: Decision | None = None,
        skips_charged: bool = False,
        will_retry: bool = False,
        queue: _Queue | None = None,
    ) -> Decision:
        """Charge a request under a plan.

        The call joins the request that `within` let in. With `skips_charged`, it leaves out the
        counters that this request has been charged already, as when a limiter is installed twice.
        If a callback has raised, the decision has `_failures`, and the caller must raise one.
        A call that may wait for a slot is left to the `queue`, which makes each `attempt`.
        """
        if self.controls is not None and now not in self.controls.good_for:
            run(self.refresh_controls(now))
        client = None if within is None else self._find_known_client(request, within)
        decision = plan.prepare(request, now, client, asked)
        if skips_charged and within is not None and self._leave_out_charged(decision, within):
            return within
        if decision._may_wait and decision._parts and queue is not None:
            outcome = run(queue(decision))
        else:
            outcome = self._counting.apply(decision._batch) if decision._parts else None
            if outcome is not None and (not outcome.admitted or self.store.unsent):
                outcome = run(self.store.recover(outcome))
        self._conclude(decision, outcome, within, will_retry)
        if decision._needs_follow_up and outcome is not None:
            run(self._report_thresholds(decision, outcome))
        return decision

    async def adecide(
        self,
        plan: Plan,
        request: Request | None,
        asked: Sequence[KeyedRule],
        now: int,
        within: Decision | None = None,
        skips_charged: bool = False,
        will_retry: bool = False,
        queue: _Queue | None = None,
    ) -> Decision:
        """The async version of `decide`. Only the lines that reach the store differ."""
        if self.controls is not None and now not in self.controls.good_for:
            await arun(self.refresh_controls(now))
        client = None if within is None else self._find_known_client(request, within)
        decision = plan.prepare(request, now, client, asked)
        if skips_charged and within is not None and self._leave_out_charged(decision, within):
            return within
        if decision._may_wait and decision._parts and queue is not None:
            outcome = await arun(queue(decision))
        else:
            outcome = await self._counting.aapply(decision._batch) if decision._parts else None
            if outcome is not None and (not outcome.admitted or self.store.unsent):
                outcome = await arun(self.store.recover(outcome))
        self._conclude(decision, outcome, within, will_retry)
        if decision._needs_follow_up and outcome is not None:
            await arun(self._report_thresholds(decision, outcome))
        return decision

    def attempt(self, decision: Decision) -> Steps[Outcome | None]:
        """Charge a prepared call, in place of its last attempt, and tell nobody yet."""
        counting, decision._degraded, decision._outcome = self._counting, False, None
        outcome: Outcome | None = yield Step(counting.apply, counting.aapply, (decision._batch,))
        if outcome is None:
            self._decide_without_store(decision)
            return None
        if not outcome.admitted or self.store.unsent:
            outcome = yield from self.store.recover(outcome)
        decision._outcome = outcome
        return outcome

    def start_empty(self, request: Request, now: int) -> Decision:
        """A decision that charges nothing and is not reported, for a view's checks to join."""
        decision = Decision(request, self.planner.clients.find(request), (), now)
        decision._store, decision._styles = self.store, self.styles
        return decision

    def peek(
        self, plan: Plan, request: Request | None, asked: Sequence[KeyedRule], now: int
    ) -> Steps[Decision]:
        """What `decide` would make of a call. It spends nothing and tells no observer."""
        yield from self.refresh_controls(now)
        decision = yield from self.look_up(plan.prepare(request, now, None, asked))
        decision._raise_error()
        return decision

    def look_up(self, decision: Decision) -> Steps[Decision]:
        """The same for a call that is prepared already."""
        decision._is_peek = True
        decision._set_parts(decision._parts)
        outcome = (yield from self.store.look(decision._batch)) if decision._parts else None
        return self._conclude(decision, outcome, None, False)

    def ban(self, rule: Rule, key: str, until: int, now: int) -> Steps[bool]:
        """Start or lengthen the ban under one key of the store."""
        keys = [key + MANUAL_SUFFIX, key] if rule.count_if else [key]
        is_stored = yield from lengthen_bans(self.store.amend, keys, until, now)
        if (rule.on_store_error or self._on_store_error) in (None, "local"):
            # This process honours the ban even if the store is down, now or later.
            if is_stored:
                self.store.local.remember_ban(key, until)
            else:
                yield from lengthen_bans(self.store.amend_locally, keys, until, now)
        return is_stored

    def refresh_controls(self, now: int) -> Steps[None]:
        if self.controls and now not in self.controls.good_for and self.planner.enabled:
            yield from self.controls.refresh(now)

    def warn_of_no_server(self, call: str, command: str) -> None:
        """For a call by which a script may mean to change a running server's counts."""
        self._warn_if_alone(
            f"{call} reaches only this process, which is not a server. To reach a running server, "
            f"use `throttle {command}`, or give the limiter a store=."
        )

    def _warn_if_alone(self, message: str) -> None:
        """Log this once, if the limiter has the default store and shares it with nobody."""
        if self.default_store is not None and self.default_store.server is None:
            self.store.warn_once(message)

    def _find_known_client(self, request: Request | None, within: Decision) -> Client | None:
        """A request's client is found once, however many calls it makes."""
        if request is None or within._request is None or within._store is not self.store:
            return None
        is_same = request is within._request or has_same_sender(request, within._request)
        return within._client if is_same else None

    def _leave_out_charged(self, decision: Decision, within: Decision) -> bool:
        """Returns whether the request has been charged all of it already."""
        calls = within._find_root()._list_calls()
        ours = [each for each in calls if each._store.location == self.store.location]
        charged = {counter for each in ours if each._allowed for counter in _list_charge_ids(each)}
        pairs = zip(decision._parts, _list_charge_ids(decision), strict=True)
        decision._set_parts([part for part, counter in pairs if counter not in charged])
        return bool(ours) and decision._allowed and not (decision._parts or decision._failures)

    def _conclude(
        self, decision: Decision, outcome: Outcome | None, within: Decision | None, will_retry: bool
    ) -> Decision:
        """`outcome` is None if no rule applies, or if the store was not reached."""
        decision._store, decision._styles = self.store, self.styles
        if outcome is not None:
            decision._outcome, decision._allowed = outcome, outcome.admitted
        elif decision._parts and not decision._degraded:
            self._decide_without_store(decision)
        if not decision._allowed:
            decision._responder = self._responder
            decision._take_error()  # The other rules have refused the request anyway.
        if within is not None:
            join(decision, within)
        if self._may_be_alone and decision._request and isinstance(decision._request.raw, Mapping):
            self._check_sharing(decision._request.raw)
        if decision._is_peek:
            return decision
        if self.planner.new_calendars:
            self._warn_of_calendars()
        if not decision._allowed:
            is_news = not will_retry
        elif is_news := decision._needs_follow_up:  # That includes a dry run, which may warn.
            follow_up(decision)
        if is_news or (self.reporter.observers and decision._allowed):
            self.reporter.report(decision)
        return decision

    def _report_thresholds(self, decision: Decision, outcome: Outcome) -> Steps[None]:
        if any(charge.notifies for charge, _ in decision._parts):
            decision._report_thresholds = self._thresholds.report  # For its settlements.
            try:
                yield from self._thresholds.report(decision, outcome, outcome.batch.keys)
            except BaseException:  # The caller is cancelled, and will never learn of its slots.
                self.store.unsent.append(partial(release, decision))
                raise

    def _decide_without_store(self, decision: Decision) -> None:
        """Follow the strictest `on_store_error` among the call's rules."""

        def choose(charge: Charge) -> StoreErrorPolicy:
            must_count = charge.counts_in_outage or self.store.must_count
            return (
                charge.rule.on_store_error
                or self._on_store_error
                or ("local" if must_count else "allow")
            )

        choices = [
            choose(charge)
            for charge, _ in decision._parts
            # A rule that could not have refused has no say. One that costs nothing can still ban.
            if not charge.rule.dry_run and (charge.cost or charge.rule.ban)
        ]
        strictest = max(choices, key=POLICIES_BY_STRICTNESS.index, default="allow")
        decision._degraded, decision._allowed = True, strictest == "allow"
        if strictest == "local":
            decision._set_parts([part for part in decision._parts if choose(part[0]) != "allow"])
            decision._outcome = self.store.local.apply(decision._batch)
            decision._allowed = decision._outcome.admitted

    def _warn_of_calendars(self) -> None:
        names, self.planner.new_calendars = [*self.planner.new_calendars], set()
        for name in names if self.default_store and self.default_store.server else ():
            self.store.warn_once(
                f"Rule {name!r} counts by the calendar, and the default store forgets its counts "
                'when the server restarts. To keep them, set store= to "redis://...", '
                '"postgresql://..." or "sqlite:///limits.db".'
            )

    def _check_sharing(self, raw: Mapping[str, Any]) -> None:
        """Some servers, such as nginx Unit, give their workers no socket to be known by."""
        self._may_be_alone = False
        # Django's test client claims to be several processes.
        if raw.get("wsgi.multiprocess") and raw.get("SERVER_NAME") != "testserver":
            self._warn_if_alone(
                "This server has several worker processes, and each counts alone. Give them a "
                'store to share: "redis://...", "postgresql://..." or "sqlite:///limits.db".'
            )


def _list_charge_ids(call: Decision) -> list[object]:
    """What each of its parts charges. One that costs nothing has not paid for one that does."""
    return [(keys, charge.rates, charge.cost > 0) for charge, keys in call._list_keys()]


def find_joinable(outer: object) -> Decision | None:
    """An outer layer's decision, unless its request is over: an environ may be used again."""
    if outer is None:
        return None
    decision = check_decision(outer, "within")
    return decision if decision._allowed and not decision._is_answered else None


def read_system_clock() -> float:
    """The default clock. It looks the function up at each call, so freezegun can replace it."""
    return seconds_since_1970()
