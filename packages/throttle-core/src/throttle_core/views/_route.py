"""One of a framework's routes, and whether a rule's path could ever match it."""

import difflib
import inspect
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import permutations, product

from .._rules.paths import PathPattern
from .._rules.rule import Rule
from ._limit import PlacedLimit, find_replacing_rules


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
        found = ["".join(names) for path in self.paths for names in _PLACEHOLDER.findall(path)]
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


_PLACEHOLDER = re.compile(r"\{(\w+)[^}]*\}|<(?:[^<>]*:)?(\w+)>")
_SPANS_SEGMENTS = re.compile(r":path\}|<path:")


@dataclass
class _Branch:
    children: "dict[str | None, _Branch]" = field(default_factory=dict)
    """By their segment, and under None for any segment that has a placeholder."""
    ends_a_path: bool = False
    takes_any_rest: bool = False


class PathTree:
    """Routes' paths by segment, so that a rule is not compared with thousands in turn."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths, self._root = list(paths), _Branch()
        for path in self._paths:
            node = self._root
            for segment in _split(path):
                if _SPANS_SEGMENTS.search(segment):
                    node.takes_any_rest = True
                    break
                key = None if _PLACEHOLDER.search(segment) else segment
                node = node.children.setdefault(key, _Branch())
            node.ends_a_path = True

    def fits(self, pattern: PathPattern) -> bool:
        if not isinstance(pattern.given, str):
            return any(pattern.exact.fullmatch(_PLACEHOLDER.sub("1", path)) for path in self._paths)
        nodes = [self._root]
        for wanted in pattern.segments:
            if any(node.takes_any_rest for node in nodes):
                return True
            nodes = [
                node.children[key]
                for node in nodes
                for key in (node.children if wanted is None else (wanted, None))
                if key in node.children
            ]
        is_prefix = len(pattern.segments) < len(_split(pattern.text))
        return any(node.ends_a_path or (is_prefix and node.children) for node in nodes)


def find_nearest(pattern: PathPattern, paths: Sequence[str]) -> str:
    """A forgotten prefix is the commonest slip, so a path that ends in the pattern comes first."""
    for path in sorted(paths, key=len):
        segments = _split(path)
        ends = ["/".join(["", *segments[start:]]) for start in range(1, len(segments))]
        if PathTree(end for end in ends if not _PLACEHOLDER.match(end, 1)).fits(pattern):
            return path
    return difflib.get_close_matches(pattern.text[pattern.text.find("/") :], paths, 1, 0)[0]


def _split(path: str) -> list[str]:
    return [segment for segment in path.split("/")[1:] if segment]
