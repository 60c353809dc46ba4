"""The one loop that every `decide`, `hit`, `peek` and view check runs. It touches no store."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace

from .._base.checks import truth
from .._base.errors import CircularLogin, ConfigError
from .._controls.document import Control
from .._http.clients import NOBODY, Client
from .._http.identity import key_in
from .._http.request import Request
from .._http.response import Reason
from .._rules.router import RequestList
from .._rules.rule import KeyedRule, Rule, list_callbacks
from .._rules.rule_set import namesakes_error
from .charges import Charge, ChargeCompiler, check_cost
from .decision import Decision, Part
from .identities import Caller, ControlChecks, Identities


@dataclass(frozen=True, slots=True)
class PlannedRule:
    """A rule under one limiter's options, as one plan applies it."""

    rule: Rule
    charge: Charge | None
    """Ready-made. None if any of it is computed for each request."""
    replaced_by: Collection[Rule] = ()
    """For the default rule and for `per_view`: the rules that take its place if they apply."""


@dataclass(slots=True)
class Plan:
    """The lists and rules that can apply to one method and path, one view, or one call."""

    identities: Identities
    charges: ChargeCompiler
    rules: Sequence[Rule]
    planned: Sequence[PlannedRule] = ()
    lists: Sequence[tuple[RequestList, bool]] = ()
    """The safelist and then the blocklist, each with whether it holds this plan's path."""
    controls: ControlChecks | None = None
    reads_request: bool = False
    """Whether any rule needs more than the client's address."""
    is_call: bool = False
    """App code named the rules, so their conditions are not consulted, and errors are raised."""
    has_namesakes: bool = False
    on_failure: Callable[[Exception], None] | None = None
    """Set for a request whose callbacks may lack what they read, such as the user. If one raises,
    the request is counted by address, under the rules that have no callback."""

    def prepare(
        self,
        request: Request | None,
        now: int,
        client: Client | None = None,
        asked: Sequence[KeyedRule] = (),
    ) -> Decision:
        """Work out what to charge: the lists first, then the controls, then all rules together.

        Args:
            request: None for a call with bare keys.
            now: The time in milliseconds.
            client: The request's client, if it is known already.
            asked: For a call, what it gave for each rule instead of the rule's own.
        """
        if client is None:
            client = NOBODY if request is None else self.identities.clients.find(request)
        decision = Decision(request, client, self.rules, now)
        caller = Caller(request, client) if self.reads_request and request is not None else None
        controls = self.controls if self.controls and self.controls.is_in_use else None
        if self.lists or controls:
            parts = self._screen(decision, caller, asked, controls)
        else:
            parts = self._list_parts(decision, caller, asked, None)
        if self.on_failure and (failure := decision._take_error()):
            self.on_failure(failure)
            plain = [each for each in self.planned if not list_callbacks(each.rule)]
            return replace(self, planned=plain, reads_request=False).prepare(request, now, client)
        decision._set_parts(parts)
        return decision

    def _screen(
        self,
        decision: Decision,
        caller: Caller | None,
        asked: Sequence[KeyedRule],
        controls: ControlChecks | None,
    ) -> list[Part]:
        """Let the lists and the controls decide if they can, and return what is left to charge.

        The lists come first, then the controls of the address, and then those of the rules' keys.
        `may_be_forged` means that the safelist or an allow holds the request only by an address
        which anybody could have put in a header.
        """
        client, control = decision._client, None
        listed, may_be_forged = self._consult_lists(decision, caller)
        if controls and not (self.reads_request or controls.may_name(client)):
            controls = None
        if controls and not listed and (control := controls.find_for_client(client, caller)):
            allows_address = control.kind == "allow" and bool(control.network)
            may_be_forged = allows_address and client.may_be_forged
        is_settled = not may_be_forged and (listed or _blocks(control))
        parts = [] if is_settled else self._list_parts(decision, caller, asked, controls)
        if controls and decision._request is None:
            control = controls.find_for_bare_keys(parts)
        if controls and not _blocks(control):  # A block wins, even one of a rule's key.
            control = controls.find_blocked_key(parts) or control
        if may_be_forged and not _blocks(control):
            # Anybody may have claimed the address, so it is freed only from its own counters.
            parts = [each for each in parts if not _is_by_address(each, client)]
            listed, control = (None, None) if parts else (listed, control)
        if control:
            listed = Reason.BLOCKED if _blocks(control) else Reason.SAFELISTED
        if controls:
            decision._controls = (control,) if control else controls.find_overrides(parts)
        decision._listed, decision._allowed = listed, listed is not Reason.BLOCKED
        return [] if listed else parts

    def _list_parts(
        self,
        decision: Decision,
        caller: Caller | None,
        asked: Sequence[KeyedRule],
        controls: ControlChecks | None,
    ) -> list[Part]:
        client = decision._client
        parts: list[Part] = []
        for number, each in enumerate(self.planned):
            if each.replaced_by and is_covered(parts, each.replaced_by):
                continue
            if each.charge and not (controls or self.reads_request):
                parts.append((each.charge, client.identity))
                continue
            try:
                given = asked[number] if asked else None
                if part := self._compute_part(each, given, client, caller, controls):
                    parts.append(part)
            except Exception as error:
                self._note_failure(decision, each.rule, error)
        if client.ip is None and decision._request is not None:
            self.identities.clients.warn_of_no_address(who for _, who in parts)
        return self._merge_namesakes(parts) if self.has_namesakes else parts

    def _consult_lists(
        self, decision: Decision, caller: Caller | None
    ) -> tuple[Reason | None, bool]:
        """Which list holds the request, and whether only by an address that may be forged."""
        client, may_be_forged = decision._client, False
        for each, holds_path in self.lists:
            try:
                by_address = not may_be_forged and each.holds_address(client)
                may_be_forged |= by_address and each.loosens and client.may_be_forged
                if holds_path or (by_address and not may_be_forged):
                    return each.reason, False
                if caller and each.holds_request(caller.request):
                    return each.reason, False
            except CircularLogin:
                pass  # Until the user has signed in, a function of the user holds nobody.
            except Exception as error:
                self._note_failure(decision, None, error)
        return Reason.SAFELISTED if may_be_forged else None, may_be_forged

    def _note_failure(self, decision: Decision, rule: Rule | None, error: Exception) -> None:
        """The rules that do not raise still count the request, or a broken body would be free."""
        if self.is_call:
            raise error
        decision._failures = [*decision._failures, (rule, error)]

    def _compute_part(
        self,
        planned: PlannedRule,
        given: KeyedRule | None,
        client: Client,
        caller: Caller | None,
        controls: ControlChecks | None,
    ) -> Part | None:
        """What may vary with the request: `when`, the key, an override, the limit and the cost."""
        rule, charge = planned.rule, planned.charge
        key, cost, anchor = (given.key, given.cost, given.anchor) if given else (None, None, None)
        if isinstance(key, Request):  # A call may charge another request than its own.
            caller, key = Caller(key, self.identities.clients.find(key)), None
        request = caller.request_for(rule) if caller else None
        if (
            rule.when
            and request
            and not self.is_call
            and not truth(rule.when(request), "when", rule.name)
        ):
            return None
        identity: str | None = client.identity
        if key is not None:
            identity = self.identities.identify_key(rule, key)
        elif caller and request:
            identity = self.identities.identify_request(rule, caller, request)
        if identity is None:
            return None
        override = controls.find_rates(rule, identity) if controls else ()
        if charge is None or override or cost is not None or anchor:
            charge = self.charges.compute(rule, identity, request, cost, override, anchor)
        if charge is None:
            return None
        if charge.shows_key and rule.key and caller and caller.is_limiters_key(identity):
            charge = replace(charge, shows_key=False)  # It fell back to a key that may be secret.
        return charge, identity

    def _merge_namesakes(self, parts: Sequence[Part]) -> list[Part]:
        """A batch has one change for each key, so two charges of one counter are added up."""
        merged: dict[tuple[Rule, str], Charge] = {}
        for charge, identity in parts:
            rule = charge.rule
            if any(other.name == rule.name and other is not rule for other, _ in merged):
                raise namesakes_error(rule.name)
            if earlier := merged.get((rule, identity)):
                total = check_cost("cost", earlier.cost + charge.cost)
                charge = self.charges.compile(
                    rule, charge.rates, total, charge.cycle, charge.overage
                )
            elif rule.ban and any(other is rule for other, _ in merged):
                raise ConfigError(
                    f"rule {rule.name!r} has a ban, so if one key exceeded the limit, the other "
                    "would be banned too: charge each key in a call of its own"
                )
            merged[rule, identity] = charge
        return [(charge, identity) for (_, identity), charge in merged.items()]


def can_replace(rule: Rule) -> bool:
    """Whether a rule may take the place of the default or of `per_view`.

    A `key`, `count_if` or `dry_run` would let a client slip past it, so such a rule only adds.
    """
    return not (rule.key or rule.count_if or rule.dry_run)


def is_covered(parts: Sequence[Part], by: Collection[Rule]) -> bool:
    """Whether one of these rules applies and charges something."""
    return any(charge.cost and charge.rule in by for charge, _ in parts)


def _blocks(control: Control | None) -> bool:
    return control is not None and control.kind == "block"


def _is_by_address(part: Part, client: Client) -> bool:
    """Whether another address would have a counter of its own."""
    key = key_in(part[1])
    return not {client.address, client.ip}.isdisjoint([key] if isinstance(key, str) else key)
