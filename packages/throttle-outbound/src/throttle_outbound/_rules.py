"""What a pacer is given: durations, and the rules that one attempt charges in one store call."""

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, timedelta, tzinfo
from typing import Any, Literal, TypedDict
from uuid import UUID

from throttle_core import ConfigError, Rule

Duration = float | timedelta | str
Key = str | int | UUID | tuple[str | int | UUID, ...]

# The calendar algorithm needs its periods as words.
_UNITS = {
    60: "minute",
    3600: "hour",
    86_400: "day",
    7 * 86_400: "week",
    30 * 86_400: "month",
    365 * 86_400: "year",
}
_FOR_INCOMING_REQUESTS = {"path", "methods", "when", "key", "count_if"}


class RuleOptions(TypedDict, total=False):
    """The arguments of `Rule` that mean something for an outgoing call."""

    period: Duration
    cost: int
    algorithm: str
    burst: int
    timezone: str | tzinfo
    anchor: date
    lease: Duration
    max_delay: Duration
    dry_run: bool
    show_key: bool
    on_store_error: Literal["allow", "local", "deny"]


class PacerRules:
    """A pacer's rules, sorted by what a call spends from each.

    Attributes:
        name: The pacer's name.
        pause: A rule that costs nothing, and whose ban is the pause. Every attempt includes it, so
            the store call that charges the rates also sees a pause.
        largest_cost: The most that one call can ever spend.
    """

    def __init__(
        self, given: Sequence[Any], name: str | None, options: RuleOptions, on_store_error: str
    ) -> None:
        if "timeout" in options:
            raise ConfigError("a Pacer has no timeout=: give it to acquire(), or to the transport")
        rules = [each for each in given if isinstance(each, Rule)]
        own_costs = [(rule, rule.cost) for rule in rules]
        if rates := [each for each in given if not isinstance(each, Rule)]:
            # The cost is set after the slots are split off, since it may exceed their number.
            own_costs.append((_build_rule(rates, name, options), options.get("cost", 1)))
        elif not rules:
            raise ConfigError('a Pacer needs rates, like Pacer("50/second", name="vendor")')
        elif options:
            raise ConfigError(f"{', '.join(options)}: give options to the Rule, not to the Pacer")

        self._rates: list[Rule] = []
        self._slots: list[Rule] = []
        for rule, cost in own_costs:
            _check(rule)
            self._split(rule.replace(on_store_error=rule.on_store_error or on_store_error), cost)
        names = [rule.name for rule, _ in own_costs]
        if len(set(names)) < len(names):
            raise ConfigError("two of a Pacer's rules have one name: give each its own name=")
        self.name = min(names) if name is None else Rule("1/second", name=name).name
        self.pause = Rule(
            10**12,
            1,
            name=f"{self.name}:pause",
            cost=0,
            ban="1s",
            algorithm="sliding-window",
            on_store_error="local",
        )
        enforced = [rule for rule in self._rates if not rule.dry_run]
        self.largest_cost = min(
            (rule.burst or units for rule in enforced for units, _ in rule.rates or ()),
            default=math.inf,
        )

    def for_call(self, key: Key, cost: int | None) -> list[Any]:
        """What to pass to `hit`. A call takes one slot, whatever it costs under the rates."""
        return [
            *(rule.on(key, cost) for rule in self._rates),
            *(rule.on(key, 1) for rule in self._slots),
            self.pause.on(key),
        ]

    def _split(self, rule: Rule, cost: object) -> None:
        """One rule has one cost, so a concurrency limit needs a rule apart from the rates."""
        rates = [_write_rate(units, period) for units, period in rule.rates or () if period]
        slots = [f"{units} at once" for units, period in rule.rates or () if not period]
        # The pacer does the waiting. A turn that the store had queued could not be paused, nor
        # given back after a timeout.
        plain = rule.replace(max_delay=None, period=None, limit=rates + slots)
        if rates:
            algorithm = rule.algorithm or "sliding-log"
            self._rates.append(
                plain.replace(limit=rates, lease=None, cost=cost, algorithm=algorithm)
            )
        if slots:
            name = f"{rule.name}:slots" if rates else rule.name
            self._slots.append(
                plain.replace(limit=slots, name=name, burst=None, anchor=None, cost=1)
            )


def _build_rule(rates: Sequence[Any], name: str | None, options: RuleOptions) -> Rule:
    if name is None:
        raise ConfigError('rates need a name=, like "vendor": it names their counter in the store')
    if unusable := sorted(_FOR_INCOMING_REQUESTS.intersection(options)):
        fix = "pass a key to acquire()" if unusable[0] == "key" else "leave it out"
        raise ConfigError(f"{unusable[0]}= is for incoming requests, and a Pacer has none: {fix}")
    arguments: dict[str, Any] = {**options, "name": name, "cost": 1}
    return Rule(rates[0] if len(rates) == 1 else rates, **arguments)


def _check(rule: Rule) -> None:
    # A rule that has no name of its own is named after its methods and path.
    if rule.replace(path="/unnamed", key=None).name != rule.name:
        raise ConfigError("give each Rule of a Pacer a name=: it names the counter in the store")
    if rule.rates is None or callable(rule.cost) or not isinstance(rule.anchor, date | None):
        raise ConfigError(
            f"rule {rule.name!r} computes a limit, cost or anchor from a request or key, and a "
            "Pacer cannot: use fixed ones, and pass the cost to acquire()"
        )
    if rule.max_delay and not any(period for _, period in rule.rates):
        raise ConfigError("a Pacer waits for a slot anyway: drop max_delay=, and pass a timeout=")
    if rule.ban:
        raise ConfigError(
            f"rule {rule.name!r} has a ban=, which every wait would start: use pause() instead"
        )


def _write_rate(units: int, period: float) -> str:
    return f"{units}/{_UNITS[int(period)]}" if period in _UNITS else f"{units}/{period:.3f}s"


def read_seconds(option: str, value: Duration) -> float:
    """Unlike a rule's duration, this one may have run out: zero and less are read as 0."""
    seconds = math.nan
    if isinstance(value, timedelta):
        seconds = value.total_seconds()
    elif not isinstance(value, bool):
        try:
            seconds = float(value)
        except (TypeError, ValueError):
            with suppress(ConfigError):
                seconds = Rule(1, period=value).period or math.nan
    if math.isnan(seconds):
        raise ConfigError(f'{option}={value!r}: use seconds, a timedelta, or text like "90s"')
    return max(seconds, 0.0)


def read_timeout(timeout: Duration | None) -> float:
    return math.inf if timeout is None else read_seconds("timeout", timeout)
