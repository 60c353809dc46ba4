"""From a plan and the store's answer to a decision."""

from . import _checks as checks
from ._batch import Batch, Outcome
from ._checks import POLICIES_BY_STRICTNESS, StoreErrorPolicy
from ._decision import Decision, Voice
from ._guard import Guard
from ._headers import HeaderStyles
from ._log import log
from ._options import LimiterOptions
from ._plan import Plan
from ._reason import Reason
from ._standing import is_banned

_OK = Reason.OK  # Looking up a member of an enum is slow.


class Concluder:
    def __init__(self, options: LimiterOptions, guard: Guard) -> None:
        self._guard = guard
        self._on_store_error = checks.choice(
            "on_store_error", options["on_store_error"], POLICIES_BY_STRICTNESS
        )
        self._voice = Voice(
            HeaderStyles(options["headers"]),
            checks.optional_callback("response", options["response"], "request", "decision"),
        )
        self._observers = [
            checks.callback("on_decision", observer, "decision")
            for observer in checks.several(options["on_decision"])
        ]

    def conclude(
        self, plan: Plan, batch: Batch | None, outcome: Outcome | None, *, report: bool = True
    ) -> Decision:
        """`batch` is None if no rule applies, and `outcome` None if the store was not reached."""
        degraded = False
        if batch is None:
            reason = plan.listed or Reason.UNLIMITED
            allowed = reason is not Reason.BLOCKED
        else:
            if outcome is None:
                degraded = True
                policy = self._strictest_policy(plan)
                allowed, reason = policy != "deny", Reason.STORE_ERROR
                if policy == "local":
                    outcome = self._guard.apply_locally(batch)
            if outcome is not None:
                allowed = outcome.admitted
                reason = _OK if allowed else _why_refused(plan, outcome)
        decision = Decision(allowed, reason, degraded, plan, outcome, self._voice)
        if report and (self._observers or (outcome is not None and outcome._refusing)):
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


def _why_refused(plan: Plan, outcome: Outcome) -> Reason:
    return Reason.BANNED if is_banned(outcome) and not plan.never_fits else Reason.LIMITED
