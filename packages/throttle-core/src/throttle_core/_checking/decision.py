"""The limiter's answer, as apps see it. `lazy_decision.py` works its figures out."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from threading import Lock
from typing import Any, NamedTuple

from .._base.checks import not_awaitable, truth
from .._base.errors import ConfigError, bad_option, brief
from .._controls.document import Control
from .._counting.advance import DetailedOutcome, advance, build_settlement
from .._counting.batch import Batch, Change, batch_of, doing, read_only
from .._counting.counter import Counter
from .._counting.standing import (
    Counters,
    Quota,
    Usage,
    find_longest_wait,
    find_refusing,
    find_tightest,
    is_banned,
    read_usage,
)
from .._http.clients import NOBODY, Client
from .._http.headers import HeaderStyles, policy_name
from .._http.identity import CUSTOM, NAMED_PEER, is_custom, key_in, show_identity
from .._http.request import Request, RequestInfo, build_request
from .._http.response import (
    NEVER_FITS,
    PROBLEMS,
    HeaderPairs,
    Reason,
    Response,
    build_page,
    build_problem,
    check_custom,
    complete,
    is_from_a_browser,
)
from .._rules.rule import Rule
from .._stores.guard import GuardedStore, Retry
from .._stores.protocol import Steps, do_all
from .._stores.swaps import restore_manual_bans
from .charges import Charge

# The request is a Request, or None after a `hit` or `peek` with a bare key.
Responder = Callable[[Any, "Decision"], Response | None]


class Decision(ABC):
    """Whether a request may pass, and what to tell the client.

    A decision is true exactly when it is `allowed`, so write `if limiter.hit(rule, key):`. Only a
    limiter makes one, and it is read-only. Its figures are None where nothing was counted.
    Those of a request's decision take in the view's limits that have joined it, as the headers do.
    """

    __slots__ = ()

    def __bool__(self) -> bool:
        """The same as `allowed`."""
        return self.allowed

    def __repr__(self) -> str:
        """The reason and the main figures. It never shows a key."""
        names = ("allowed", "rule", "limit", "remaining", "reset", "retry_after", "degraded")
        values = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"Decision(reason={self.reason.value!r}, {values})"

    @property
    @abstractmethod
    def allowed(self) -> bool:
        """Whether the request may go on."""

    @property
    @abstractmethod
    def reason(self) -> Reason:
        """Why the request was allowed or refused."""

    @property
    @abstractmethod
    def degraded(self) -> bool:
        """Whether the store was not reached, so that `on_store_error` decided."""

    @property
    @abstractmethod
    def rule(self) -> str | None:
        """The name of the tightest rule. On a refusal, that of the rule with the longest wait."""

    @property
    @abstractmethod
    def limit(self) -> int | None:
        """The limit of the tightest quota."""

    @property
    @abstractmethod
    def remaining(self) -> int | None:
        """How many more units would pass right now."""

    @property
    @abstractmethod
    def reset(self) -> int | None:
        """The seconds until the tightest quota's window ends.

        If nothing remains it is the wait for one unit, and on a refusal it is `retry_after`.
        """

    @property
    @abstractmethod
    def retry_after(self) -> int | None:
        """The whole seconds until a refused request would pass. None if waiting is no use."""

    @property
    @abstractmethod
    def retry_at(self) -> float | None:
        """When a refused request would pass, to the millisecond, on the limiter's clock."""

    @property
    @abstractmethod
    def delay(self) -> float:
        """The seconds to wait before going on, where a `max_delay` has queued the request."""

    @property
    @abstractmethod
    def lease(self) -> float | None:
        """The shortest lease, in seconds, of the slots that it and the calls that joined it hold.

        None if they hold no slot.
        """

    @property
    @abstractmethod
    def quotas(self) -> tuple[Quota, ...]:
        """Every rate that this call checked, including those of dry runs."""

    @property
    @abstractmethod
    def all_quotas(self) -> tuple[Quota, ...]:
        """The quotas of this call and of every call that joined it, such as a view's limits.

        They are as they stand after any settlements, each counter once, and the tightest first.
        """

    @property
    @abstractmethod
    def message(self) -> str | None:
        """What a refused client is told: the rule's `message=`, or a default. None if allowed."""

    @property
    @abstractmethod
    def would_refuse(self) -> tuple[str, ...]:
        """The names of the dry-run rules that would have refused."""

    @property
    @abstractmethod
    def controls(self) -> tuple[Control, ...]:
        """The block or allow that decided, or else the overrides that set the rates."""

    @property
    @abstractmethod
    def request(self) -> Request | None:
        """The request as callbacks see it. None if the call had only bare keys."""

    @property
    @abstractmethod
    def headers(self) -> HeaderPairs:
        """A new list of the (name, value) pairs to add to the response."""

    @property
    @abstractmethod
    def response(self) -> Response | None:
        """The complete refusal, with its headers. None if the request is allowed."""


Part = tuple[Charge, str]
"""One rule that applies, and the identity that it charges."""


class Failure(NamedTuple):
    """A callback raised. `rule` is None if the callback was on a list."""

    rule: Rule | None
    error: Exception


class Call:
    """One `decide`, `hit`, `peek` or view check. It holds no request, so it is safe to keep.

    Most calls only count, so each attribute that they do not need has its default on the class.
    """

    # A policy sets these as it prepares the call.
    listed: Reason | None = None
    """Set if a list or a control decided, and then there are no parts."""
    controls: tuple[Control, ...] = ()
    failures: list[Failure] | None = None
    needs_follow_up = False

    # The engine sets these.
    store: GuardedStore
    outcome: DetailedOutcome | None = None
    """None if nothing was counted."""
    allowed = True
    degraded = False
    is_peek = False
    is_repeat = False
    """An outer layer has charged all of it already."""

    # The ledger sets these.
    within: Call | None = None
    is_answered = False
    awaits_status = False
    settled: frozenset[str] = frozenset()
    """The names of the rules whose charges have been settled."""
    later_states: dict[str, bytes | None] | None = None
    """The states of its keys, if a settlement has changed them since."""
    whole_request: DetailedOutcome | None = None
    """For a refusal that joined a request: how all that request's counters stand."""
    on_lease: Callable[[], None] | None = None
    """A `Keeper` sets this, to learn when a call that joined this one takes slots."""

    def __init__(
        self, rules: Sequence[Rule], parts: Sequence[Part], client: Client, now: int
    ) -> None:
        """`rules` are all that were asked for, and `parts` those that came to apply."""
        self.rules, self.parts, self.client = rules, parts, client
        keys: tuple[str, ...] = ()
        changes: tuple[Change, ...] = ()
        for charge, identity in parts:
            keys += charge.keys_for(identity)
            changes += charge.changes
            if charge.needs_follow_up:
                self.needs_follow_up = True
        self.batch = Batch(keys, changes, now)
        if self.needs_follow_up and self.never_fits:
            self._make_read_only()  # The store is asked only so as to fill the headers.

    @property
    def never_fits(self) -> bool:
        return any(charge.never_fits for charge, _ in self.parts)

    def decide_by(self, listed: Reason) -> Call:
        self.listed, self.allowed = listed, listed is not Reason.BLOCKED
        return self

    def as_peek(self) -> Call:
        self.is_peek = True
        self._make_read_only()
        return self

    def with_failures(self, failures: list[Failure] | None) -> Call:
        """A call that will raise still counts, but takes no slot: nobody would release it."""
        if failures:
            self.failures = failures
            self.batch.changes = [c.as_check() if c.at_once else c for c in self.batch.changes]
        return self

    def take_error(self) -> Exception | None:
        """The first failure. All are forgotten, because their tracebacks hold the request."""
        if not self.failures:
            return None
        error = self.failures[0].error
        self.failures.clear()
        return error

    def raise_error(self) -> None:
        """Raise what the first callback that failed raised, if any did."""
        if self.failures:
            raise self.take_error()  # type: ignore[misc]

    def without(self, is_left_out: Callable[[Charge, Sequence[str]], bool]) -> Call:
        """A copy without some rules. `is_left_out` is given each one's charge and keys."""
        kept = zip(self.parts, self.keys_by_charge(), strict=True)
        parts = [part for part, (charge, keys) in kept if not is_left_out(charge, keys)]
        call = Call(self.rules, parts, self.client, self.batch.now)
        call.listed, call.allowed, call.controls = self.listed, self.allowed, self.controls
        return (call.as_peek() if self.is_peek else call).with_failures(self.failures)

    def keys_by_charge(self) -> Iterator[tuple[Charge, Sequence[str]]]:
        end = 0
        for charge, _ in self.parts:
            start, end = end, end + len(charge.changes)
            yield charge, self.batch.keys[start:end]

    def is_part_of(self, other: Call) -> bool:
        return self is other or (self.within is not None and self.within.is_part_of(other))

    def announce_lease(self) -> None:
        if self.on_lease is not None:
            self.on_lease()
        if self.within is not None:
            self.within.announce_lease()

    def amend(self, batch: Batch, if_unsent: Retry | None = None) -> Steps[DetailedOutcome | None]:
        """Change its charges, wherever they were made. None if the store was not reached."""
        if self.degraded:
            return self.store.apply_locally(batch)
        return (yield from self.store.amend(batch, if_unsent))

    def _make_read_only(self) -> None:
        self.batch.changes = tuple(map(read_only, self.batch.changes))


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

    def add_empty_parent(self) -> LazyDecision:
        """A decision on the same request that charged nothing, and that this one has joined."""
        empty = Call((), (), self.call.client, self.call.batch.now)
        empty.store = self.call.store
        self.ensure_ledger().put_first(empty)
        return LazyDecision(empty, self.ledger, self.info, self.renderer)

    def detach(self) -> LazyDecision:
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


class Refusal(LazyDecision):
    """Its message and its response are each rendered once, when first read."""

    __slots__ = ("_message", "_response", "is_default_page")

    allowed = False

    def __init__(
        self, call: Call, ledger: Ledger | None, info: RequestInfo | None, renderer: Renderer
    ) -> None:
        super().__init__(call, ledger, info, renderer)
        self._message: str | None = None
        self._response: Response | None = None
        self.is_default_page = False

    @property
    def message(self) -> str:  # type: ignore[override]
        if self._message is None:
            self._message = self._render_message()
        return self._message

    @property
    def response(self) -> Response:  # type: ignore[override]
        if self._response is None:
            self._response = self._render_response()
            if self.info is not None and self.info.method == "HEAD":
                # Some servers send whatever body they are given. To them, "head" is no HEAD.
                self._response = replace(self._response, body=b"")
        return self._response

    def answer(self, status: int, styles: HeaderStyles) -> HeaderPairs:
        self.call.is_answered = True
        return self.headers

    def detach(self) -> LazyDecision:
        copy = super().detach()
        assert isinstance(copy, Refusal)
        copy._message = self._message  # Its function may read what the copy no longer has.
        return copy

    def _render_message(self) -> str:
        reason = self.reason
        never_fits = reason is Reason.LIMITED and self.retry_after is None
        default = NEVER_FITS if never_fits else PROBLEMS[reason][1]
        rules = (charge.rule for charge, _ in self.call.parts)
        custom = next((r.message for r in rules if r.message and r.name == self.rule), default)
        if isinstance(custom, str):
            return custom
        # While the function runs, `decision.message` is the default, for it to build on.
        self._message = default
        try:
            text = custom(self)
        finally:
            self._message = self._response = None
        if not isinstance(text, str) or not text.strip():
            not_awaitable(f"rule {self.rule!r}: message", text)
            raise ConfigError(f"rule {self.rule!r}: message returned {brief(text)}: return text")
        return text

    def _render_response(self) -> Response:
        reason, renderer, headers = self.reason, self.renderer, self.headers
        named = None
        if (outcome := self.call.outcome) and renderer.styles.name_policies:
            refusing = find_refusing(read_usage(outcome.counters, True))
            named = [policy_name(each.change, outcome.batch.changes) for each in refusing]
        problem = build_problem(reason, self.message, self.retry_after, headers, named)
        if renderer.responder is not None:
            # While the callback runs, `decision.response` is the JSON default, for it to build on.
            self._response = problem
            try:
                custom = check_custom(renderer.responder(self.request, self))
            finally:
                self._response = None
            if custom is not None:
                return complete(custom, reason, headers)
        if is_from_a_browser(self.info):
            self.is_default_page = True
            return build_page(reason, self.message, self.retry_after, headers)
        return problem


_ADDRESS_OR_DIGEST = re.compile(r"#[\w-]{8}|[0-9]+(\.[0-9]+){3}|([0-9a-f]*:){2}[0-9a-f:./]*")


def read_quotas(call: Call, counters: Counters) -> Iterator[Quota]:
    """One for each of the call's rates. `counters` are those of its batch, as of any time."""
    assert call.outcome is not None
    refusing = call.outcome.refusing
    usages = iter(read_usage(counters, not call.allowed))
    for charge, identity in call.parts:
        key, client = _name_client(call, identity, charge.shows_key)
        for _ in charge.rates:
            usage = next(usages)
            rate, counter = usage.change, usage.counter
            yield Quota(
                rate.rule,
                key,
                rate.capacity,
                0.0 if rate.at_once else rate.period / 1000,
                usage.remaining,
                usage.reset,
                counter.used,
                client,
                rate.rule in refusing and bool(usage.banned_until or counter.refuses()),
                rate.dry_run,
                usage.banned_until / 1000 or None,
            )


def read_all_quotas(calls: Sequence[Call], now: int) -> tuple[Quota, ...]:
    """Each counter once, as the last call that charged it has seen it since; the tightest first."""
    quotas: dict[tuple[object, str], Quota] = {}
    for call in calls:
        if (outcome := call.outcome) is None:
            continue
        batch, counters = call.batch, outcome.counters
        if call.later_states or now != batch.now:
            states = call.later_states or outcome.read_states()
            question = Batch(batch.keys, [*map(read_only, batch.changes)], now)
            counters = advance(question, [states[key] for key in batch.keys]).counters
        keys = [
            key for key, change in zip(batch.keys, batch.changes, strict=True) if change.is_rate
        ]
        for key, quota in zip(keys, read_quotas(call, counters), strict=True):
            quotas[call.store, key] = quota
    return tuple(sorted(quotas.values(), key=lambda quota: (quota.remaining, -quota.reset)))


def _name_client(call: Call, identity: str, shows_key: bool) -> tuple[str | tuple[str, ...], str]:
    """A quota's `key` and its `client`."""
    if identity == call.client.identity:
        return key_in(identity), call.client.address
    # A rule that counts by address takes any bare key for a peer's name, even a secret one.
    if identity[0] == NAMED_PEER and identity != NAMED_PEER:
        identity = CUSTOM + identity[1:]
    client = show_identity(identity, shows_key)
    # A request may choose its key, which must not pass for another client's address or digest.
    is_chosen = shows_key and call.client is not NOBODY and client != call.client.address
    is_misleading = is_chosen and is_custom(identity) and _ADDRESS_OR_DIGEST.fullmatch(client)
    return key_in(identity), f'"{client}"' if is_misleading else client


# A WebSocket may join a call for each message, for days. The first few and the latest are kept.
_MOST_CALLS = 100


class Ledger:
    """The calls of one request: its first, and then those that joined it.

    It makes each settlement once, whichever threads ask, and keeps the headers true afterwards.
    A request has one only if a call joins it, is settled, has a `count_if` or takes a slot.
    """

    __slots__ = ("_needs_merge", "_now", "awaits_status", "calls", "leases", "refusal")

    def __init__(self, first: Call) -> None:
        self.calls = [first]
        self.awaits_status = False
        self.refusal: Call | None = None
        """The last joined call that was refused before the response began."""
        self.leases: Leases | None = None
        self._now = first.batch.now
        """The time of the latest call or settlement."""
        self._needs_merge = False
        """False while the last call's own outcome tells how all the request's counters stand."""

    def join(self, call: Call, within: Call) -> None:
        """Add a call. If it was refused, its waits become those of the whole request."""
        calls, call.within, self._now = self.calls, within, call.batch.now
        calls.append(call)
        if calls[-2].outcome is not None:
            self._needs_merge = True
        if len(calls) > _MOST_CALLS:
            del calls[_MOST_CALLS // 2]
        if not call.allowed and not calls[0].is_answered:
            self.refusal = call
            whole = call.outcome and self._merge(call.batch.now, expecting_429=True)
            call.whole_request = whole if whole and not whole.admitted else None

    def put_first(self, empty: Call) -> None:
        """Make all the calls so far part of an earlier one, which charged nothing."""
        first = self.calls[0]
        first.within, empty.is_answered = empty, first.is_answered
        self.calls.insert(0, empty)
        if not first.allowed:
            self.refusal = first

    def find_standing(self, refused: Call | None) -> DetailedOutcome | None:
        """How all the request's counters stand: at the time of that refusal, or else the latest."""
        if not self._needs_merge:
            return self.calls[-1].outcome
        return self._merge(refused.batch.now if refused else self._now)

    def find_quotas(self, call: Call) -> tuple[Quota, ...]:
        """Those of a call and of the calls that joined it, as of the latest call or settlement."""
        return read_all_quotas(self._find_reached(call) or [call], self._now)

    def follow_up(self, call: Call) -> None:
        """Note what is left to do for a call that was allowed: its `count_if`, and its slots."""
        if any(charge.rule.count_if for charge, _ in call.parts):
            call.awaits_status = self.awaits_status = True
        if any(change.at_once for change in call.batch.changes):
            with self.calls[0].store.lock.get():
                leases = self.leases = self.leases or Leases()
            leases.add(call)
            call.announce_lease()

    def settle(self, call: Call, cost: int, rules: Collection[str] | None, now: int) -> Steps[bool]:
        """With no `rules`, settle the call's own charges. Otherwise each rule's latest open one."""
        reached = self._find_reached(call)
        wanted = set(find_charged_rules(call) if rules is None else rules)
        jobs = []
        for each in reached[:1] if rules is None else reversed(reached):
            if claimed := _claim(each, wanted):
                wanted -= claimed
                jobs.append(self._amend(each, build_settlements(each, claimed, cost, now), now))
        return bool(jobs) and (yield from do_all(jobs))

    def judge(self, call: Call, status: int, now: int) -> Steps[None]:
        """Make the refunds and start the bans that `count_if` calls for."""
        for each in self._find_reached(call):
            with each.store.lock.get():
                is_due, each.awaits_status = each.awaits_status, False
            if is_due:
                uncounted, bans = judge(each, status)
                refunds = build_settlements(each, _claim(each, uncounted), 0, now)
                if changes := refunds | bans:
                    yield from self._amend(each, changes, now)

    def _merge(self, now: int, expecting_429: bool = False) -> DetailedOutcome | None:
        """What the same request would meet if it came again, as far as its own calls have shown."""
        changes: dict[tuple[object, str], Change] = {}
        states: dict[tuple[object, str], bytes | None] = {}
        has_rates = False
        for call in self.calls:
            if call.outcome is None:
                continue
            seen = call.later_states or call.outcome.read_states()
            left_out = find_refunded_by_429(call) if expecting_429 and call.awaits_status else ()
            for key, change in zip(call.batch.keys, call.batch.changes, strict=False):
                counter = call.store, key
                states[counter] = seen[key]
                # By then it will have released its slots.
                if change.rule not in left_out and not (change.at_once and call.allowed):
                    check = read_only(change)
                    is_repeated = counter in changes
                    changes[counter] = _add_up(changes[counter], check) if is_repeated else check
                    has_rates = has_rates or change.is_rate
        if not has_rates:
            return None
        question = Batch([key for _, key in changes], [*changes.values()], now)
        return advance(question, [*map(states.get, changes)])

    def _find_reached(self, call: Call) -> list[Call]:
        """A call speaks for itself, and for those that joined it."""
        return [each for each in self.calls if each.is_part_of(call)]

    def _amend(self, call: Call, changes: dict[str, Change], now: int) -> Steps[bool]:
        batch = batch_of(changes, now)
        if (outcome := (yield from call.amend(batch))) is None:
            return False
        states = outcome.read_states() | (yield from restore_manual_bans(call.amend, outcome))
        if not all(change.dry_run for change in batch.changes):
            self._needs_merge, self._now = True, now
            for each in self.calls:
                if each.outcome is not None and each.store is call.store:
                    earlier = each.later_states or each.outcome.read_states()
                    each.later_states = earlier | states
        return not call.degraded


def _claim(call: Call, rules: set[str]) -> set[str]:
    """Mark those of the rules as settled that the call charged and nobody has settled yet."""
    with call.store.lock.get():
        claimed = (find_charged_rules(call) & rules) - call.settled
        call.settled |= claimed
    return claimed


def _add_up(earlier: Change, later: Change) -> Change:
    """A request that charges one counter twice needs room for both, if there can ever be that."""
    if (total := earlier.amount + later.amount) > later.capacity:
        return later
    return replace(later, amount=total)


def build_settlements(call: Call, rules: Container[str], cost: int, now: int) -> dict[str, Change]:
    """The changes that replace the call's charges under these rules by `cost`."""
    charged, age = _find_charged(call), now - call.batch.now
    changes = {}
    for charge, keys in call.keys_by_charge():
        if charge.rule.name not in rules:
            continue
        for key, change in zip(keys, charge.changes, strict=True):
            if key in charged:
                changes[key] = build_settlement(charged[key], cost)
            elif not change.is_rate and not cost and _may_have_caused_a_ban(charge, age):
                changes[key] = replace(change, kind="unban") if change.kind == "ban" else change
    return changes


def judge(call: Call, status: int) -> tuple[set[str], dict[str, Change]]:
    """Ask each `count_if`. Returns the rules to refund, and the changes that start bans."""
    charged = _find_charged(call)
    uncounted = set()
    bans: dict[str, Change] = {}
    for charge, keys in call.keys_by_charge():
        rule = charge.rule
        if rule.count_if is None:
            continue
        if not _counts(rule, status):
            uncounted.add(rule.name)
        elif rule.ban and any(charged[key].refuses() for key in keys if key in charged):
            # The store checks again: a parallel request may have been refunded since.
            ban, *others = charge.changes
            changes = replace(ban, period=rule.parsed.bans[0]), *map(read_only, others)
            bans.update(zip(keys, changes, strict=True))
    return uncounted, bans


def find_refunded_by_429(call: Call) -> set[str]:
    """The rules that this call used up, and that will have room again if it ends in a 429."""
    used_up = {each.change.rule for each in _find_charged(call).values() if each.refuses()}
    rules = [charge.rule for charge, _ in call.parts]
    return {rule.name for rule in rules if rule.name in used_up and not _counts(rule, 429)}


def find_charged_rules(call: Call) -> set[str]:
    return {counter.change.rule for counter in _find_charged(call).values()}


def _counts(rule: Rule, status: int) -> bool:
    return rule.count_if is None or truth(rule.count_if(status), "count_if", rule.name)


def _find_charged(call: Call) -> dict[str, Counter]:
    """Slots are left out: they are held while the view runs, whatever the request comes to cost."""
    charged = call.outcome.find_charged() if call.outcome else {}
    return {key: counter for key, counter in charged.items() if not counter.change.at_once}


def _may_have_caused_a_ban(charge: Charge, age: int) -> bool:
    """With `count_if`, a ban that began while this charge was in flight took it for a failure.

    Once a period has passed the charge has faded, and any ban stands without it.
    """
    if not (charge.rule.count_if and charge.rule.ban):
        return False
    shortest = next(change for change in charge.changes if change.is_rate)
    return shortest.amount > 0 and age < shortest.period


_MOST_IN_DOUBT = 10


@dataclass(slots=True, eq=False)
class _Lease:
    call: Call
    key: str
    change: Change
    expiries: list[int]
    """Its own, and then those that it may have, from renewals that got no answer."""
    is_renewing: bool = False


class Leases:
    """Each is released once, whichever threads or tasks ask, and even while it is renewed."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._held: list[_Lease] = []

    def add(self, call: Call) -> None:
        charges = call.outcome.find_charged() if call.outcome else {}
        with self._lock:
            self._held += [
                _Lease(call, key, counter.change, [counter.stamp])
                for key, counter in charges.items()
                if counter.change.at_once and counter.change.amount
            ]

    def find_shortest(self, call: Call) -> float | None:
        """In seconds."""
        return min((lease.change.period / 1000 for lease in self._find_held(call)), default=None)

    def release(self, call: Call, now: int) -> Steps[bool]:
        with self._lock:
            leases = self._find_held(call)
            self._held = [lease for lease in self._held if lease not in leases]
            # Only whoever is renewing one will know its expiry, so that one is left to them.
            idle = [lease for lease in leases if not lease.is_renewing]
        released = yield from do_all([_release(lease, now) for lease in idle])
        return bool(leases) and released

    def renew(self, call: Call, now: int) -> Steps[bool]:
        with self._lock:
            leases = self._find_held(call)
            idle = [lease for lease in leases if not lease.is_renewing]
            for lease in idle:
                lease.is_renewing = True
        try:
            renewed = yield from do_all(_renew(lease, now) for lease in idle)
        finally:
            with self._lock:
                for lease in idle:
                    lease.is_renewing = False
                released = [lease for lease in idle if lease not in self._held]
        yield from do_all([_release(lease, now) for lease in released])
        return bool(leases) and renewed

    def _find_held(self, call: Call) -> list[_Lease]:
        return [lease for lease in self._held if lease.call.is_part_of(call)]


def _renew(lease: _Lease, now: int) -> Steps[bool]:
    """False if the slot is lost, or the store is down."""
    lease.expiries = [expiry for expiry in lease.expiries if expiry > now]
    while lease.expiries:
        expiry = lease.expiries[-1]
        renewed = max(now + lease.change.period, expiry)
        # Before the call: one that times out or is cancelled may have been made all the same.
        lease.expiries[1:] = [*lease.expiries[1:][-_MOST_IN_DOUBT:], renewed]
        outcome = yield from lease.call.amend(_build_batch(lease, lease.change.amount, expiry, now))
        if outcome is None:
            return False
        if outcome.writes:
            lease.expiries = [renewed]
            return True
        del lease.expiries[-2:]
    _warn_of_lost_slot(lease)
    return False


def _release(lease: _Lease, now: int, is_late: bool = False) -> Steps[bool]:
    """False if the slot is lost, or the store is down."""
    lease.expiries = [expiry for expiry in lease.expiries if expiry > now]
    while lease.expiries:
        batch = _build_batch(lease, -lease.change.amount, lease.expiries[-1], now)
        outcome = yield from lease.call.amend(batch, partial(_release, lease, is_late=True))
        if outcome is None or outcome.writes:
            return outcome is not None
        lease.expiries.pop()
    if not is_late:
        _warn_of_lost_slot(lease)
    return False


def _build_batch(lease: _Lease, amount: int, expiry: int, now: int) -> Batch:
    change = replace(doing("settle", lease.change), amount=amount, window=expiry)
    return Batch([lease.key], [change], now)


def _warn_of_lost_slot(lease: _Lease) -> None:
    lease.call.store.warn_once(
        f"A request lost its place under rule {lease.change.rule!r}: its slot expired, so the "
        "concurrency limit may have been exceeded. Unless the store was reset, the request ran for "
        "longer than the rule's lease=, so make the lease longer."
    )
