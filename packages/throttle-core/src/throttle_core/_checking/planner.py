"""One limiter's plans: each is compiled when first needed, and then looked up."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from .._base import checks
from .._base.errors import ConfigError, bad_option
from .._base.rates import Rate
from .._http.clients import Clients
from .._http.identity import PREFLIGHT
from .._http.request import Request
from .._http.response import Reason
from .._rules.router import RequestList, Router
from .._rules.rule import (
    KeyedRule,
    Rule,
    has_computed_charge,
    list_callbacks,
    refuse_shared_ban,
    takes_method,
)
from .._rules.rule_set import DEFAULT, Asked, Rules, RuleSet
from .._stores.swaps import MANUAL_SUFFIX
from .charges import ChargeCompiler, check_cost
from .identities import ControlChecks, Identities
from .key_format import SharedKeys
from .plan import Plan, PlannedRule, can_replace

_ONE_RULE = (str, Rule)
_Rules = tuple[Rule, ...]
_Matches = tuple[tuple[Rule | RequestList, bool], ...]
"""The rules and lists that match a request, each with whether it matched the path as sent."""

# Clients choose the method and the path, so what is remembered is bounded in count and size.
_MOST_REMEMBERED, _LONGEST_REMEMBERED = 2048, 200
_MOST_CALLS_REMEMBERED = 128  # An app may build a rule for each call.


class PerView(NamedTuple):
    """A route's `per_view` rules, and the view's rules that replace them if they apply."""

    rules: _Rules
    replaced_by: _Rules = ()


class Planner:
    """All that a limiter knows before it asks its store."""

    def __init__(self, options: Mapping[str, Any], keys: SharedKeys) -> None:
        self.enabled = checks.flag("enabled", options["enabled"])
        self.rule_set = RuleSet(options["limit"], options["period"], options["rules"])
        rules = self.rule_set.rules
        self.clients = Clients(
            options["trusted_proxies"], options["forwarded_header"], options["ipv6_prefix"]
        )
        self.identities = Identities(options["key"], self.clients, self.rule_set)
        lists = [
            RequestList("safelist", options["safelist"], Reason.SAFELISTED),
            RequestList("blocklist", options["blocklist"], Reason.BLOCKED),
        ]
        self.lists = [each for each in lists if each.in_use]
        self.charges = ChargeCompiler(keys, options["algorithm"], options["timezone"], rules)
        self.controls = ControlChecks(self.identities, self.charges, self.lists)
        self._keys = keys
        self.new_calendars: set[str] = set()
        """The names of calendar rules that have just been planned for. The engine takes them."""
        self._router = Router[Rule | RequestList](
            [
                *((rule, rule.parsed.targets) for rule in rules),
                *((each, each.paths) for each in self.lists),
            ]
        )
        self._paths_matter = any(rule.path for rule in rules) or any(
            each.paths for each in self.lists
        )
        self._match_short = lru_cache(_MOST_REMEMBERED)(self._router.match)
        self._plan_request = lru_cache(_MOST_REMEMBERED)(self._compile_request)
        self._plan_call = lru_cache(_MOST_CALLS_REMEMBERED)(self._compile_call)
        for rule in rules:
            self.check(rule)

    def for_request(
        self,
        request: Request,
        with_site_rules: bool = True,
        view_rules: _Rules = (),
        per_view: PerView | None = None,
    ) -> Plan:
        """The lists, the limiter's rules that match, a view's rules, and then `per_view`."""
        if not self.enabled:
            return Plan(self.identities, self.charges, view_rules)
        method = request.method[:_LONGEST_REMEMBERED]
        matches = self._match(request) if self._paths_matter else None
        return self._plan_request(method, matches, with_site_rules, view_rules, per_view)

    def for_call(
        self, rules: Rules | None, key: Asked, cost: object, request: Request | None = None
    ) -> tuple[Plan, Request | None, list[KeyedRule]]:
        """The rules that app code names, whatever their conditions, as `Plan.prepare` takes them.

        `request` is the default key. With no `rules`, the plan is that of the request in `key`.
        """
        amount = None if cost is None else check_cost("cost", cost)
        if rules is None:
            if not isinstance(key, Request):
                raise bad_option("rule", None, "name a rule, or pass a request in place of the key")
            plan = replace(self.for_request(key), reads_request=True)
            return plan, key, [KeyedRule(each.rule, None, amount) for each in plan.planned]
        if (
            isinstance(rules, _ONE_RULE)
            and isinstance(key, str)
            and request is None
            and self.enabled
        ):
            rule = self.rule_set.find_one(rules)  # The commonest call has nothing to pair up.
            return self._plan_call((rule,), None), None, [KeyedRule(rule, key, amount)]
        asked = self.rule_set.pair_with_keys(rules, request if key is None else key)
        request = key if isinstance(key, Request) else request
        named: _Rules = ()
        for each in asked:
            named += (each.rule,)
            if request is None and isinstance(each.key, Request):
                request = each.key
        if not self.enabled:
            return Plan(self.identities, self.charges, named), request, []
        for each in asked:
            if each.key is None:  # It is no key at all, whatever request another rule brings.
                self.identities.identify_key(each.rule, None)
            each.key = None if each.key is request else each.key
            each.cost = amount if each.cost is None else check_cost("cost", each.cost)
        matches = None
        if request is not None and self.lists:
            matches = self._match(request) if self._paths_matter else ()
        return self._plan_call(named, matches), request, asked

    def check(self, rule: Rule, rates: tuple[Rate, ...] = ()) -> None:
        """Raise `ConfigError` unless a rule suits this limiter, with its own rates or these."""
        refuse_shared_ban(rule, rule.key or self.identities.key)
        self.charges.check(rule, rates)

    def forget_compiled(self) -> None:
        """Let go of rules that no longer exist. The others are compiled again when needed."""
        self._plan_request.cache_clear()

    def find_stored(self, rules: Rules, key: Asked) -> tuple[list[str], list[str]]:
        """All that is stored of one client under these rules, its preflights included.

        That is some keys, and the prefixes of those whose periods only a request could tell.
        """
        keys: list[str] = []
        prefixes: list[str] = []
        charges, controls = self.charges, self.controls
        for each in self.rule_set.pair_with_keys(rules, key):
            rule = each.rule
            identity, request = self.identities.identify(rule, each.key)
            if identity is None:
                continue
            both = [tag + identity.removeprefix(PREFLIGHT) for tag in ("", PREFLIGHT)]
            found = []
            if controls and (rates := controls.find_rates(rule, identity)):
                found.append(charges.compile(rule, rates, 0))
            # Only a real request can tell a computed limit, and a made-up one has no `raw`.
            if callable(rule.limit) and not (request and request.raw):
                prefixes += [self._keys.build_prefix(rule.name, who) for who in both]
            else:
                # A computed limit may skip this request, though another of the client's was banned.
                computed = charges.compute_rates(rule, identity, request)
                found.append(charges.compile(rule, computed or (), 0))
            keys += [name for charge in found for who in both for name in charge.keys_for(who)]
            if rule.ban and rule.count_if:
                keys.append(self._keys.build_prefix(rule.name, both[0]) + "ban" + MANUAL_SUFFIX)
        return list(dict.fromkeys(keys)), prefixes

    def find_ban_keys(self, rules: Rules, key: Asked) -> Iterator[tuple[Rule, str]]:
        """Each of these rules, with the key of one client's ban under it."""
        for each in self.rule_set.pair_with_keys(rules, key):
            if not each.rule.ban:
                raise ConfigError(f'rule {each.rule.name!r} has no ban: give it a ban=, like "1h"')
            if identity := self.identities.identify(each.rule, each.key)[0]:
                prefix = self._keys.build_prefix(each.rule.name, identity.removeprefix(PREFLIGHT))
                yield each.rule, prefix + "ban"

    def _match(self, request: Request) -> _Matches:
        """Many paths match alike, such as /items/1 and /items/2, and so they share a plan."""
        is_short = len(request.method) + len(request.path) <= _LONGEST_REMEMBERED
        match = self._match_short if is_short else self._router.match
        return match(request.method, request.path, request.other_paths)

    def _compile_request(
        self,
        method: str,
        matches: _Matches | None,
        with_site_rules: bool,
        view_rules: _Rules,
        per_view: PerView | None,
    ) -> Plan:
        matches = self._router.match(method, "/", ()) if matches is None else matches
        of_site = {
            each: as_sent for each, as_sent in matches if isinstance(each, Rule) and with_site_rules
        }
        # Only a match of the path as it was sent may loosen a limit.
        specific = [
            rule
            for rule, as_sent in of_site.items()
            if as_sent and (rule.path or rule.methods or rule.when) and can_replace(rule)
        ]
        replaced_by: dict[Rule, Collection[Rule]] = {
            **{rule: specific if rule.name == DEFAULT else () for rule in of_site},
            **dict.fromkeys(view_rules, ()),
        }
        if per_view is not None:
            for rule in per_view.rules:
                replaced_by.setdefault(rule, per_view.replaced_by)
        rules = [rule for rule in replaced_by if takes_method(rule, method)]
        plan = self._build(rules, matches, replaced_by)
        plan.reads_request = (
            self.identities.key is not None
            or method.upper() == "OPTIONS"  # It may be a CORS preflight.
            or any(map(list_callbacks, rules))
            or any(each.tests for each in self.lists)
        )
        return plan

    def _compile_call(self, rules: _Rules, matches: _Matches | None) -> Plan:
        return replace(self._build(rules, matches, {}), reads_request=True, is_call=True)

    def _build(
        self,
        rules: Sequence[Rule],
        matches: _Matches | None,
        replaced_by: Mapping[Rule, Collection[Rule]],
    ) -> Plan:
        planned = []
        for rule in rules:
            refuse_shared_ban(rule, rule.key or self.identities.key)
            if self.charges.find_algorithm(rule) == "calendar":
                self.new_calendars.add(rule.name)
            charge = None if has_computed_charge(rule) else self.charges.compute(rule, "", None)
            planned.append(PlannedRule(rule, charge, replaced_by.get(rule, ())))
        as_sent = dict(matches or ())
        lists = [
            (each, each in as_sent and (as_sent[each] or not each.loosens))
            for each in (() if matches is None else self.lists)
        ]
        plan = Plan(self.identities, self.charges, rules, planned, lists, self.controls)
        plan.has_namesakes = len({rule.name for rule in rules}) < len(rules)
        return plan
