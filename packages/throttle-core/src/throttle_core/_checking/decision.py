"""The limiter's answer to one call. Each figure is worked out only when somebody reads it.

The calls of one request form a tree: a view's checks join the site's. A decision holds those that
joined it, and refers only weakly to the one that it joined, so a request leaves no cycle behind.
The names with an underscore are for the rest of the core. A refusal is false, so test an optional
decision with `is None`.
"""

import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from .._base.checks import not_awaitable
from .._base.errors import ConfigError, bad_option, brief
from .._controls.document import Control
from .._counting.advance import Outcome, advance
from .._counting.batch import Batch, Change, read_only
from .._counting.counter import Counter
from .._counting.fixed_window import read_period
from .._counting.standing import (
    Standing,
    find_longest_wait,
    find_refusing,
    is_banned,
    list_standings,
    rank,
)
from .._http.clients import NOBODY, Client
from .._http.headers import HeaderStyles, Quota, policy_name
from .._http.identity import CUSTOM, NAMED_PEER, is_custom, key_in, show_identity
from .._http.request import Request, with_client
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
from .._stores.guard import GuardedStore
from .._stores.protocol import Steps
from .charges import Charge

Part = tuple[Charge, str]
"""One rule that applies, and the identity that it charges."""
# The request is None after a `hit` or `peek` with a bare key.
Responder = Callable[[Any, "Decision"], Response | None]

_ADDRESS_OR_DIGEST = re.compile(r"#[\w-]{8}|[0-9]+(\.[0-9]+){3}|([0-9a-f]*:){2}[0-9a-f:./]*")
_read_time = attrgetter("_now")
_SAME_MOMENT = 50
"""Within so many milliseconds, a call's figures are not worked out again for a later call."""


class Decision:
    """Whether a request may pass, and what to tell the client.

    A decision is true exactly when it is `allowed`, so write `if limiter.hit(rule, key):`. Only a
    limiter makes one, and it is read-only. Its figures are None where nothing was counted. Those of
    a request's decision take in the view's limits that have joined it, as the headers do.
    """

    # Most calls only count, so all else has its default here. A plan sets these:
    _batch: Batch
    _parts: Sequence[Part] = ()
    _listed: Reason | None = None
    """Set if a list or a control decided, and then there are no parts."""
    _controls: tuple[Control, ...] = ()
    _failures: Sequence[tuple[Rule | None, Exception]] = ()
    """What callbacks raised, each with its rule, or with None if it was on a list."""
    _needs_follow_up = _may_wait = _is_peek = False
    # The engine sets these:
    _store: GuardedStore
    _styles: HeaderStyles
    _responder: Responder | None
    _report_thresholds: "Callable[[Decision, Outcome, Container[str]], Steps[None]] | None" = None
    _outcome: Outcome | None = None
    """None if nothing was counted."""
    _allowed, _degraded = True, False
    # The ledger sets these:
    _serial = 0
    _parent: "Callable[[], Decision | None] | None" = None
    _refusal: "Decision | None" = None
    """The last call that joined the request and was refused before the response began."""
    _whole_request: Outcome | None = None
    """For a refusal that joined a request: how all that request's counters stand."""
    _later_states: dict[str, bytes | None] | None = None
    """The states of its keys, if a settlement has changed them since."""
    _settled: frozenset[str] = frozenset()
    _leases: Sequence[Any] = ()
    _on_lease: Callable[[], None] | None = None
    _is_answered = _awaits_status = _has_follow_up = False
    _visit_id = 0
    """The id of the visit that must detach this call's request when it ends."""
    # A refusal is rendered once:
    _message: str | None = None
    _response: Response | None = None
    _is_default_page = False

    def __init__(self, request: Request | None, client: Client, rules: Sequence[Rule], now: int):
        """`rules` are all that were asked for, whether or not they come to apply."""
        self._request, self._client, self._rules, self._now = request, client, rules, now
        self._joined: list[Decision] = []

    def __bool__(self) -> bool:
        """The same as `allowed`."""
        return self._allowed

    def __repr__(self) -> str:
        """The reason and the main figures. It never shows a key."""
        names = ("allowed", "rule", "limit", "remaining", "reset", "retry_after", "degraded")
        values = ", ".join(f"{name}={getattr(self, name)!r}" for name in names)
        return f"Decision(reason={self.reason.value!r}, {values})"

    @property
    def allowed(self) -> bool:
        """Whether the request may go on."""
        return self._allowed

    @property
    def reason(self) -> Reason:
        """Why the request was allowed or refused."""
        if self._outcome is None:
            return Reason.STORE_ERROR if self._degraded else self._listed or Reason.UNLIMITED
        if self._allowed:
            return Reason.OK
        is_a_ban = is_banned(self._outcome._list_counters()) and not self._never_fits()
        return Reason.BANNED if is_a_ban else Reason.LIMITED

    @property
    def degraded(self) -> bool:
        """Whether the store was not reached, so that `on_store_error` decided."""
        return self._degraded

    @property
    def rule(self) -> str | None:
        """The name of the tightest rule. On a refusal, that of the rule with the longest wait."""
        if self._outcome and not self._allowed:
            return find_longest_wait(
                list_standings(self._outcome._list_counters(), True)
            ).change.rule
        return tightest.change.rule if (tightest := self._find_tightest()) else None

    @property
    def limit(self) -> int | None:
        """The limit of the tightest quota."""
        return tightest.change.capacity if (tightest := self._find_tightest()) else None

    @property
    def remaining(self) -> int | None:
        """How many more units would pass right now."""
        return tightest.remaining if (tightest := self._find_tightest()) else None

    @property
    def reset(self) -> int | None:
        """The seconds until the tightest quota's window ends.

        If nothing remains it is the wait for one unit, and on a refusal it is `retry_after`.
        """
        return tightest.reset if (tightest := self._find_tightest()) else None

    @property
    def retry_after(self) -> int | None:
        """The whole seconds until a refused request would pass. None if waiting is no use."""
        if (tightest := self._find_tightest()) is None:
            return 1 if self._degraded and not self._allowed else None
        return None if tightest.retry_at is None else tightest.reset

    @property
    def retry_at(self) -> float | None:
        """When a refused request would pass, to the millisecond, on the limiter's clock."""
        if (tightest := self._find_tightest()) is None:
            return self.retry_after and self._now / 1000 + self.retry_after
        return None if tightest.retry_at is None else tightest.retry_at / 1000

    @property
    def delay(self) -> float:
        """The seconds to wait before going on, where a rate's `max_delay` has queued the call."""
        if not (self._needs_follow_up and self._allowed and self._outcome):
            return 0.0
        counters = [each for each in self._outcome._list_counters() if isinstance(each, Counter)]
        return max((each.delay for each in counters if not each.change.dry_run), default=0) / 1000

    @property
    def lease(self) -> float | None:
        """The shortest lease, in seconds, of the slots that it and the calls that joined it hold.

        None if they hold no slot.
        """
        if not self._has_follow_up:
            return None
        leases = (lease for call in self._list_calls() for lease in call._leases)
        return min((lease.change.period / 1000 for lease in leases), default=None)

    @property
    def quotas(self) -> tuple[Quota, ...]:
        """Every rate that this call checked, including those of dry runs."""
        return () if self._outcome is None else tuple(self._list_quotas(self._outcome).values())

    @property
    def all_quotas(self) -> tuple[Quota, ...]:
        """The quotas of this call and of every call that joined it, such as a view's limits.

        They are as they stand after any settlements, each counter once, and the tightest first.
        """
        now = max(map(_read_time, self._find_root()._list_calls()))
        quotas = {
            (call._store, key): quota
            for call in self._list_calls()
            if call._outcome is not None
            for key, quota in call._list_quotas(call._restate(call._outcome, now)).items()
        }
        return tuple(sorted(quotas.values(), key=lambda quota: (quota.remaining, -quota.reset)))

    @property
    def message(self) -> str | None:
        """What a refused client is told: the rule's `message=`, or a default. None if allowed."""
        if self._message is None and not self._allowed:
            self._message = self._render_message()
        return self._message

    @property
    def would_refuse(self) -> tuple[str, ...]:
        """The names of the dry-run rules that would have refused."""
        dry_runs = [charge.rule.name for charge, _ in self._parts if charge.rule.dry_run]
        refusing = self._outcome.refusing if self._outcome else ()
        return tuple(name for name in refusing if name in dry_runs)

    @property
    def controls(self) -> tuple[Control, ...]:
        """The block or allow that decided, or else the overrides that set the rates."""
        return self._controls

    @property
    def request(self) -> Request | None:
        """The request as callbacks see it. None if the call had only bare keys."""
        return self._request and with_client(self._request, self._client.ip, self._client.address)

    @property
    def headers(self) -> HeaderPairs:
        """A new list of the (name, value) pairs to add to the response."""
        headers = self._render_figures(self._styles)
        if not self._styles.functions:
            return headers
        root = self._find_root()  # A refusal that ends a request speaks for all of its calls.
        return self._styles.add_custom(
            headers, (root if root._refusal is self else self).all_quotas
        )

    @property
    def response(self) -> Response | None:
        """The complete refusal, with its headers. None if the request is allowed."""
        if self._response is None and not self._allowed:
            response = self._render_response()
            # Some servers send whatever body they are given. To them, "head" is no HEAD.
            is_head = self._request is not None and self._request.method == "HEAD"
            self._response = replace(response, body=b"") if is_head else response
        return self._response

    # What it charges.

    def _set_parts(self, parts: Sequence[Part]) -> None:
        keys: tuple[str, ...] = ()
        changes: tuple[Change, ...] = ()
        for charge, identity in parts:
            keys += charge.keys_for(identity)
            changes += charge.changes
            if charge.needs_follow_up:
                self._needs_follow_up = True
                self._may_wait |= charge.may_wait
        self._parts = parts
        if self._is_peek or (self._needs_follow_up and self._never_fits()):
            changes = tuple(map(read_only, changes))  # The store is asked only for the figures.
        elif self._failures:  # It will raise, and then nobody would release a slot.
            changes = tuple(each.as_check() if each.at_once else each for each in changes)
        self._batch = Batch(keys, changes, self._now)

    def _never_fits(self) -> bool:
        return any(charge.never_fits for charge, _ in self._parts)

    def _list_keys(self) -> Iterator[tuple[Charge, Sequence[str]]]:
        end = 0
        for charge, _ in self._parts:
            start, end = end, end + len(charge.changes)
            yield charge, self._batch.keys[start:end]

    def _take_error(self) -> Exception | None:
        """The first failure. All are forgotten, because their tracebacks hold the request."""
        failures, self._failures = self._failures, ()
        return failures[0][1] if failures else None

    def _raise_error(self) -> None:
        if self._failures:
            raise self._take_error()  # type: ignore[misc]

    # How it and the calls that joined it stand.

    def _list_calls(self) -> "list[Decision]":
        """It, and then the calls that joined it or those, in the order in which they were made."""
        calls = [self]
        for each in calls:
            calls += each._joined
        is_flat = len(calls) == 1 + len(self._joined)
        return calls if is_flat else sorted(calls, key=attrgetter("_serial"))

    def _find_root(self) -> "Decision":
        root = self
        while root._parent is not None and (parent := root._parent()) is not None:
            root = parent
        return root

    def _restate(self, outcome: Outcome, now: int) -> Outcome:
        """Its own outcome as of a later time, and after any settlement."""
        if self._later_states is None and now - outcome.batch.now < _SAME_MOMENT:
            return outcome
        keys, states = outcome.batch.keys, self._later_states or outcome._read_states()
        question = Batch(keys, [*map(read_only, outcome.batch.changes)], now)
        return advance(question, [states[key] for key in keys])

    def _find_figures(
        self, is_final: bool = False
    ) -> tuple[Standing, Sequence[Change], int] | None:
        """What headers are made from: the tightest rate, all the changes, and the time.

        A lone call keeps the figures that it was decided with, except in its request's final ones.
        """
        if not self._allowed or not (self._joined or (is_final and self._later_states)):
            if (outcome := self._whole_request or self._outcome) is None:
                return None
            batch = outcome.batch
            return outcome._find_tightest(not self._allowed), batch.changes, batch.now
        calls = self._list_calls()
        now = max(map(_read_time, calls))
        tightest: Standing | None = None
        changes: list[Change] = []
        for call in calls:
            if call._outcome is not None:
                outcome = call._restate(call._outcome, now)
                standing = outcome._find_tightest(False)
                tightest = standing if tightest is None else min(tightest, standing, key=rank)
                changes += outcome.batch.changes
        return None if tightest is None else (tightest, changes, now)

    def _find_tightest(self) -> Standing | None:
        figures = self._find_figures()
        return None if figures is None or figures[0].change.dry_run else figures[0]

    def _list_quotas(self, outcome: Outcome) -> dict[str, Quota]:
        """By their keys. The outcome is its own, as of any time."""
        refusing, quotas = self._outcome.refusing if self._outcome else (), {}
        standings = iter(list_standings(outcome._list_counters(), not self._allowed))
        counters = iter(outcome._list_counters())
        for (charge, keys), (_, identity) in zip(self._list_keys(), self._parts, strict=True):
            key, client = self._name_client(identity, charge.shows_key)
            for name, rate, counter in zip(keys, charge.changes, counters, strict=False):
                if rate.is_rate:
                    each, included = next(standings), rate.capacity - charge.overage
                    quotas[name] = Quota(
                        rate.rule,
                        key,
                        rate.capacity,
                        0.0 if rate.at_once else rate.period / 1000,
                        each.remaining,
                        each.reset,
                        each.used,
                        client,
                        rate.rule in refusing and bool(each.banned_until or not each.has_room),
                        rate.dry_run,
                        each.banned_until / 1000 or None,
                        included,
                        max(each.used - included, 0),
                        *read_period(counter),
                    )
        return quotas

    def _name_client(self, identity: str, shows_key: bool) -> tuple[str | tuple[str, ...], str]:
        """A quota's `key` and its `client`."""
        if identity == self._client.identity:
            return key_in(identity), self._client.address
        # A rule that counts by address takes any bare key for a peer's name, even a secret one.
        if identity[0] == NAMED_PEER and identity != NAMED_PEER:
            identity = CUSTOM + identity[1:]
        shown = show_identity(identity, shows_key)
        # A request may choose its key, which must not pass for another client's address or digest.
        is_chosen = shows_key and self._client is not NOBODY and shown != self._client.address
        is_misleading = is_chosen and is_custom(identity) and _ADDRESS_OR_DIGEST.fullmatch(shown)
        return key_in(identity), f'"{shown}"' if is_misleading else shown

    # What the client is sent.

    def _render_figures(self, styles: HeaderStyles, is_final: bool = False) -> HeaderPairs:
        if figures := self._find_figures(is_final):
            return styles.render(*figures)
        return [("Retry-After", "1")] if self._degraded and not self._allowed else []

    def _render_message(self) -> str:
        reason = self.reason
        never_fits = reason is Reason.LIMITED and self.retry_after is None
        default = NEVER_FITS if never_fits else PROBLEMS[reason][1]
        rules = (charge.rule for charge, _ in self._parts)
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
        reason, message, wait = self.reason, self.message or "", self.retry_after
        headers, violated = self.headers, None
        if self._outcome and self._styles.name_policies:
            refusing = find_refusing(list_standings(self._outcome._list_counters(), True))
            violated = [policy_name(each.change, self._batch.changes) for each in refusing]
        problem = build_problem(reason, message, wait, headers, violated)
        if self._responder is not None:
            # While the callback runs, `decision.response` is the JSON default, for it to build on.
            self._response = problem
            try:
                custom = check_custom(self._responder(self.request, self))
            finally:
                self._response = None
            if custom is not None:
                return complete(custom, reason, headers)
        self._is_default_page = is_from_a_browser(self._request)
        return build_page(reason, message, wait, headers) if self._is_default_page else problem


def check_decision(value: object, argument: str = "decision") -> Decision:
    if not isinstance(value, Decision):
        raise bad_option(argument, value, "pass what `hit` or `decide` returned")
    return value
