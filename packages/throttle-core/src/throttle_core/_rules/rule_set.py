"""A limiter's own rules: checked as a set, and found by name."""

from collections.abc import Iterable, Mapping
from itertools import pairwise
from typing import Protocol
from weakref import WeakSet

from .._base.checks import several
from .._base.errors import ConfigError, bad_option, brief, suggest
from .._base.rates import Duration
from .._http.identity import Key
from .._http.request import Request
from .arguments import Limit
from .keys import Param
from .rule import KeyedRule, Rule

Rules = str | Rule | KeyedRule | Iterable[str | Rule | KeyedRule]
"""The rules of a call: a rule's name, a named `Rule`, `rule.on(key)`, or a list of those."""
Asked = Key | Request | None
"""Whom a call is about: text, an int, a UUID, a tuple of those, or a request."""
DEFAULT = "default"


class _HasViews(Protocol):
    def routes(self) -> object:
        """Have the rule set learn the views' rules, if it has not."""


class RuleSet:
    def __init__(self, limit: Limit | None, period: Duration | None, rules: object) -> None:
        given = several(rules)
        for rule in given:
            if not isinstance(rule, Rule):
                raise bad_option("rules", rule, 'use a list like [Rule("5/minute", path="/login")]')
            if isinstance(rule.key, Param) and not rule.path:
                raise rule.key.missing_from([])
        if limit is not None:
            given.append(Rule(limit, period, name=DEFAULT))
        elif period is not None:
            raise bad_option("period", period, "add limit=, the number of requests in each period")
        self.rules = _in_order(given)
        self.by_name = {rule.name: rule for rule in self.rules}
        self.sites: WeakSet[_HasViews] = WeakSet()
        self._of_views: dict[str, Rule] = {}
        self._own: WeakSet[Rule] = WeakSet()

    def learn(self, rule: Rule, is_own: bool) -> None:
        """A view's rule. One that the app made itself must mean the same in `hit` as ever."""
        self._of_views[rule.name] = rule
        if is_own:
            self._own.add(rule)

    def owns(self, rule: Rule) -> bool:
        return self.by_name.get(rule.name) is rule or rule in self._own

    def find(self, rules: Rules, also: Iterable[Rule] = ()) -> tuple[Rule, ...]:
        """The rules that app code means: ours (and `also`) by name, and any Rule that has one."""
        known = self.by_name | {rule.name: rule for rule in also} if also else self.by_name
        found = dict.fromkeys(self.find_one(rule, known) for rule in several(rules))
        if not found:
            raise bad_option("rule", rules, "name at least one rule")
        return _in_order(found)

    def pair_with_keys(self, rules: Rules, key: Asked) -> list[KeyedRule]:
        """What a call charges, in order: its own key stands wherever a rule brings none.

        Each is a copy, which the caller may change.
        """
        if isinstance(rules, (str, Rule)):
            return [KeyedRule(self.find_one(rules), key)]
        plain, keyed = set(), []
        for each in several(rules):
            rule = self.find_one(each)
            if isinstance(each, KeyedRule):
                keyed.append(KeyedRule(rule, each.key, each.cost, each.anchor))
            else:
                plain.add(rule)
        calls = [KeyedRule(rule, key) for rule in plain] + keyed
        if not calls:
            raise bad_option("rule", calls, "name at least one rule")
        order = _in_order({call.rule for call in calls})
        return sorted(calls, key=lambda call: order.index(call.rule))

    def find_one(self, rule: object, known: Mapping[str, Rule] | None = None) -> Rule:
        if isinstance(rule, str):
            known, name = known or self.by_name, rule.strip()
            if name not in known:
                for site in self.sites:
                    site.routes()
                known = {**self._of_views, **known}
            if name not in known:
                fix = suggest(rule, known) if known else "pass the Rule itself"
                raise ConfigError(f"there is no rule named {brief(rule)}; {fix}")
            return known[name]
        if isinstance(rule, KeyedRule):
            rule = rule.rule
        if not isinstance(rule, Rule):
            raise bad_option("rule", rule, "use a rule's name, a named Rule, or a list of them")
        if not rule.parsed.named and not self.owns(rule):
            raise bad_option("rule", rule, "give it a name=, which is what names its counter")
        return rule


def namesakes_error(name: str) -> ConfigError:
    return ConfigError(
        f"two rules are named {name!r} and would share a counter: give each its own name=, or join "
        'their rates in one rule, like "5/minute; 20/hour"'
    )


def _in_order(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    """By name, so the order given never matters; the default last, as others may replace it."""
    ordered = sorted(rules, key=lambda rule: (rule.name == DEFAULT, rule.name))
    for rule, following in pairwise(ordered):
        if rule.name == following.name:
            raise namesakes_error(rule.name)
    return tuple(ordered)
