"""The decision for a call. Each figure is worked out only when somebody reads it."""

from dataclasses import dataclass

from .._algorithms.counter import Counter
from .._controls.document import Control
from .._counting.advance import DetailedOutcome
from .._errors import ConfigError, bad_option
from .._http.headers import HeaderStyles
from .._http.request import Request, RequestInfo, build_request
from .._http.response import HeaderPairs, Response
from .._policies.call import Call
from .call_quotas import read_all_quotas, read_quotas
from .decision import Decision, Responder
from .ledger import Ledger
from .quota import Quota
from .reason import Reason
from .usage import Usage, find_longest_wait, find_tightest, is_banned, read_usage


@dataclass(frozen=True, slots=True)
class Renderer:
    """How one limiter renders its decisions: its `headers=` and `response=` options."""

    styles: HeaderStyles
    responder: Responder | None


class LazyDecision(Decision):
    """A call that was allowed, with its request, and that request's ledger if it needs one."""

    __slots__ = ("__weakref__", "call", "info", "ledger", "renderer")

    allowed = True
    message: str | None = None
    response: Response | None = None

    def __init__(
        self, call: Call, ledger: Ledger | None, info: RequestInfo | None, renderer: Renderer
    ) -> None:
        self.call, self.ledger, self.info, self.renderer = call, ledger, info, renderer

    @property
    def reason(self) -> Reason:
        call = self.call
        if call.outcome is None:
            return Reason.STORE_ERROR if call.degraded else call.listed or Reason.UNLIMITED
        if call.allowed:
            return Reason.OK
        is_a_ban = is_banned(call.outcome.counters) and not call.never_fits
        return Reason.BANNED if is_a_ban else Reason.LIMITED

    @property
    def degraded(self) -> bool:
        return self.call.degraded

    @property
    def rule(self) -> str | None:
        if (outcome := self.call.outcome) and not self.allowed:
            return find_longest_wait(read_usage(outcome.counters, refused=True)).change.rule
        return usage.change.rule if (usage := self._find_tightest()) else None

    @property
    def limit(self) -> int | None:
        return usage.change.capacity if (usage := self._find_tightest()) else None

    @property
    def remaining(self) -> int | None:
        return usage.remaining if (usage := self._find_tightest()) else None

    @property
    def reset(self) -> int | None:
        return usage.reset if (usage := self._find_tightest()) else None

    @property
    def retry_after(self) -> int | None:
        if (usage := self._find_tightest()) is None:
            return _wait_in_outage(self.call)
        return None if usage.retry_at is None else usage.reset

    @property
    def retry_at(self) -> float | None:
        if (usage := self._find_tightest()) is None:
            return self.retry_after and self.call.batch.now / 1000 + self.retry_after
        return None if usage.retry_at is None else usage.retry_at / 1000

    @property
    def delay(self) -> float:
        call = self.call
        if not (call.needs_follow_up and call.allowed and call.outcome):
            return 0.0
        counters = [each for each in call.outcome.counters if isinstance(each, Counter)]
        return max((each.delay for each in counters if not each.change.dry_run), default=0) / 1000

    @property
    def lease(self) -> float | None:
        if self.ledger is None or self.ledger.leases is None:
            return None
        return self.ledger.leases.find_shortest(self.call)

    @property
    def quotas(self) -> tuple[Quota, ...]:
        outcome = self.call.outcome
        return () if outcome is None else tuple(read_quotas(self.call, outcome.counters))

    @property
    def all_quotas(self) -> tuple[Quota, ...]:
        if self.ledger is None:
            return read_all_quotas([self.call], self.call.batch.now)
        return self.ledger.find_quotas(self.call)

    @property
    def would_refuse(self) -> tuple[str, ...]:
        if (outcome := self.call.outcome) is None:
            return ()
        dry_runs = [charge.rule.name for charge, _ in self.call.parts if charge.rule.dry_run]
        return tuple(name for name in outcome.refusing if name in dry_runs)

    @property
    def controls(self) -> tuple[Control, ...]:
        return self.call.controls

    @property
    def request(self) -> Request | None:
        # It is not kept, because an adapter lets go of the server's request through `info` alone.
        client = self.call.client
        return None if self.info is None else build_request(self.info, client.ip, client.address)

    @property
    def headers(self) -> HeaderPairs:
        styles = self.renderer.styles
        if self.allowed and (outcome := self._find_standing()):
            headers = styles.render(outcome, False)
        else:
            headers = _render_headers(self.call, styles)
        if not styles.functions:
            return headers
        # A refusal that ends a request speaks for all of that request's calls.
        if self.ledger is not None and self.ledger.refusal is self.call:
            return styles.add_custom(headers, self.ledger.find_quotas(self.ledger.calls[0]))
        return styles.add_custom(headers, self.all_quotas)

    def ensure_ledger(self) -> Ledger:
        if self.ledger is None:
            with self.call.store.lock.get():  # Two threads may join one request at once.
                self.ledger = self.ledger or Ledger(self.call)
        return self.ledger

    def answer(self, status: int, styles: HeaderStyles) -> HeaderPairs:
        """Note that the response has begun, and give the headers of the whole request."""
        call, ledger = self.call, self.ledger
        call.is_answered = True
        if ledger is None:
            styles = self.renderer.styles
            headers = [] if call.outcome is None else styles.render(call.outcome, False)
        else:
            refused = ledger.refusal if status >= 400 else None
            outcome = ledger.find_standing(refused)
            if refused and (refused.outcome is None or outcome is None or outcome.admitted):
                headers = _render_headers(refused, styles)
            else:
                headers = [] if outcome is None else styles.render(outcome, refused is not None)
        return styles.add_custom(headers, self.all_quotas) if styles.functions else headers

    def add_empty_parent(self) -> "LazyDecision":
        """A decision on the same request that charged nothing, and that this one has joined."""
        empty = Call((), (), self.call.client, self.call.batch.now)
        empty.store = self.call.store
        self.ensure_ledger().put_first(empty)
        return LazyDecision(empty, self.ledger, self.info, self.renderer)

    def detach(self) -> "LazyDecision":
        """A copy that holds only the request's method, path and client, and so not its body."""
        info = self.info and RequestInfo(self.info.method, self.info.path, self.call.client.ip)
        return type(self)(self.call, self.ledger, info, self.renderer)

    def _find_standing(self) -> DetailedOutcome | None:
        """A request's own decision speaks for the calls that joined it, as the headers do."""
        call, ledger = self.call, self.ledger
        if (
            call.allowed
            and ledger is not None
            and ledger.calls[0] is call
            and len(ledger.calls) > 1
        ):
            return ledger.find_standing(None)
        return call.whole_request or call.outcome

    def _find_tightest(self) -> Usage | None:
        if (outcome := self._find_standing()) is None:
            return None
        usage = find_tightest(outcome.counters, not self.allowed)
        return None if usage.change.dry_run else usage


def check_decision(value: object, argument: str = "decision") -> LazyDecision:
    if not isinstance(value, LazyDecision):
        raise not_a_decision(value, argument)
    return value


def not_a_decision(value: object, argument: str = "decision") -> ConfigError:
    return bad_option(argument, value, "pass what `hit` or `decide` returned")


def _render_headers(call: Call, styles: HeaderStyles) -> HeaderPairs:
    if call.outcome is None:
        return [("Retry-After", str(wait))] if (wait := _wait_in_outage(call)) else []
    return styles.render(call.whole_request or call.outcome, not call.allowed)


def _wait_in_outage(call: Call) -> int | None:
    return 1 if call.degraded and not call.allowed else None
