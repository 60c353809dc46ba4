"""Throttles for Django REST framework, to use in place of those in `rest_framework.throttling`."""

import inspect
import math
import re
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import Any, ClassVar, NamedTuple

from django.core.cache import cache, caches
from django.core.cache.backends.dummy import DummyCache
from django.core.cache.backends.locmem import LocMemCache
from django.core.exceptions import ImproperlyConfigured
from rest_framework import throttling
from rest_framework.settings import api_settings

from throttle_core import ConfigError, Decision, Reason, Rule

from ._refusal import refuse
from ._site import LimiterThrottle, get_site
from ._visit import DjangoVisit, ensure_visit

__all__ = ["AnonRateThrottle", "ScopedRateThrottle", "SimpleRateThrottle", "UserRateThrottle"]

_ANSWERS = "_throttle_answers"
# These may look up a client's plan in the cache, by something like `request.auth.key`.
_CHOOSERS = ("get_cache_key", "get_ident", "get_rate")
_NO_RATE: tuple[Any, Any] = (None, None)
_NO_LIMIT = (None, math.inf)


class _Count(NamedTuple):
    """One counter that a throttle charges."""

    name: str
    limit: int
    period: float
    key: Any


_Charge = tuple[_Count, ...]


class _CurrentRates:
    """DRF's own classes read the setting at import, so `override_settings` passes them by."""

    def __get__(self, *_: object) -> Mapping[str, Any]:
        return api_settings.DEFAULT_THROTTLE_RATES


def _find_use_of_cache(cls: type) -> str | None:
    """Return the name of a subclass's method that keeps a history in Django's cache, if any.

    A copy of DRF's `allow_request` never calls ours, so only its code can tell a system check.
    """
    own = [base for base in cls.__mro__ if base not in SimpleRateThrottle.__mro__]
    for name, method in (each for base in own for each in vars(base).items()):
        code = getattr(inspect.unwrap(method), "__code__", None) if callable(method) else None
        if code is not None and "cache" in code.co_names:
            names = {*code.co_names, *code.co_varnames}
            if "history" in names or ("key" in code.co_names and name not in _CHOOSERS):
                return name
    return None


class SimpleRateThrottle(LimiterThrottle, throttling.SimpleRateThrottle):
    """DRF's `SimpleRateThrottle`, counted atomically in the store of the THROTTLE setting.

    Give a subclass a `scope` or a `rate`, and a `get_cache_key`. After `allow_request`, the
    attributes `key`, `now`, `history`, `num_requests` and `duration` can be read as under DRF.

    A subclass that keeps a history in `cache` itself, or has its own `timer` or
    `throttle_success`, counts in Django's cache as it does under DRF. The system check
    `throttle.W004` names such classes. Every class does so if THROTTLE names no store and its
    cache is shared between hosts, which is `throttle.W002`.
    """

    THROTTLE_RATES = _CurrentRates()  # type: ignore[assignment]
    num_requests: int
    duration: float
    _decision: Decision | None = None
    _rule_name = ""
    _method_with_cache: ClassVar[str | None] = None

    def __init_subclass__(cls, **options: Any) -> None:
        """Work out once whether the subclass keeps a history in Django's cache."""
        super().__init_subclass__(**options)
        cls._method_with_cache = _find_use_of_cache(cls)

    @classmethod
    def explain_use_of_cache(cls) -> str | None:
        """Say why this class counts in Django's cache, or return None if it does not."""
        if cls.timer is not throttling.SimpleRateThrottle.timer:
            return "has its own timer"
        if cls.throttle_success is not SimpleRateThrottle.throttle_success:
            return "has its own throttle_success"
        if super().allow_request is not throttling.SimpleRateThrottle.allow_request:
            # That base comes after ours, which would never call it.
            return "inherits allow_request from a class that is still based on DRF's"
        return cls._method_with_cache and f"uses the cache in {cls._method_with_cache}"

    @classmethod
    def needs_shared_cache(cls) -> bool:
        """Whether its cache may be shared between hosts, and THROTTLE has no store to match."""
        site = get_site()
        has_store = "limiter" in site.given or site.limiter.options["store"] is not None
        if has_store or not site.limiter.enabled:
            return False
        backend = caches["default"] if cls.cache is cache else cls.cache
        return not isinstance(backend, LocMemCache | DummyCache)

    @classmethod
    def list_rules(cls, view: Any) -> list[Rule]:
        """Return the rule that this class charges for a view, if that is known beforehand."""
        if not cls._is_plain():
            return []
        try:
            throttle = cls()
            is_on = throttle._choose_rate(view.cls(**view.initkwargs))
            is_on = is_on and throttle.num_requests not in _NO_LIMIT
            return [_find_rule(each) for each in throttle._list_counts(None)] if is_on else []
        except ImproperlyConfigured as error:
            raise ConfigError(f"{error}: add it to DEFAULT_THROTTLE_RATES") from None

    @cached_property
    def history(self) -> list[float]:  # type: ignore[override]
        """One time for each request that is counted, the newest first.

        The length is exact, and the last time is right to a second. The others are spread evenly.
        """
        if self._decision is None:
            raise AttributeError("a throttle has no history until it has counted a request")
        quota = next((each for each in self._decision.quotas if each.rule == self._rule_name), None)
        if quota is None:  # The client is on the safelist, or the store is down.
            return []
        count, age = quota.limit - quota.remaining, max(self.duration - quota.reset, 0)
        return [self.now - age * (n / (count - 1) if count > 1 else 1) for n in range(count)]

    def parse_rate(self, rate: str | None) -> tuple[Any, Any]:
        """Return a rate's number of requests and its period in seconds, or two Nones for None."""
        return _NO_RATE if rate is None else _parse(rate)

    def get_ident(self, request: Any) -> str:
        """Return the client's address, by THROTTLE's `trusted_proxies` or else `NUM_PROXIES`."""
        visit = ensure_visit(request, needs_middleware=False)
        if api_settings.NUM_PROXIES is not None and "trusted_proxies" not in visit.site.given:
            return super().get_ident(request)  # The limiter could not be given that setting.
        return visit.site.address_of(visit.describe(request))

    def allow_request(self, request: Any, view: Any) -> bool:
        """Charge the request, together with the view's other throttles, and say if it may pass.

        Raises:
            Refused: The client is blocked, or the store is down and the limiter fails closed.
        """
        if not hasattr(self, "num_requests"):  # A scoped subclass has set only its scope or rate.
            self.rate = getattr(self, "rate", None) or self.get_rate()
            self.num_requests, self.duration = self.parse_rate(self.rate)
        is_plain = self._is_plain()
        if not is_plain and (self.explain_use_of_cache() or self.needs_shared_cache()):
            return super().allow_request(request, view)
        if self.rate is None or (own := self._find_charge(request, view)) is None:
            return True
        visit = ensure_visit(request, needs_middleware=False)
        if is_plain:
            decision = self._decide_together(visit, request, view, own)
        else:
            decision = _charge(visit, request, [own])
        self._decision, self._rule_name = decision, own[0].name
        self.now = visit.site.limiter.clock()
        vars(self).pop("history", None)
        if decision:
            return True
        if decision.reason is not Reason.LIMITED:
            refuse(request, decision)
        visit.raised = decision
        return self.throttle_failure()

    def throttle_success(self) -> bool:
        """Record the request in Django's cache, unless the limiter has counted it already."""
        if self._decision is not None:
            return True
        # A server runs no system checks, and they cannot see every class or every copy.
        get_site().warn(
            f"The throttle {type(self).__module__}.{type(self).__qualname__} counts in Django's "
            "cache as under DRF: not atomically, and with no headers. Run `manage.py check`."
        )
        return super().throttle_success()

    def wait(self) -> float | None:
        """Return the seconds until the refused request would pass, or None if it never will."""
        if self._decision is not None:
            return self._decision.retry_after
        return super().wait() if hasattr(self, "history") else None

    @classmethod
    def _is_plain(cls) -> bool:
        """Whether the class refuses exactly when its rate does, so that it can share a charge."""
        return (
            cls.allow_request
            in (SimpleRateThrottle.allow_request, ScopedRateThrottle.allow_request)
            and cls.throttle_failure is throttling.SimpleRateThrottle.throttle_failure
            and not (cls.explain_use_of_cache() or cls.needs_shared_cache())
        )

    def _choose_rate(self, view: Any) -> bool:
        """Set the rate for this view, and say whether there is one."""
        return self.rate is not None

    def _list_counts(self, key: object) -> _Charge:
        """DRF keeps one history for a key, so all limits of one scope and period share a counter.

        A rate that is not the scope's also has a counter of its own, as stored counts have it.
        """
        # DRF only compares the number with a length, so a subclass may compute any number.
        scope, limit, period = self.scope or "", max(math.ceil(self.num_requests), 0), self.duration
        try:
            listed = self.parse_rate(self.THROTTLE_RATES[scope])
        except Exception:  # The scope has no rate, or a subclass's parser reads only its own.
            listed = _NO_RATE
        names = [scope if period == listed[1] else f"{scope}@{period:.12g}s"]
        if (self.num_requests, period) != listed:
            names.append(f"{scope}@{limit}/{period:.12g}s")
        return tuple(_Count(name, limit, period, key) for name in names)

    def _find_charge(self, request: Any, view: Any) -> _Charge | None:
        # The key comes first, since a subclass may choose its rate there.
        self.key = self.get_cache_key(request, view)
        if self.key is None or self.num_requests in _NO_LIMIT:
            return None
        # Django's cache takes anything for a key, such as a list from a client's JSON.
        return self._list_counts(self.key if isinstance(self.key, tuple) else str(self.key))

    def _decide_together(
        self, visit: DjangoVisit, request: Any, view: Any, own: _Charge
    ) -> Decision:
        """The first of a view's plain throttles charges them all, and the others get its answer."""
        answers: dict[_Charge, Decision] | None = vars(request).get(_ANSWERS)
        if answers and own in answers:
            return answers.pop(own)
        others = self._list_other_charges(request, view, own) if answers is None else []
        decision = _charge(visit, request, [own, *others])
        if others:
            setattr(request, _ANSWERS, dict.fromkeys(others, decision))
        return decision

    def _list_other_charges(self, request: Any, view: Any, own: _Charge) -> list[_Charge]:
        throttles = view.get_throttles() if hasattr(view, "get_throttles") else []
        if len(throttles) < 2 or type(self) not in map(type, throttles):
            return []
        plain = [
            each for each in throttles if isinstance(each, SimpleRateThrottle) and each._is_plain()
        ]
        found = (each._find_charge(request, view) for each in plain if each._choose_rate(view))
        joined = [own]
        for charge in filter(None, found):
            if charge not in joined and not any(_clash(charge[0], each[0]) for each in joined):
                joined.append(charge)
        return joined[1:]


class AnonRateThrottle(SimpleRateThrottle, throttling.AnonRateThrottle):
    """Limits anonymous callers by address, at the rate of the scope "anon"."""


class UserRateThrottle(SimpleRateThrottle, throttling.UserRateThrottle):
    """Limits each user, and anonymous callers by address, at the rate of the scope "user"."""


class ScopedRateThrottle(SimpleRateThrottle):
    """Limits each user or address, at the rate of the view's `throttle_scope`."""

    scope_attr = "throttle_scope"
    get_cache_key = throttling.ScopedRateThrottle.get_cache_key

    def __init__(self) -> None:
        """Its rate is not known until the view is."""

    def allow_request(self, request: Any, view: Any) -> bool:
        """Take the view's scope and its rate, and then charge the request."""
        return not self._choose_rate(view) or super().allow_request(request, view)

    def _choose_rate(self, view: Any) -> bool:
        self.scope = getattr(view, self.scope_attr, None)
        self.rate = self.get_rate() if self.scope else None
        # With no scope, DRF does not ask a subclass's `parse_rate`, which may not expect None.
        self.num_requests, self.duration = self.parse_rate(self.rate) if self.scope else _NO_RATE
        return self.rate is not None


def _charge(visit: DjangoVisit, request: Any, charges: list[_Charge]) -> Decision:
    counts = sorted((each for charge in charges for each in charge), key=lambda each: -each.limit)
    strictest = {(each.name, each.key): each for each in counts}
    keyed = [_find_rule(each).on(each.key) for each in strictest.values()]
    return visit.charge(visit.describe(request), keyed, None, None)


def _clash(one: _Count, other: _Count) -> bool:
    """One call cannot give a rule two limits, so such throttles are charged one after the other."""
    return one.name == other.name and one.key != other.key and one.limit != other.limit


def _find_rule(count: _Count) -> Rule:
    # DRF lets nobody through while its cache is down, so by default these do not fail open.
    policy = None if get_site().given & {"on_store_error", "limiter"} else "local"
    return _build_rule(count.name, count.limit, count.period, policy)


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
    return 0 if is_zero else limit, int(period) if period == int(period) else period


@lru_cache(maxsize=1024)
def _build_rule(name: str, limit: int, period: float, policy: Any) -> Rule:
    rate = limit or (lambda request: 0)
    return Rule(rate, period, name=name, algorithm="sliding-log", on_store_error=policy)
