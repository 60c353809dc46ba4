"""Which rules apply to a request, and whose counters they charge. Nothing here touches a store."""

from . import _checks as checks
from ._clients import NOBODY, Clients
from ._errors import bad_option
from ._keys import CUSTOM, EVERYONE, PREFLIGHT, Key, SharedKeys, everyone, key_text
from ._lists import RequestList
from ._options import LimiterOptions
from ._plan import NO_REQUEST, Plan
from ._reason import Reason
from ._request import RequestInfo, any_case
from ._router import Router
from ._rule import Rule, refuse_shared_ban
from ._rulebook import DEFAULT, Rulebook, Rules
from ._terms import Terms, TermsBook, units


class Planner:
    def __init__(self, options: LimiterOptions, rulebook: Rulebook, keys: SharedKeys) -> None:
        self.enabled = checks.flag("enabled", options["enabled"])
        self._rulebook = rulebook
        self._in_key = keys.client
        self._key = checks.optional_callback("key", options["key"], "request")
        self._clients = Clients(
            options["trusted_proxies"], options["forwarded_header"], options["ipv6_prefix"]
        )
        lists = [
            (RequestList("safelist", options["safelist"], loosens=True), Reason.SAFELISTED),
            (RequestList("blocklist", options["blocklist"], loosens=False), Reason.BLOCKED),
        ]
        self._lists = [(entries, reason) for entries, reason in lists if entries.in_use]

        rules = rulebook.rules
        self._default = rulebook.by_name.get(DEFAULT)
        self._every_rule = [(rule, True) for rule in rules]
        self._router = None
        if any(rule.path or rule.methods or rule.when for rule in rules):
            self._router = Router((rule, rule._targets) for rule in rules)
        self._book = TermsBook(keys)
        self._fixed_terms = {
            rule: self._book.look_up(rule, None, None)
            for rule in rules
            if not (callable(rule.limit) or callable(rule.cost))
        }
        for rule in rules:
            refuse_shared_ban(rule, rule.key or self._key)

    def for_request(self, info: RequestInfo, now: int, cost: int | None = None) -> Plan:
        """Safelist, then blocklist, then every matching rule together."""
        plan = Plan(info, self._clients.resolve(info), now)
        if not self.enabled or (self._lists and self._on_a_list(plan)):
            return plan
        router = self._router
        replaced = False
        for rule, as_sent in router.match(info.method, info.path) if router else self._every_rule:
            if replaced and rule is self._default:
                break
            if rule.when is None or checks.truth(rule.when(plan.request), "when", rule.name):
                terms = self._add_for_request(plan, rule, cost)
                if terms is not None and terms.replaces_default and as_sent:
                    replaced = True
        return plan

    def for_call(self, rules: Rules | None, key: Key | RequestInfo, cost: object, now: int) -> Plan:
        """The rules that app code names, whatever their conditions; with None, those that match."""
        amount = None if cost is None else units("cost", cost)
        if rules is None:
            if not isinstance(key, RequestInfo):
                raise bad_option("rule", None, "name a rule, or pass a request in place of the key")
            return self.for_request(key, now, amount)
        named = self._rulebook.find(rules)
        plan = self._blank(key, now)
        if self.enabled and not (isinstance(key, RequestInfo) and self._on_a_list(plan)):
            self._add_named(plan, named, key, amount)
        return plan

    def keys_of(self, rules: Rules, key: Key | RequestInfo) -> list[str]:
        """All that is stored of one client under these rules, its preflights included."""
        plan = self._blank(key, 0)
        self._add_named(plan, self._rulebook.find(rules), key, 0)
        return [
            before + self._in_key(tag + identity.removeprefix(PREFLIGHT)) + after
            for terms, identity in plan.parts
            for before, after in terms.around_client
            for tag in ("", PREFLIGHT)
        ]

    def _blank(self, key: Key | RequestInfo, now: int) -> Plan:
        if isinstance(key, RequestInfo):
            return Plan(key, self._clients.resolve(key), now)
        return Plan(NO_REQUEST, NOBODY, now)

    def _on_a_list(self, plan: Plan) -> bool:
        for entries, reason in self._lists:
            if entries.holds(plan):
                plan.listed = reason
                return True
        return False

    def _add_named(
        self, plan: Plan, rules: tuple[Rule, ...], key: Key | RequestInfo, cost: int | None
    ) -> None:
        for rule in rules:
            refuse_shared_ban(rule, rule.key or self._key)
            if isinstance(key, RequestInfo):
                self._add_for_request(plan, rule, cost)
            elif terms := self._book.look_up(rule, None, cost):
                identity = self._identity_of_key(rule, key_text(key, rule.name))
                plan.add(terms, identity, self._in_key(identity))

    def _add_for_request(self, plan: Plan, rule: Rule, cost: int | None) -> Terms | None:
        if rule.key is None:
            identity = plan.identity or self._identify(plan, rule)
        else:
            key = rule.key(plan.request)
            if key is None or key == "":
                return None
            identity = CUSTOM + key_text(key, rule.name)
        terms = self._fixed_terms.get(rule) if cost is None else None
        if terms is None and (terms := self._book.look_up(rule, plan.request, cost)) is None:
            return None
        if plan.info.method.upper() == "OPTIONS" and _asks_for_cors(plan.info):
            # Counters of its own: a browser keeps its whole quota, and a forged one is limited.
            identity = PREFLIGHT + identity
        plan.add(terms, identity, self._in_key(identity))
        return terms

    def _identify(self, plan: Plan, rule: Rule) -> str:
        key = None if self._key is None else self._key(plan.request)
        if key is None or key == "":
            if plan.client.ip is None:
                self._clients.warn_of_no_address()
            plan.identity = plan.client.identity
        else:
            plan.identity = CUSTOM + key_text(key, rule.name)
        return plan.identity

    def _identity_of_key(self, rule: Rule, text: str) -> str:
        counts_by = rule.key or self._key
        if rule.key is everyone or (counts_by is everyone and self._rulebook.owns(rule)):
            return CUSTOM + EVERYONE
        if counts_by is None and self._rulebook.owns(rule):
            return self._clients.identity_of(text)
        return CUSTOM + text


def _asks_for_cors(info: RequestInfo) -> bool:
    headers = any_case(info.headers)
    return "origin" in headers and "access-control-request-method" in headers
