"""Whose counter a rule charges, and which control applies to that client."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from .._base.errors import ConfigError, log
from .._base.rates import Rate
from .._controls.document import Control
from .._controls.replica import ActiveControls
from .._http.clients import Client, Clients
from .._http.identity import CUSTOM, EVERYONE, PREFLIGHT, identity_of_key, is_custom, is_empty
from .._http.request import Request, with_client
from .._rules.keys import BareKey, KeyFunction, KeyWithFallback, Param, everyone, key_option
from .._rules.paths import readings
from .._rules.router import RequestList
from .._rules.rule import Rule
from .._rules.rule_set import RuleSet
from .charges import ChargeCompiler
from .decision import Part


class Caller:
    """One request as its callbacks see it. It lives only while the request is prepared."""

    __slots__ = ("client", "identity", "request")

    def __init__(self, info: Request, client: Client) -> None:
        self.client = client
        self.request = with_client(info, client.ip, client.address)
        self.identity: str | None = None
        """What the limiter's own key gave, so that it is called only once for all rules."""

    def is_limiters_key(self, identity: str) -> bool:
        return identity.removeprefix(PREFLIGHT) == self.identity

    def request_for(self, rule: Rule) -> Request:
        """The request, with the placeholders of the rule's own path as its `params`."""
        request = self.request
        for pattern in rule.parsed.patterns:
            for path in readings(request.path, request.other_paths) if pattern.placeholders else ():
                if params := pattern.params_in(path):
                    return replace(request, params=params)
        return request


class Identities:
    """Turns a request or a bare key into an identity, as `_http/identity.py` describes one."""

    def __init__(self, key: KeyFunction | None, clients: Clients, rule_set: RuleSet) -> None:
        self.key = key_option(key)
        """The limiter's own, for rules that have none."""
        self.clients = clients
        self._rule_set = rule_set
        if isinstance(self.key, Param):
            raise ConfigError(
                "param() cannot be the key of a whole limiter: give it to a rule or a view"
            )

    def identify_request(self, rule: Rule, caller: Caller, request: Request) -> str | None:
        """None if the rule's key skips it. `request` is `caller.request_for(rule)`."""
        if rule.key is not None and not is_empty(key := rule.key(request)):
            identity = identity_of_key(key, rule.name)
        elif rule.key is None or isinstance(rule.key, KeyWithFallback):
            identity = caller.identity = caller.identity or self._find_default(rule, caller)
        else:
            return None
        # A CORS preflight has counters of its own: a browser keeps its whole quota, and a forged
        # preflight is still limited.
        is_preflight = request.method.upper() == "OPTIONS" and _has_preflight_headers(request)
        return PREFLIGHT + identity if is_preflight else identity

    def identify_key(self, rule: Rule, key: object) -> str:
        """Text is read as an address only for one of the limiter's rules that counts by address."""
        if type(rule.key) is BareKey:
            key = rule.key.tidy(key, self.clients)
        identity = identity_of_key(key, rule.name)
        counts_by, is_own = rule.key or self.key, self._rule_set.owns(rule)
        if rule.key is everyone or (counts_by is everyone and is_own):
            return CUSTOM + EVERYONE
        if counts_by is None and is_own and identity.startswith(CUSTOM):
            return self.clients.find_named(identity.removeprefix(CUSTOM)).identity
        return identity

    def identify(self, rule: Rule, key: object) -> tuple[str | None, Request | None]:
        """For calls that charge nothing, such as `reset`: the identity, and the request if any."""
        if not isinstance(key, Request):
            return self.identify_key(rule, key), None
        caller = Caller(key, self.clients.find(key))
        request = caller.request_for(rule)
        return self.identify_request(rule, caller, request), request

    def counts_by_limiters_key(self, rule: Rule) -> bool:
        return self.key is not None and rule.key is None and self._rule_set.owns(rule)

    def try_limiters_key(self, caller: Caller) -> str | None:
        """For an allow. This may be sooner than the app expects, so a key that raises is none."""
        with suppress(Exception):
            if self.key and not is_empty(key := self.key(caller.request)):
                return identity_of_key(key, "default")
        return None

    def _find_default(self, rule: Rule, caller: Caller) -> str:
        if self.key is None or is_empty(key := self.key(caller.request)):
            return caller.client.identity
        return identity_of_key(key, rule.name)


def _has_preflight_headers(request: Request) -> bool:
    return "origin" in request.headers and "access-control-request-method" in request.headers


class ControlChecks:
    """What the controls in force make of a call: a block, an allow, or other rates."""

    def __init__(
        self, identities: Identities, charges: ChargeCompiler, lists: Sequence[RequestList]
    ):
        self._identities, self._charges, self._lists = identities, charges, lists
        self._active = ActiveControls()
        self.is_in_use = False
        self._unfit: set[Control] = set()

    def adopt(self, active: ActiveControls) -> None:
        self._active, self.is_in_use, self._unfit = active, bool(active.controls), set()

    def may_name(self, client: Client) -> bool:
        """Whether any control can apply to a client that is counted by its address."""
        return client.number in self._active.addresses

    def find_for_client(self, client: Client, caller: Caller | None) -> Control | None:
        """Before any rule: a block of its address, or else an allow of its address or its key."""
        blocks, allows = self._active.blocks, self._active.allows
        control = blocks.find_by_address(client) or allows.find_by_address(client)
        if control is None and caller is not None and allows.by_key:
            return allows.find_by_key(self._identities.try_limiters_key(caller))
        return control

    def find_for_bare_keys(self, parts: Sequence[Part]) -> Control | None:
        """A call with no request may still name an address, or a value of the limiter's key."""
        found = [self._find_for_bare_key(charge.rule, identity) for charge, identity in parts]
        block = next((each for each in found if each and each.kind == "block"), None)
        return block or (found[0] if found and all(found) else None)

    def find_blocked_key(self, parts: Sequence[Part]) -> Control | None:
        blocks = (self._active.blocks.find_by_key(identity) for _, identity in parts)
        return next(filter(None, blocks), None)

    def find_overrides(self, parts: Sequence[Part]) -> tuple[Control, ...]:
        found = (self._active.find_override(charge.rule.name, who) for charge, who in parts)
        return tuple(each for each in found if each and each not in self._unfit)

    def find_rates(self, rule: Rule, identity: str) -> tuple[Rate, ...]:
        """An override's rates, or none."""
        if (override := self._active.find_override(rule.name, identity)) is None:
            return ()
        try:
            self._charges.check(rule, override.rates)
        except ConfigError as error:  # A deploy has changed the rule since.
            if override not in self._unfit:
                self._unfit.add(override)
                log.warning("The override %s is ignored: %s", override.id, error)
            return ()
        return override.rates

    def _find_for_bare_key(self, rule: Rule, identity: str) -> Control | None:
        if is_custom(identity):
            is_limiters = self._identities.counts_by_limiters_key(rule)
            return self._active.allows.find_by_key(identity) if is_limiters else None
        client = self._identities.clients.find_named(identity)
        if any(client.number in each.networks for each in self._lists):
            return None  # Either list comes first, and neither applies to a bare key.
        return self.find_for_client(client, None)
