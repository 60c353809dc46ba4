"""The limiter's answer. Each figure is worked out only when somebody reads it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from . import _refusal as refusal
from ._batch import Outcome
from ._headers import HeaderPairs, HeaderStyles
from ._keys import Key, untagged
from ._ledger import Ledger
from ._plan import Plan
from ._reason import Reason
from ._request import Request, RequestInfo, for_callbacks
from ._response import Response
from ._standing import Reading, cause, is_banned, read_rates, tightest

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

    _degraded = False
    _request: Request | None = None
    _response: Response | None = None
    _ledger: Ledger | None = None

    def __init__(
        self,
        allowed: bool,
        plan: Plan,
        asked: RequestInfo | Key,
        outcome: Outcome | None,
        voice: Voice,
    ) -> None:
        self._allowed = allowed
        self._plan = plan
        self._asked = asked
        self._outcome = outcome
        self._voice = voice

    def __bool__(self) -> bool:
        return self._allowed

    def __repr__(self) -> str:
        names = ("allowed", "rule", "limit", "remaining", "reset", "retry_after", "degraded")
        values = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"Decision(reason={self.reason.value!r}, {values})"

    @property
    def allowed(self) -> bool:
        return self._allowed

    @property
    def reason(self) -> Reason:
        if self._outcome is None:
            return Reason.STORE_ERROR if self._degraded else self._plan.listed or Reason.UNLIMITED
        if self._allowed:
            return Reason.OK
        banned = is_banned(self._outcome) and not self._plan.never_fits
        return Reason.BANNED if banned else Reason.LIMITED

    @property
    def degraded(self) -> bool:
        """The store was not reached, so `on_store_error` decided."""
        return self._degraded

    @property
    def rule(self) -> str | None:
        """The name of the tightest rule; on a refusal, of the one with the longest wait."""
        if self._outcome is not None and not self._allowed:
            return cause(read_rates(self._outcome, refused=True))[0]
        return reading[0].rule if (reading := self._tightest()) else None

    @property
    def limit(self) -> int | None:
        """The limit of the tightest quota."""
        return reading[0].limit if (reading := self._tightest()) else None

    @property
    def remaining(self) -> int | None:
        """How many more units would pass right now."""
        return reading[1] if (reading := self._tightest()) else None

    @property
    def reset(self) -> int | None:
        """Seconds: `retry_after`, else the wait for one unit if none remain, else the window's."""
        return reading[2] if (reading := self._tightest()) else None

    @property
    def retry_after(self) -> int | None:
        """The first whole second at which this request would pass; None if waiting is no use."""
        if (reading := self._tightest()) is None:
            return 1 if self._degraded and not self._allowed else None
        _, _, reset, has_to_wait = reading
        return reset if has_to_wait else None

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
        if self._outcome is None or not self._plan.dry_runs:
            return ()
        return tuple(name for name in self._outcome._refusing if name in self._plan.dry_runs)

    @property
    def request(self) -> Request | None:
        """The request as callbacks see it; None for a bare key."""
        if self._plan.request is None and isinstance(self._asked, RequestInfo):
            self._request = self._request or for_callbacks(self._asked, self._plan.client.ip)
        return self._plan.request or self._request

    @property
    def headers(self) -> HeaderPairs:
        """A new list of the (name, value) pairs to add to the response."""
        if self._outcome is None:
            return [("Retry-After", str(wait))] if (wait := self.retry_after) else []
        return self._voice.styles.render(self._outcome, not self._allowed)

    @property
    def response(self) -> Response | None:
        """The complete refusal, headers included; None if allowed."""
        if self._allowed:
            return None
        if self._response is None:
            self._response = self._word_refusal()
            if isinstance(self._asked, RequestInfo) and self._asked.method == "HEAD":
                # Some servers send whatever body they are given. To them, "head" is no HEAD.
                self._response = replace(self._response, body=b"")
        return self._response

    def _tightest(self) -> Reading | None:
        if self._outcome is None:
            return None
        reading = tightest(self._outcome, not self._allowed)
        return None if reading[0].dry_run else reading

    def _word_refusal(self) -> Response:
        reason = self.reason
        named = self._outcome if self._voice.styles.name_policies else None
        default = refusal.problem(reason, self.headers, named)
        if self._voice.responder is None:
            return default
        # While the callback runs, `decision.response` is the default, for it to build on.
        self._response = default
        try:
            custom = refusal.custom(self._voice.responder(self.request, self))
        finally:
            self._response = None
        return default if custom is None else refusal.completed(custom, reason, self.headers)
