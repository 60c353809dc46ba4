"""DRF's throttle classes, counted by the limiter: atomically, and with headers."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from rest_framework import throttling
from rest_framework.settings import api_settings

from throttle_core import ConfigError, Decision, Reason, Rule

from ._refusal import raise_if_refused
from ._site import current_site
from ._visit import describe, visit_of

_Charge = tuple[Rule, str]


class _CurrentRates:
    """DRF's own classes read the setting at import, so `override_settings` passes them by."""

    def __get__(self, *_: object) -> Mapping[str, Any]:
        return api_settings.DEFAULT_THROTTLE_RATES


class SimpleRateThrottle(throttling.SimpleRateThrottle):
    """Give it a `scope` or a `rate`, and a `get_cache_key`."""

    THROTTLE_RATES = _CurrentRates()  # type: ignore[assignment]
    num_requests: int
    duration: float
    _decision: Decision | None = None

    def parse_rate(self, rate: str | None) -> tuple[Any, Any]:
        return (None, None) if rate is None else _parse(rate)

    def get_ident(self, request: Any) -> str:
        return current_site().address_of(describe(request))

    def allow_request(self, request: Any, view: Any) -> bool:
        if (own := self._charge(request, view)) is None:
            return True
        visit = visit_of(request, needs_middleware=False)
        decided: dict[_Charge, Decision] = vars(request).setdefault("_throttle_decided", {})
        if own not in decided:
            together = dict.fromkeys([own, *self._others(request, view)])
            charges = [each for each in together if each not in decided]
            keyed = [rule.on(key) for rule, key in charges]
            decision = visit.charge(describe(request), keyed, None, None)
            decided.update(dict.fromkeys(charges, decision))
        self._decision = decision = decided[own]
        if decision:
            return self.throttle_success()
        if decision.reason is not Reason.LIMITED:
            raise_if_refused(decision, request)
        visit.raised = decision
        return self.throttle_failure()

    def throttle_success(self) -> bool:
        return True

    def wait(self) -> int | None:
        return None if self._decision is None else self._decision.retry_after

    def _applies_to(self, view: Any) -> bool:
        return self.rate is not None

    def _rule(self) -> Rule:
        name, rate = self.scope or "", (self.num_requests, self.duration)
        if rate != self.parse_rate(self.THROTTLE_RATES.get(name)):
            # Classes that share a scope and differ in rate must not share a counter.
            name += f"@{self.num_requests}/{self.duration:.12g}s"
        return _rule(name, *rate)

    def _charge(self, request: Any, view: Any) -> _Charge | None:
        # The key comes first, since a subclass may choose its rate there.
        self.key = self.get_cache_key(request, view) if self._applies_to(view) else None
        return None if self.key is None or self.num_requests is None else (self._rule(), self.key)

    def _others(self, request: Any, view: Any) -> Iterable[_Charge]:
        """The view's, to charge all or none. One with its own `allow_request` may not want to."""
        throttles = view.get_throttles() if hasattr(view, "get_throttles") else []
        if any(type(each) is type(self) for each in throttles):
            for each in throttles:
                is_plain = type(each).allow_request is SimpleRateThrottle.allow_request
                if is_plain and (charge := each._charge(request, view)):
                    yield charge


class AnonRateThrottle(SimpleRateThrottle, throttling.AnonRateThrottle):
    """Anonymous callers, by address."""


class UserRateThrottle(SimpleRateThrottle, throttling.UserRateThrottle):
    """Each user, and anonymous callers by address."""


class ScopedRateThrottle(SimpleRateThrottle):
    """Each user or address, at the rate of the view's `throttle_scope`."""

    scope_attr = "throttle_scope"
    get_cache_key = throttling.ScopedRateThrottle.get_cache_key

    def __init__(self) -> None:
        """Its rate is not known until the view is."""

    def _applies_to(self, view: Any) -> bool:
        self.scope = getattr(view, self.scope_attr, None)
        self.rate = self.get_rate() if self.scope else None
        self.num_requests, self.duration = self.parse_rate(self.rate)
        return self.rate is not None


def throttles_of(view: Any) -> list[type[SimpleRateThrottle]]:
    """Ours among those of a function that `as_view` made."""
    classes = view.initkwargs.get("throttle_classes", view.cls.throttle_classes)
    listed = classes if isinstance(classes, list | tuple) else ()
    return [each for each in listed if SimpleRateThrottle in getattr(each, "__mro__", ())]


def rules_of(views: Iterable[Any]) -> list[Rule]:
    try:
        rules = [
            throttle._rule()
            for view in views
            for kind in throttles_of(view)
            if kind.allow_request is SimpleRateThrottle.allow_request
            if (throttle := kind())._applies_to(view.cls(**view.initkwargs))
        ]
    except ImproperlyConfigured as error:
        raise ConfigError(f"{error}: add it to DEFAULT_THROTTLE_RATES") from None
    return list(dict.fromkeys(rules))


@lru_cache(maxsize=256)
def _parse(rate: str) -> tuple[int, float]:
    is_zero = re.match(r"\s*0+\s*/", str(rate))  # DRF's way to refuse all.
    (limit, period), *more = Rule(f"1/{rate.partition('/')[2]}" if is_zero else rate).rates or ()
    if more:
        raise ConfigError(
            f"a DRF throttle has one rate, not {rate!r}: give each a class of its own"
        )
    if not period:
        raise ConfigError(f"a DRF throttle counts over time: for {rate!r}, put @limit on the view")
    return 0 if is_zero else limit, period


@lru_cache(maxsize=1024)
def _rule(name: str, limit: int, period: float) -> Rule:
    return Rule(limit or (lambda request: 0), period, name=name, algorithm="sliding-log")
