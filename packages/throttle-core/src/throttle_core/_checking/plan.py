"""The one loop that every `decide`, `hit`, `peek` and view check runs. It touches no store."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date

from .._base.checks import truth
from .._base.errors import ConfigError
from .._controls.document import Control
from .._http.clients import NOBODY, Client, Clients
from .._http.identity import PREFLIGHT, Key, key_in
from .._http.request import Request, RequestInfo
from .._http.response import Reason
from .._rules.router import RequestList
from .._rules.rule import Rule, has_callbacks
from .._rules.rule_set import namesakes_error
from .charges import Charge, Charges, check_cost
from .decision import Call, Failure, Part
from .identities import Caller, ControlChecks, Identities

_CLAIMED = Reason.UNLIMITED
"""The client's address is safelisted or allowed, but only a header that may be forged says so."""


@dataclass(slots=True)
class Dependencies:
    """What all of one limiter's policies work with."""

    clients: Clients
    identities: Identities
    charges: Charges
    controls: ControlChecks | None = None
    """None while no control is in force."""


@dataclass(slots=True)
class BoundRule:
    """A rule under one limiter's options, as one policy applies it."""

    rule: Rule
    charge: Charge | None
    """Ready-made. None if the limit, the cost or the anchor is computed for each request."""
    replaced_by: Collection[Rule] = ()
    """For the default rule and for `per_view`: the rules that take its place if they apply."""
    cost: int | None = None
    """What a call gave, instead of the rule's own."""
    key: Key | RequestInfo | None = None
    """Whom a call named."""
    anchor: date | None = None
    """What a call gave, instead of the rule's own."""


@dataclass(slots=True)
class Policy:
    """The lists and rules that can apply to one method and path, one view, or one call."""

    dependencies: Dependencies
    rules: Sequence[Rule]
    bound_rules: Sequence[BoundRule]
    lists: Sequence[tuple[RequestList, bool]] = ()
    """The safelist and then the blocklist, each with whether it holds this policy's path."""
    reads_request: bool = False
    """Whether any step needs more than the client's address. If not, no `Request` is built."""
    is_call: bool = False
    """App code named the rules, so their conditions are not consulted."""
    has_namesakes: bool = False
    """Two of the rules have one name."""
    request: RequestInfo | None = None
    """For a call: the request that it named, which the lists and the callbacks read."""

    def prepare(self, info: RequestInfo | None, now: int, client: Client | None = None) -> Call:
        """Work out what to charge: the lists first, then the controls, then all rules together.

        `info` is None for a call with bare keys. Pass `client` if it is known already.
        """
        dependencies = self.dependencies
        if client is None:
            client = NOBODY if info is None else dependencies.clients.find(info)
        caller = Caller(info, client) if self.reads_request and info is not None else None
        # The rules that do not raise still count the request, or a broken body would be free.
        failures: list[Failure] = []
        listed = self._find_on_lists(client, caller, failures) if self.lists else None
        if listed and listed is not _CLAIMED:
            return Call(self.rules, (), client, now).decide_by(listed).with_failures(failures)
        controls, control = dependencies.controls, None
        if controls is not None:
            if not self.reads_request and client.number not in controls.addresses:
                controls = None
            elif not listed and (control := controls.find_for_client(client, caller)):
                if control.kind == "block":
                    return self._apply_controls(controls, control, (), client, now)
                listed = _CLAIMED if client.may_be_forged and control.network else None

        parts: list[Part] = []
        for bound in self.bound_rules:
            if bound.replaced_by and is_covered(parts, bound.replaced_by):
                continue
            if bound.charge is not None and controls is None and not self.reads_request:
                parts.append((bound.charge, client.identity))
                continue
            try:
                if part := self._run_callbacks(bound, client, caller, controls):
                    parts.append(part)
            except Exception as error:
                if self.is_call:
                    raise
                failures.append(Failure(bound.rule, error))

        if self.has_namesakes:
            parts = self._merge_namesakes(parts)
        if client.ip is None and info is not None:
            self._warn_if_counted_by_address(parts, client)
        if listed:
            parts = [part for part in parts if not _counts_by_address(part[1], client)]
            if parts:
                control = None
            elif control is None:
                return (
                    Call(self.rules, (), client, now)
                    .decide_by(Reason.SAFELISTED)
                    .with_failures(failures)
                )
        if controls is None:
            call = Call(self.rules, parts, client, now)
        else:
            control = control if info is not None else controls.find_for_bare_keys(parts)
            call = self._apply_controls(controls, control, parts, client, now)
        return call.with_failures(failures) if failures else call

    def _find_on_lists(
        self, client: Client, caller: Caller | None, failures: list[Failure]
    ) -> Reason | None:
        claimed = None
        for each, holds_path in self.lists:
            try:
                if each.holds_address(client) and not claimed:
                    if not (each.loosens and client.may_be_forged):
                        return each.reason
                    claimed = _CLAIMED
                if holds_path or each.holds_request(caller.request if caller else None):
                    return each.reason
            except Exception as error:
                if self.is_call:
                    raise
                failures.append(Failure(None, error))
        return claimed

    def _run_callbacks(
        self,
        bound: BoundRule,
        client: Client,
        caller: Caller | None,
        controls: ControlChecks | None,
    ) -> Part | None:
        """The optional steps: `when`, the key, an override, and a computed limit or cost."""
        rule, key, dependencies = bound.rule, bound.key, self.dependencies
        if isinstance(key, RequestInfo):  # A call may charge another request than its own.
            caller, key = Caller(key, dependencies.clients.find(key)), None
        request: Request | None = None if caller is None else caller.request_for(rule)
        when = None if self.is_call else rule.when
        if when is not None and request is not None and not truth(when(request), "when", rule.name):
            return None

        identity: str | None = client.identity
        if key is not None:
            identity = dependencies.identities.identify_key(rule, key)
        elif caller is not None and request is not None:
            identity = dependencies.identities.identify_request(rule, caller, request)
        if identity is None:
            return None

        charge = bound.charge
        override = () if controls is None else controls.find_rates(rule, identity)
        if charge is None or override:
            charge = dependencies.charges.compute(rule, request, bound.cost, override, bound.anchor)
        if charge is None:
            return None
        if charge.shows_key and rule.key and caller and caller.is_limiters_key(identity):
            charge = replace(charge, shows_key=False)  # It fell back to a key that may be secret.
        return charge, identity

    def _apply_controls(
        self,
        controls: ControlChecks,
        control: Control | None,
        parts: Sequence[Part],
        client: Client,
        now: int,
    ) -> Call:
        """A block wins over an allow, even a block of one rule's key."""
        if control is None or control.kind != "block":
            control = controls.find_blocked_key(parts) or control
        if control is None:
            call = Call(self.rules, parts, client, now)
            call.controls = controls.find_overrides(parts)
            return call
        call = Call(self.rules, (), client, now)
        call.controls = (control,)
        return call.decide_by(Reason.BLOCKED if control.kind == "block" else Reason.SAFELISTED)

    def _merge_namesakes(self, parts: Sequence[Part]) -> list[Part]:
        """A batch has one change for each key, so two charges of one counter are added up."""
        merged: dict[tuple[Rule, str], Charge] = {}
        for charge, identity in parts:
            rule = charge.rule
            if any(other.name == rule.name and other is not rule for other, _ in merged):
                raise namesakes_error(rule.name)
            if earlier := merged.get((rule, identity)):
                total = check_cost("cost", earlier.cost + charge.cost)
                charge = self.dependencies.charges.compile(rule, charge.rates, total, charge.cycle)
            elif rule.ban and any(other is rule for other, _ in merged):
                raise ConfigError(
                    f"rule {rule.name!r} has a ban, so if one key exceeded the limit, the other "
                    "would be banned too: charge each key in a call of its own"
                )
            merged[rule, identity] = charge
        return [(charge, identity) for (_, identity), charge in merged.items()]

    def _warn_if_counted_by_address(self, parts: Sequence[Part], client: Client) -> None:
        if any(identity.removeprefix(PREFLIGHT) == client.identity for _, identity in parts):
            self.dependencies.clients.warn_of_no_address()


@dataclass(slots=True)
class ForgivingPolicy:
    """A policy for a request whose callbacks may lack what they read, such as the user.

    If one raises, the request is counted by address, under the rules that have no callback.
    """

    policy: Policy
    on_failure: Callable[[Exception], None]

    def prepare(self, info: RequestInfo | None, now: int, client: Client | None = None) -> Call:
        call = self.policy.prepare(info, now, client)
        if (error := call.take_error()) is None:
            return call
        self.on_failure(error)
        plain = [bound for bound in self.policy.bound_rules if not has_callbacks(bound.rule)]
        by_address = replace(self.policy, bound_rules=plain, reads_request=False)
        return by_address.prepare(info, now, call.client)


def _counts_by_address(identity: str, client: Client) -> bool:
    """Whether another address would have a counter of its own anyway."""
    key = key_in(identity)
    return not {client.address, client.ip}.isdisjoint([key] if isinstance(key, str) else key)


def can_replace(rule: Rule) -> bool:
    """Whether a rule may take the place of the default or of `per_view`.

    A `key`, `count_if` or `dry_run` would let a client slip past it, so such a rule only adds.
    """
    return not (rule.key or rule.count_if or rule.dry_run)


def is_covered(parts: Sequence[Part], by: Collection[Rule]) -> bool:
    """Whether one of these rules applies and charges something."""
    return any(charge.cost and charge.rule in by for charge, _ in parts)
