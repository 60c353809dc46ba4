"""From a plan and the store's answer to a decision."""

from . import _checks as checks
from ._batch import Batch, Outcome
from ._checks import POLICIES_BY_STRICTNESS, StoreErrorPolicy
from ._decision import Decision, Voice
from ._guard import Guard
from ._headers import HeaderStyles
from ._keys import Key
from ._log import log
from ._options import LimiterOptions
from ._plan import Plan
from ._reason import Reason
from ._request import RequestInfo


class Concluder:
    def __init__(self, options: LimiterOptions, guard: Guard) -> None:
        self._guard = guard
        self._on_store_error = checks.choice(
            "on_store_error", options["on_store_error"], POLICIES_BY_STRICTNESS
        )
        self.voice = Voice(
            HeaderStyles(options["headers"]),
            checks.optional_callback("response", options["response"], "request", "decision"),
        )
        self._observers = [
            checks.callback("on_decision", observer, "decision")
            for observer in checks.several(options["on_decision"])
        ]

    def conclude(
        self,
        plan: Plan,
        asked: RequestInfo | Key,
        batch: Batch,
        outcome: Outcome | None,
        report: bool = True,
    ) -> Decision:
        """`outcome` is None if no rule applies, or the store was not reached."""
        if outcome is not None:
            decision = Decision(outcome.admitted, plan, asked, outcome, self.voice)
        elif not batch.keys:
            decision = Decision(plan.listed is not Reason.BLOCKED, plan, asked, None, self.voice)
        else:
            policy = self._strictest_policy(plan)
            outcome = self._guard.apply_locally(batch) if policy == "local" else None
            allowed = outcome.admitted if outcome else policy == "allow"
            decision = Decision(allowed, plan, asked, outcome, self.voice)
            decision._degraded = True
        if (self._observers or plan.dry_runs) and report:
            self._report(decision)
        return decision

    def _strictest_policy(self, plan: Plan) -> StoreErrorPolicy:
        policies = [
            terms.rule.on_store_error or self._on_store_error
            for terms, _ in plan.parts
            # A rule that could not have refused has no say. One that charges nothing still can
            # if it has a ban.
            if not terms.rule.dry_run and (terms.changes[-1].amount or terms.rule.ban)
        ]
        return max(policies, key=POLICIES_BY_STRICTNESS.index, default="allow")

    def _report(self, decision: Decision) -> None:
        for name in decision.would_refuse:
            address = decision._plan.client.ip
            log.warning(
                "Dry run: rule %r would refuse %s.",
                name,
                f"a request from {address!r}" if address else "a call",
            )
        for observer in self._observers:
            try:
                checks.not_awaitable("on_decision", observer(decision))
            except Exception:
                log.exception("An on_decision callback raised; the decision stands.")
