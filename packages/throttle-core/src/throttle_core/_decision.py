"""The limiter's answer. Each figure is worked out only when somebody reads it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from . import _refusal as refusal
from ._batch import Outcome
from ._headers import HeaderPairs, HeaderStyles
from ._keys import untagged
from ._ledger import Ledger
from ._plan import NO_REQUEST, Plan
from ._reason import Reason
from ._request import Request
from ._response import Response
from ._standing import Standing, read, read_rates

# The request is a Request, or None after a `hit` or `peek` with a bare key.
Responder = Callable[[Any, "Decision"], Response | None]


@dataclass(frozen=True, slots=True)
class Quota:
    """One rate that was checked. `period` and `reset` are in seconds."""

    rule: str
    key: str = field(repr=False)
    limit: int
    period: float
    remaining: int
    reset: int


@dataclass(frozen=True, slots=True)
class Voice:
    """How a limiter words its decisions."""

    styles: HeaderStyles
    responder: Responder | None


class Decision:
    """Whether a request may pass, and what to tell the client. It is true exactly when `allowed`.

    Only a limiter makes one. The figures are None where nothing was counted.
    """

    __slots__ = (
        "_allowed",
        "_degraded",
        "_ledger",
        "_outcome",
        "_plan",
        "_read",
        "_reason",
        "_response",
        "_voice",
    )

    def __init__(
        self,
        allowed: bool,
        reason: Reason,
        degraded: bool,
        plan: Plan,
        outcome: Outcome | None,
        voice: Voice,
    ) -> None:
        self._allowed = allowed
        self._reason = reason
        self._degraded = degraded
        self._plan = plan
        self._outcome = outcome
        self._voice = voice
        self._read: Standing | None = None
        self._response: Response | None = None
        self._ledger: Ledger | None = None

    def __bool__(self) -> bool:
        return self._allowed

    def __repr__(self) -> str:
        names = ("allowed", "rule", "limit", "remaining", "reset", "retry_after", "degraded")
        values = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"Decision(reason={self._reason.value!r}, {values})"

    @property
    def allowed(self) -> bool:
        return self._allowed

    @property
    def reason(self) -> Reason:
        return self._reason

    @property
    def degraded(self) -> bool:
        """The store was not reached, so `on_store_error` decided."""
        return self._degraded

    @property
    def rule(self) -> str | None:
        """The name of the tightest rule; on a refusal, of the one with the longest wait."""
        return standing.rule if (standing := self._standing()) else None

    @property
    def limit(self) -> int | None:
        """The limit of the tightest quota."""
        return standing.tightest.limit if (standing := self._standing()) else None

    @property
    def remaining(self) -> int | None:
        """How many more units would pass right now."""
        return standing.remaining if (standing := self._standing()) else None

    @property
    def reset(self) -> int | None:
        """Seconds: `retry_after`, else the wait for one unit if none remain, else the window's."""
        return standing.reset if (standing := self._standing()) else None

    @property
    def retry_after(self) -> int | None:
        """The first whole second at which this request would pass; None if waiting is no use."""
        if self._reason is Reason.STORE_ERROR:
            return None if self._allowed else 1
        return standing.retry_after if (standing := self._standing()) else None

    @property
    def quotas(self) -> tuple[Quota, ...]:
        """Every rate that was checked, those of dry runs too."""
        if self._outcome is None:
            return ()
        keys = {terms.rule.name: untagged(identity) for terms, identity in self._plan.parts}
        return tuple(
            Quota(rate.rule, keys[rate.rule], rate.limit, rate.period / 1000, remaining, reset)
            for rate, remaining, reset, _ in read_rates(self._outcome, not self._allowed)
        )

    @property
    def would_refuse(self) -> tuple[str, ...]:
        """The names of the dry-run rules that would have refused."""
        if self._outcome is None or not self._outcome._refusing:
            return ()
        dry_runs = {terms.rule.name for terms, _ in self._plan.parts if terms.rule.dry_run}
        return tuple(name for name in self._outcome._refusing if name in dry_runs)

    @property
    def request(self) -> Request | None:
        """The request as callbacks see it; None for a bare key."""
        return None if self._plan.info is NO_REQUEST else self._plan.request

    @property
    def headers(self) -> HeaderPairs:
        """A new list of the (name, value) pairs to add to the response."""
        if self._outcome is None:
            return [("Retry-After", str(wait))] if (wait := self.retry_after) else []
        return self._voice.styles.render(self._standing())

    @property
    def response(self) -> Response | None:
        """The complete refusal, headers included; None if allowed."""
        if self._response is None and not self._allowed:
            self._response = refusal.for_method(self._word_refusal(), self._plan.info.method)
        return self._response

    def _standing(self) -> Standing | None:
        if self._read is None and self._outcome is not None:
            self._read = read(self._outcome, not self._allowed)
        return self._read

    def _final_headers(self) -> HeaderPairs:
        if self._ledger is None:
            return self.headers
        return self._voice.styles.render(self._ledger.standing())

    def _word_refusal(self) -> Response:
        policies = self._standing() if self._voice.styles.name_policies else None
        problem = refusal.problem(self._reason, self.retry_after, policies)
        default = refusal.completed(problem, self._reason, self.headers)
        if self._voice.responder is None:
            return default
        # While the callback runs, `decision.response` is the default, for it to build on.
        self._response = default
        try:
            custom = refusal.custom(self._voice.responder(self.request, self))
        finally:
            self._response = None
        return default if custom is None else refusal.completed(custom, self._reason, self.headers)
