"""Which rules apply to a request, and whose counters they charge. Nothing here touches a store."""

from .._clients.clients import NOBODY, Client, Clients
from .._clients.keys import CUSTOM, EVERYONE, PREFLIGHT, Key, everyone, key_option, key_text
from .._config import checks
from .._config.options import LimiterOptions
from .._config.rule import Rule, refuse_shared_ban
from .._config.rule_set import DEFAULT, Rules, RuleSet
from .._errors import bad_option
from .._http.request import Request, RequestInfo, for_callbacks
from .._matching.lists import RequestList
from .._matching.routes import Route, Routes
from .._memo import Memo
from .._results.reason import Reason
from .compiled_rule import CompiledRule, RuleCompiler, units
from .plan import Plan
from .store_keys import SharedKeys


class Planner:
    def __init__(self, options: LimiterOptions, rule_set: RuleSet, keys: SharedKeys) -> None:
        self.enabled = checks.flag("enabled", options["enabled"])
        self._rule_set = rule_set
        self._key = key_option(options["key"])
        self._clients = Clients(
            options["trusted_proxies"], options["forwarded_header"], options["ipv6_prefix"]
        )
        lists = [
            RequestList("safelist", options["safelist"], Reason.SAFELISTED),
            RequestList("blocklist", options["blocklist"], Reason.BLOCKED),
        ]
        self._lists = [each for each in lists if each.in_use]
        rules = rule_set.rules
        self._default = rule_set.by_name.get(DEFAULT)
        self._routes = Routes(rules, self._lists, has_key=self._key is not None)
        self._plans = Memo(self._draw_up)
        self._compiler = RuleCompiler(keys, options["algorithm"], options["timezone"])
        self._precompiled = {
            rule: self._compiler.for_request(rule, None, None)
            for rule in rules
            if not (callable(rule.limit) or callable(rule.cost))
        }
        for rule in rules:
            refuse_shared_ban(rule, rule.key or self._key)
            self._compiler.check(rule)

    def for_request(self, info: RequestInfo, cost: int | None = None) -> Plan:
        client = self._clients.of(info)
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
        named = self._rule_set.find(rules)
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
        plan, named = self._blank(key), self._rule_set.find(rules)
        self._add_named(plan, named, key, 0)
        for rule in named:
            # A computed limit may skip this request, though another of the client's was banned.
            if rule.ban and callable(rule.limit) and (identity := self._identity_for(plan, rule)):
                plan.add(self._compiler.ban_alone(rule), identity)
        return [
            key
            for part in plan.parts
            for tag in ("", PREFLIGHT)
            for key in part.compiled.keys_for(tag + part.identity.removeprefix(PREFLIGHT))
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
            compiled = self._add_for_request(plan, rule, cost)
            if compiled is not None and compiled.replaces_default and as_sent:
                replaced = True
        return plan

    def _blank(self, key: Key | RequestInfo) -> Plan:
        if not isinstance(key, RequestInfo):
            return Plan(NOBODY, None)
        client = self._clients.of(key)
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
            elif compiled := self._compiler.for_request(rule, None, cost):
                identity = self._identity_of_key(rule, key_text(key, rule.name))
                plan.add(compiled, identity)

    def _add_for_request(self, plan: Plan, rule: Rule, cost: int | None) -> CompiledRule | None:
        request = plan.request
        if (identity := self._identity_for(plan, rule)) is None:
            return None
        compiled = self._precompiled.get(rule) if cost is None else None
        if (
            compiled is None
            and (compiled := self._compiler.for_request(rule, request, cost)) is None
        ):
            return None
        if request and request.method.upper() == "OPTIONS" and _asks_for_cors(request):
            # Counters of its own: a browser keeps its whole quota, and a forged one is limited.
            identity = PREFLIGHT + identity
        plan.add(compiled, identity)
        return compiled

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
        if rule.key is everyone or (counts_by is everyone and self._rule_set.owns(rule)):
            return CUSTOM + EVERYONE
        if counts_by is None and self._rule_set.owns(rule):
            return self._clients.identity_of(text)
        return CUSTOM + text


def _asks_for_cors(request: Request) -> bool:
    return "origin" in request.headers and "access-control-request-method" in request.headers
