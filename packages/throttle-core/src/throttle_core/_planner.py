"""Which rules apply to a request, and whose counters they charge. Nothing here touches a store."""

from . import _checks as checks
from ._clients import NOBODY, Client, Clients
from ._errors import bad_option
from ._keys import CUSTOM, EVERYONE, PREFLIGHT, Key, SharedKeys, everyone, key_option, key_text
from ._lists import RequestList
from ._memo import Memo
from ._options import LimiterOptions
from ._plan import Plan
from ._reason import Reason
from ._request import Request, RequestInfo, for_callbacks
from ._routes import Route, Routes
from ._rule import Rule, refuse_shared_ban
from ._rulebook import DEFAULT, Rulebook, Rules
from ._terms import Terms, TermsBook, units


class Planner:
    def __init__(self, options: LimiterOptions, rulebook: Rulebook, keys: SharedKeys) -> None:
        self.enabled = checks.flag("enabled", options["enabled"])
        self._rulebook = rulebook
        self._in_key = keys.client
        self._key = key_option(options["key"])
        self._clients = Clients(
            options["trusted_proxies"], options["forwarded_header"], options["ipv6_prefix"]
        )
        lists = [
            RequestList("safelist", options["safelist"], Reason.SAFELISTED),
            RequestList("blocklist", options["blocklist"], Reason.BLOCKED),
        ]
        self._lists = [each for each in lists if each.in_use]
        rules = rulebook.rules
        self._default = rulebook.by_name.get(DEFAULT)
        self._routes = Routes(rules, self._lists, has_key=self._key is not None)
        self._plans = Memo(self._draw_up)
        self._book = TermsBook(keys)
        self._fixed_terms = {
            rule: self._book.look_up(rule, None, None)
            for rule in rules
            if not (callable(rule.limit) or callable(rule.cost))
        }
        for rule in rules:
            refuse_shared_ban(rule, rule.key or self._key)

    def for_request(self, info: RequestInfo, cost: int | None = None) -> Plan:
        client = self._clients.by_address[info.remote_addr]
        if client.trusted:
            client = self._clients.behind(client, info)
        if not self.enabled:
            return Plan(client, None)
        routes = self._routes
        route = routes.by_method_and_path[info.method, info.path if routes.paths_matter else "/"]
        if route.reads_request or cost is not None:
            return self._draw_up((route, client), for_callbacks(info, client.ip), cost)
        return self._plans[route, client]

    def for_call(self, rules: Rules | None, key: Key | RequestInfo, cost: object) -> Plan:
        """The rules that app code names, whatever their conditions; with None, those that match."""
        amount = None if cost is None else units("cost", cost)
        if rules is None:
            if not isinstance(key, RequestInfo):
                raise bad_option("rule", None, "name a rule, or pass a request in place of the key")
            return self.for_request(key, amount)
        named = self._rulebook.find(rules)
        plan = self._blank(key)
        if self.enabled:
            if request := plan.request:
                route = self._routes.by_method_and_path[request.method, request.path]
                plan.listed = self._listed(route, plan)
            if plan.listed is None:
                self._add_named(plan, named, key, amount)
        return plan

    def keys_of(self, rules: Rules, key: Key | RequestInfo) -> list[str]:
        """All that is stored of one client under these rules, its preflights included."""
        plan, named = self._blank(key), self._rulebook.find(rules)
        self._add_named(plan, named, key, 0)
        for rule in named:
            # A computed limit may skip this request, though another of the client's was banned.
            if rule.ban and callable(rule.limit) and (identity := self._identity_for(plan, rule)):
                plan.add(self._book.ban_alone(rule), identity, "")
        return [
            before + self._in_key(tag + identity.removeprefix(PREFLIGHT)) + after
            for terms, identity in plan.parts
            for before, after in terms.around_client
            for tag in ("", PREFLIGHT)
        ]

    def _draw_up(
        self, visit: tuple[Route, Client], request: Request | None = None, cost: int | None = None
    ) -> Plan:
        """Safelist, then blocklist, then every matching rule together.

        `request` is None only on a route where no callback would read it.
        """
        route, client = visit
        plan = Plan(client, request)
        if self._lists and (listed := self._listed(route, plan)):
            plan.listed = listed
            return plan
        replaced = False
        for rule, as_sent in route.rules:
            if replaced and rule is self._default:
                break
            if request and rule.when and not checks.truth(rule.when(request), "when", rule.name):
                continue
            terms = self._add_for_request(plan, rule, cost)
            if terms is not None and terms.replaces_default and as_sent:
                replaced = True
        return plan

    def _blank(self, key: Key | RequestInfo) -> Plan:
        if not isinstance(key, RequestInfo):
            return Plan(NOBODY, None)
        client = self._clients.by_address[key.remote_addr]
        if client.trusted:
            client = self._clients.behind(client, key)
        return Plan(client, for_callbacks(key, client.ip))

    def _listed(self, route: Route, plan: Plan) -> Reason | None:
        for each in self._lists:
            if each in route.lists or each.holds(plan.client, plan.request):
                return each.reason
        return None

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
        request = plan.request
        if (identity := self._identity_for(plan, rule)) is None:
            return None
        terms = self._fixed_terms.get(rule) if cost is None else None
        if terms is None and (terms := self._book.look_up(rule, request, cost)) is None:
            return None
        if request and request.method.upper() == "OPTIONS" and _asks_for_cors(request):
            # Counters of its own: a browser keeps its whole quota, and a forged one is limited.
            identity = PREFLIGHT + identity
        plan.add(terms, identity, self._in_key(identity))
        return terms

    def _identity_for(self, plan: Plan, rule: Rule) -> str | None:
        """None if the rule's key skips this request."""
        if rule.key is None and plan.identity:
            return plan.identity
        counts_by = rule.key or self._key
        key = counts_by(plan.request) if counts_by and plan.request else None
        identity = None if key is None or key == "" else CUSTOM + key_text(key, rule.name)
        if rule.key is not None:
            return identity
        if identity is None and plan.client.ip is None:
            self._clients.warn_of_no_address()
        plan.identity = identity or plan.client.identity
        return plan.identity

    def _identity_of_key(self, rule: Rule, text: str) -> str:
        counts_by = rule.key or self._key
        if rule.key is everyone or (counts_by is everyone and self._rulebook.owns(rule)):
            return CUSTOM + EVERYONE
        if counts_by is None and self._rulebook.owns(rule):
            return self._clients.identity_of(text)
        return CUSTOM + text


def _asks_for_cors(request: Request) -> bool:
    return "origin" in request.headers and "access-control-request-method" in request.headers
