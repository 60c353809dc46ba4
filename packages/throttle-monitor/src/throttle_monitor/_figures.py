"""Each rule's exact totals for each minute of one hour."""

from dataclasses import dataclass, field
from operator import add

MOST_RULES = 300
REQUESTS, REFUSED, WOULD_REFUSE, DEGRADED = KINDS = range(4)
LENGTH = 60 * len(KINDS)
"""A rule has a figure of each kind for the first minute, then for the second, and so on."""


@dataclass(slots=True)
class Figures:
    """The figures of each rule. Those under None are of all rules, and "" is blocked requests."""

    rules: dict[str | None, list[int]] = field(default_factory=dict)

    def add_minute(self, minute: int, rule: str | None, figures: list[int]) -> None:
        start = minute % 60 * len(KINDS)
        self._add(rule, [0] * start + figures + [0] * (LENGTH - start - len(KINDS)))

    def merge(self, other: "Figures") -> None:
        """Add the other's figures, and then trim. The other is left as it was."""
        for rule, figures in other.rules.items():
            self._add(rule, figures)
        if len(self.rules) > MOST_RULES:
            self.trim(MOST_RULES)

    def trim(self, most: int) -> None:
        """Keep the totals of all rules, and the busiest rules."""
        names = sorted(self.rules, key=lambda name: (name is not None, -sum(self.rules[name])))
        self.rules = {name: self.rules[name] for name in names[:most]}

    def _add(self, rule: str | None, figures: list[int]) -> None:
        mine = self.rules.get(rule)
        self.rules[rule] = figures if mine is None else [*map(add, mine, figures)]
