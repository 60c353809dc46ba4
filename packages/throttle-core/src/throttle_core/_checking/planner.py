"""One limiter's policies: each is compiled when first needed, and then looked up."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import date
from typing import Any, NamedTuple

from .._base import checks
from .._base.errors import ConfigError, bad_option
from .._base.memo import Memo
from .._base.rates import Rate
from .._controls.replica import ActiveControls
from .._http.clients import Clients
from .._http.identity import PREFLIGHT
from .._http.request import RequestInfo, get_other_paths
from .._http.response import Reason
from .._rules.paths import readings
from .._rules.router import RequestList, Router
from .._rules.rule import Rule, has_callbacks, refuse_shared_ban, takes_method
from .._rules.rule_set import DEFAULT, Asked, Rules, RuleSet
from .._stores.swaps import MANUAL_SUFFIX
from .charges import Charges, SharedKeys, check_cost
from .identities import ControlChecks, Identities
from .plan import BoundRule, Dependencies, Policy, can_replace

_Rules = tuple[Rule, ...]


class PerView(NamedTuple):
    """A route's `per_view` rules, and the view's rules that replace them if they apply."""

    rules: _Rules
    replaced_by: _Rules = ()


class Policies:
    """All that a limiter knows before it asks its store."""

    def __init__(self, options: Mapping[str, Any], keys: SharedKeys) -> None:
        self.enabled = checks.flag("enabled", options["enabled"])
        self.rule_set = RuleSet(options["limit"], options["period"], options["rules"])
        self.clients = Clients(
            options["trusted_proxies"], options["forwarded_header"], options["ipv6_prefix"]
        )
        self.identities = Identities(options["key"], self.clients, self.rule_set)
        lists = [
            RequestList("safelist", options["safelist"], Reason.SAFELISTED),
            RequestList("blocklist", options["blocklist"], Reason.BLOCKED),
        ]
        self.lists = [each for each in lists if each.in_use]
        self._keys = keys
        self.charges = Charges(keys, options["algorithm"], options["timezone"], self.rule_set.rules)
        self._dependencies = Dependencies(self.clients, self.identities, self.charges)
        self._matcher = Matcher(self.rule_set.rules, self.lists)
        self._by_target = Memo(self._find, lambda key: is_short(key[0]))
        self._by_match = Memo[tuple[Match, bool, _Rules, PerView | None], Policy](
            lambda key: self._compile(*key), lambda key: is_short(key[0].method)
        )
        self._switched_off = Dependencies(self.clients, self.identities, self.charges)
        for rule in self.rule_set.rules:
            self.check(rule)

    def for_request(
        self,
        info: RequestInfo,
        with_site_rules: bool = True,
        view_rules: _Rules = (),
        per_view: PerView | None = None,
    ) -> Policy:
        """The lists, the limiter's rules that match, a view's rules, and then `per_view`."""
        if not self.enabled:
            return Policy(self._switched_off, view_rules, ())
        target: RequestTarget = info.method
        if self._matcher.paths_matter:
            target = info.method, info.path, get_other_paths(info)
        return self._by_target[target, with_site_rules, view_rules, per_view]

    def for_call(
        self, rules: Rules | None, key: Asked, cost: object, default_key: RequestInfo | None = None
    ) -> Policy:
        """The rules that app code names, whatever their conditions.

        With no `rules`, those that match the request that is given as the key.
        """
        amount = None if cost is None else check_cost("cost", cost)
        if rules is None:
            if not isinstance(key, RequestInfo):
                raise bad_option("rule", None, "name a rule, or pass a request in place of the key")
            if not self.enabled:
                return Policy(self._switched_off, (), (), request=key)
            return replace(self._compile(self._match(key), cost=amount), request=key)
        keyed = self.rule_set.pair_with_keys(rules, default_key if key is None else key)
        info, named = key if isinstance(key, RequestInfo) else default_key, []
        for each in keyed:
            named.append(each.rule)
            if info is None and isinstance(each.key, RequestInfo):
                info = each.key
        if not self.enabled:
            return Policy(self._switched_off, named, (), request=info)
        bound_rules = []
        for each in keyed:
            its_cost = amount if each.cost is None else check_cost("cost", each.cost)
            bound_rules.append(bound := self._bind(each.rule, its_cost, anchor=each.anchor))
            if each.key is None:  # It is no key at all, whatever request another rule brings.
                self.identities.identify_key(each.rule, None)
            bound.key = None if each.key is info else each.key
        lists = self._match_lists(self._match(info)) if info and self.lists else ()
        return Policy(
            self._dependencies,
            named,
            bound_rules,
            lists,
            reads_request=True,
            is_call=True,
            has_namesakes=len(named) > 1,
            request=info,
        )

    def check(self, rule: Rule, rates: tuple[Rate, ...] = ()) -> None:
        """Raise `ConfigError` unless a rule suits this limiter, with its own rates or these."""
        refuse_shared_ban(rule, rule.key or self.identities.key)
        self.charges.check(rule, rates)

    def forget_compiled(self) -> None:
        """Let go of rules that no longer exist. The others are compiled again when needed."""
        self._by_target.clear()
        self._by_match.clear()

    def set_controls(self, active: ActiveControls) -> None:
        checks = ControlChecks(active, self.clients, self.identities, self.charges, self.lists)
        self._dependencies.controls = checks if active.controls else None

    def find_stored(self, rules: Rules, key: Asked) -> tuple[list[str], list[str]]:
        """All that is stored of one client under these rules, its preflights included.

        That is some keys, and the prefixes of those whose periods only a request could tell.
        """
        keys: list[str] = []
        prefixes: list[str] = []
        charges, controls = self.charges, self._dependencies.controls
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
                found.append(charges.compile(rule, charges.compute_rates(rule, request) or (), 0))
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

    def _match(self, info: RequestInfo) -> Match:
        return self._matcher.by_target[info.method, info.path, get_other_paths(info)]

    def _find(self, key: tuple[RequestTarget, bool, _Rules, PerView | None]) -> Policy:
        """Many paths have one match, such as /items/1 and /items/2, and so they share a policy."""
        return self._by_match[self._matcher.by_target[key[0]], *key[1:]]

    def _compile(
        self,
        match: Match,
        with_site_rules: bool = True,
        view_rules: _Rules = (),
        per_view: PerView | None = None,
        cost: int | None = None,
    ) -> Policy:
        site_rules = match.rules if with_site_rules else {}
        # Only a match of the path as it was sent may loosen a limit.
        specific = [
            rule
            for rule, as_sent in site_rules.items()
            if as_sent and (rule.path or rule.methods or rule.when) and can_replace(rule)
        ]
        replaced_by: dict[Rule, Collection[Rule]] = {
            **{rule: specific if rule.name == DEFAULT else () for rule in site_rules},
            **dict.fromkeys(view_rules, ()),
        }
        if per_view is not None:
            for rule in per_view.rules:
                replaced_by.setdefault(rule, per_view.replaced_by)
        rules = [rule for rule in replaced_by if takes_method(rule, match.method)]
        has_key = self.identities.key is not None
        return Policy(
            self._dependencies,
            rules,
            [self._bind(rule, cost, replaced_by[rule]) for rule in rules],
            self._match_lists(match),
            reads_request=has_key
            or match.method == "OPTIONS"  # It may be a CORS preflight.
            or any(map(has_callbacks, rules))
            or any(each.tests for each in self.lists),
            has_namesakes=len({rule.name for rule in rules}) < len(rules),
        )

    def _bind(
        self,
        rule: Rule,
        cost: int | None,
        replaced_by: Collection[Rule] = (),
        anchor: date | None = None,
    ) -> BoundRule:
        refuse_shared_ban(rule, rule.key or self.identities.key)
        is_computed = callable(rule.limit) or (cost is None and callable(rule.cost))
        if is_computed or (anchor is None and callable(rule.anchor)):
            return BoundRule(rule, None, replaced_by, cost, anchor=anchor)
        charge = self.charges.compute(rule, None, cost, anchor=anchor)
        return BoundRule(rule, charge, replaced_by, cost, anchor=anchor)

    def _match_lists(self, match: Match) -> Sequence[tuple[RequestList, bool]]:
        return [(each, each in match.lists) for each in self.lists]


_LONGEST_REMEMBERED = 200

RequestTarget = str | tuple[str, str, tuple[str, ...]]
"""A method. Where paths matter, the method, the path and its other readings."""
_Found = tuple[tuple[Rule | RequestList, bool], ...]


@dataclass(frozen=True, slots=True, eq=False)
class Match:
    """The limiter's rules and lists that a method and path match."""

    method: str
    rules: Mapping[Rule, bool]
    """Each with whether it matched the path as it was sent, and not only a tidied spelling."""
    lists: Sequence[RequestList]


class Matcher:
    """Paths that match alike get the same `Match` object, so that they share one policy."""

    def __init__(self, rules: Sequence[Rule], lists: Sequence[RequestList]) -> None:
        self._router = Router[Rule | RequestList](
            [
                *((rule, rule.parsed.targets) for rule in rules),
                *((each, each.paths) for each in lists),
            ]
        )
        self.paths_matter = any(each.paths for each in lists) or any(
            rule.path or rule.methods or rule.when for rule in rules
        )
        self._matches = Memo(_build_match, lambda key: is_short(key[0]))
        self.by_target = Memo(self._find, is_short)

    def _find(self, target: RequestTarget) -> Match:
        method, path, others = (target, "/", ()) if isinstance(target, str) else target
        return self._matches[method.upper(), self._router.match(method, readings(path, others))]


def _build_match(key: tuple[str, _Found]) -> Match:
    method, found = key
    rules = {item: as_sent for item, as_sent in found if isinstance(item, Rule)}
    lists = [
        item
        for item, as_sent in found
        if isinstance(item, RequestList) and (as_sent or not item.loosens)
    ]
    return Match(method, rules, lists)


def is_short(target: RequestTarget) -> bool:
    """Clients choose the target, so only a short one is worth remembering."""
    length = len(target) if isinstance(target, str) else len(target[0]) + len(target[1])
    return length <= _LONGEST_REMEMBERED
