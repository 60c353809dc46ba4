"""What the Prometheus and OpenTelemetry monitors count.

There are only counters. A gauge would keep the last value of a worker that has died.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from throttle_core import Decision, Limiter, Reason, Rule
from throttle_core.serving import list_view_rules


class Metric(NamedTuple):
    name: str
    description: str
    labels: tuple[str, ...]


DECISIONS = Metric("decisions", "Rate-limit decisions", ("namespace", "rule", "reason"))
DEGRADED = Metric("degraded", "Decisions made without the store", ("namespace",))
WOULD_REFUSE = Metric("would_refuse", "Refusals that a dry run would make", ("namespace", "rule"))

OpenCounter = Callable[[Metric, tuple[str, ...]], Callable[[int], None]]
"""From a metric and the values of its labels, to the function that adds to that series."""

_REASONS_OF_A_RULE = (Reason.OK, Reason.LIMITED, Reason.BANNED)


class MetricsMonitor:
    """Counts one limiter's decisions. No label comes from a request, so the series are few.

    Each series starts at zero as soon as its rule is known, because Prometheus's `increase()` and
    `rate()` cannot see the value that a series is born with.
    """

    def __init__(self, limiter: Limiter, open_counter: OpenCounter) -> None:
        self._limiter = limiter
        self._namespace: str = limiter.options["namespace"].strip()
        self._find_counter = cache(open_counter)
        self._has_seen_request = False
        self._started: set[str] = set()
        # A script or a build may load the app before Prometheus's folder for workers exists.
        with suppress(OSError):
            self._start_series(limiter.rules)
        # The first decision starts them again: OpenTelemetry's provider may be set only later.
        self._started.clear()

    def record(self, decision: Decision) -> None:
        namespace, rule = self._namespace, decision.rule or ""
        if not self._started:
            self._start_series(self._limiter.rules)
        if rule not in self._started:  # It is a view's, or was passed to `hit`.
            self._start_rule(rule, _REASONS_OF_A_RULE)
        self._find_counter(DECISIONS, (namespace, rule, decision.reason.value))(1)
        if decision.degraded:
            self._find_counter(DEGRADED, (namespace,))(1)
        for name in decision.would_refuse:
            self._find_counter(WOULD_REFUSE, (namespace, name))(1)
        # Until a request comes the app may be incomplete, and so must not list its routes.
        if not self._has_seen_request and decision.request:
            self._has_seen_request = True
            self._start_series(list_view_rules(self._limiter))

    def _start_series(self, rules: Iterable[Rule]) -> None:
        self._find_counter(DEGRADED, (self._namespace,))(0)
        self._start_rule("", [each for each in Reason if each not in _REASONS_OF_A_RULE])
        for rule in rules:
            if rule.dry_run:
                self._find_counter(WOULD_REFUSE, (self._namespace, rule.name))(0)
            else:
                reasons = [each for each in _REASONS_OF_A_RULE if rule.ban or each != Reason.BANNED]
                self._start_rule(rule.name, reasons)

    def _start_rule(self, name: str, reasons: Iterable[Reason]) -> None:
        for reason in reasons:
            self._find_counter(DECISIONS, (self._namespace, name, reason.value))(0)
        self._started.add(name)
