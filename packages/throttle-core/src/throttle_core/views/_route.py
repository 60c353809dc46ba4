"""One of a framework's routes."""

import inspect
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations, product

from .._config.rule import Rule
from ._marks import PlacedLimit, find_replacing_rules
from ._route_paths import PathTree, find_placeholders


@dataclass(eq=False)
class Route:
    """One route of an app, as a framework package describes it to its `Site`.

    Attributes:
        name: It names the route's `per_view` counter, so it must be the same in every process.
        paths: Its whole paths, with placeholders like {id} or <int:id>.
        methods: The methods that it takes, or none for all.
        limits: The limits that its view will check.
        group_limits: The limits that the visit must check before the view, such as a blueprint's.
        exempt: Whether it is free of the site's rules and of `per_view`.
        view: The function that is served, to tell whether a limit was added after the route.
        other_params: Arguments that the view is given besides the placeholders.
        other_limits: A description of what else limits it, that only the framework can check.
    """

    name: str
    paths: Sequence[str]
    methods: Collection[str] = ()
    limits: Sequence[PlacedLimit] = ()
    group_limits: Sequence[PlacedLimit] = ()
    exempt: bool = False
    view: object = None
    other_params: Collection[str] = ()
    other_limits: str = ""

    def rules(self) -> list[Rule]:
        """Return the rules of its group's limits and of its own."""
        return [rule for placed in (*self.group_limits, *self.limits) for rule in placed.rules]

    @cached_property
    def replacing_rules(self) -> tuple[Rule, ...]:
        """Those of its rules that replace `per_view` for a request which they charge."""
        return find_replacing_rules([*self.group_limits, *self.limits])

    @cached_property
    def may_take_places(self) -> bool:
        """Whether its own limits may take a slot. A computed limit may turn out to."""
        rates = [rule.rates for rule in self.rules()]
        return any(each is None or not all(period for _, period in each) for each in rates)

    def find_twins(self) -> Iterator[tuple[PlacedLimit, PlacedLimit]]:
        """Yield each pair of its limits that mention one named limit, which is charged once."""
        own = [placed for placed in self.limits if not self._is_on_helper(placed)]
        for one, other in permutations([*self.group_limits, *own], 2):
            if any(_charge_alike(*rules) for rules in product(one.rules, other.rules)):
                yield one, other

    def placeholders(self) -> list[str]:
        """Return the names that `param(...)` can count by on this route."""
        found = [name for path in self.paths for name in find_placeholders(path)]
        return [*found, *self.other_params]

    def is_matched_by(self, rule: Rule, method: str) -> bool:
        """Whether some request to it could meet the rule's path and methods."""
        return any(
            (target.methods is None or method in target.methods)
            and (target.path is None or PathTree(self.paths).fits(target.path))
            for target in rule.parsed.targets
        )

    def _is_on_helper(self, placed: PlacedLimit) -> bool:
        """Whether it is on another function than a plain view, such as a FastAPI dependency."""
        view, subject = self.view, placed.subject
        if hasattr(view, "view_class") or hasattr(view, "cls") or not inspect.isfunction(view):
            return False
        return inspect.isfunction(subject) and inspect.unwrap(subject) is not inspect.unwrap(view)


def _charge_alike(one: Rule, other: Rule) -> bool:
    """Whether one rule's charge to a counter can stand for the other's."""
    options = "name", "cost", "count_if", "dry_run"
    return all(getattr(one, option) == getattr(other, option) for option in options)
