"""How a visit's checks are decided, joined into one request, and let go of at its end."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

from .._engine import find_joinable
from .._errors import ConfigError
from .._http.request import Request, RequestInfo
from .._policies.policy import ForgivingPolicy, Policy
from .._results.decision import Decision
from .._results.lazy_decision import LazyDecision, check_decision
from ..serving import Keeper
from ._site import Site

DECISION_KEY, _OWNER_KEY = "throttle.decision", "throttle.adapter"


class VisitBase(ABC):
    """The half of `Visit` that does not depend on which rules are checked."""

    has_entered = False
    refusal: Decision | None = None
    loop: Any = None
    _decision: LazyDecision | None = None
    """The site's decision, which later checks join."""
    _is_stand_in = False
    """The site had no check, so `_decision` is that of the view's first check for now."""
    _site_refusal: Decision | None = None
    _keeper: Keeper | None = None
    _threads: Any = None

    def __init__(self, site: Site) -> None:
        """Start a visit. Nothing is checked yet."""
        self.site = site
        self._engine = site.limiter.engine

    @abstractmethod
    def sleep(self, seconds: float) -> None:
        """Wait, for a request that a `max_delay` has queued."""

    async def asleep(self, seconds: float) -> None:
        """The async version of `sleep`. Override it if the package makes async calls."""
        raise NotImplementedError(f"{type(self).__name__} makes async calls, so it needs asleep()")

    @property
    def is_decided(self) -> bool:
        """Whether the request has a `decision` yet."""
        return self._decision is not None

    @property
    def holds_slots(self) -> bool:
        """Whether the request holds a slot of a concurrency limit."""
        decision = self._decision
        return not (decision is None or decision.ledger is None or decision.lease is None)

    @property
    def decision(self) -> Decision:
        """The site's own decision, which the view's limits have joined.

        Raises:
            ConfigError: The request has not been checked yet.
        """
        if self._is_stand_in:
            self._ensure_site_decision()
        if self._decision is None:
            raise ConfigError("this request has not been checked yet: ask from inside the view")
        return self._decision

    def get_decision(self, request: Request) -> Decision:
        """Return `decision`, also where `enter` was skipped because the site has no check."""
        if self._decision is None and not self.site.checks_every_request():
            self._decide(self._plan_lists_only(request), request, is_for_site=True)
        return self.decision

    def renew_with(self, threads: Any) -> None:
        """Under WSGI, pass the `threading` module, whose timers then renew the request's slots.

        Do so only for a request that will reach `finish` or `release`.
        """
        self._threads = threads
        if self._decision is not None and self._keeper is None:
            self._keeper = Keeper(self.site.limiter, self._decision, self.loop, threads)

    def hold(self, body: Iterable[bytes], length: int | None = None) -> Iterable[bytes]:
        """Return a WSGI body that keeps the request's slots while it is sent. See `Keeper.hold`."""
        return body if self._keeper is None else self._keeper.hold(body, length)

    def release(self) -> None:
        """End the visit, once the response has been sent or the request has failed.

        This releases the request's slots, and lets go of the framework's request.
        """
        if self._keeper is not None:
            self._keeper.stop()
        self._keeper = self._threads = None
        if (decision := self._detach()) is not None and decision.ledger and decision.ledger.leases:
            self.site.limiter.release(decision)

    async def arelease(self, after: Callable[[], Awaitable[object]] | None = None) -> None:
        """The async version of `release`. `after` is as in `Keeper.release`."""
        decision, keeper = self._detach(), self._keeper
        self._keeper = self._threads = None
        if keeper is not None:
            await keeper.release(after)
        elif decision is not None and decision.ledger and decision.ledger.leases:
            await self.site.limiter.arelease(decision)

    def _decide(
        self,
        policy: Policy | ForgivingPolicy,
        request: RequestInfo,
        is_for_site: bool,
        is_twin: bool = False,
    ) -> LazyDecision:
        within = self._find_outer(request) if is_for_site else self._decision
        now = round(self.site.limiter.clock() * 1000)
        decision = self._engine.decide(policy, request, now, within, is_for_site or is_twin)
        if self._decision is None:
            self._begin(decision, within, is_for_site)
        if decision.call.failures:
            decision.call.raise_error()
        if decision.call.needs_follow_up and decision is not within and decision.delay:
            self.sleep(decision.delay)
        return decision

    async def _adecide(
        self,
        policy: Policy | ForgivingPolicy,
        request: RequestInfo,
        is_for_site: bool,
        is_twin: bool = False,
    ) -> LazyDecision:
        within = self._find_outer(request) if is_for_site else self._decision
        now = round(self.site.limiter.clock() * 1000)
        decision = await self._engine.adecide(policy, request, now, within, is_for_site or is_twin)
        if self._decision is None:
            self._begin(decision, within, is_for_site)
        if decision.call.failures:
            decision.call.raise_error()
        if decision.call.needs_follow_up and decision is not within and decision.delay:
            await self.asleep(decision.delay)
        return decision

    def _plan_lists_only(self, request: Request) -> Policy:
        return self._engine.policies.for_request(request, with_site_rules=False)

    def _find_outer(self, request: RequestInfo) -> LazyDecision | None:
        """What the site's check joins: this visit's decision, or an outer middleware's."""
        if self._decision is not None:
            return find_joinable(self._ensure_site_decision())
        if DECISION_KEY not in request.raw or request.raw.get(_OWNER_KEY) is self.site:
            return None
        return find_joinable(request.raw[DECISION_KEY])

    def _begin(self, decision: LazyDecision, outer: LazyDecision | None, is_for_site: bool) -> None:
        self._decision, self._is_stand_in = decision, not is_for_site
        if decision is not outer and decision.info and (raw := decision.info.raw) is not None:
            # A middleware further in finds the decision here, and joins it.
            raw[DECISION_KEY], raw[_OWNER_KEY] = decision, self.site
        if self._keeper is not None:  # It kept the view's decision, which has joined this one.
            self._keeper.move_to(decision)
        elif self.loop is not None or self._threads is not None:
            self._keeper = Keeper(self.site.limiter, decision, self.loop, self._threads)
        if not (is_for_site or decision.call.allowed):
            self._ensure_site_decision()  # The app may catch the refusal, and answer for itself.

    def _ensure_site_decision(self) -> LazyDecision | None:
        """A site with no check of its own gets its empty decision only if somebody needs it."""
        if self._is_stand_in and (first := self._decision) is not None:
            self._begin(first.add_empty_parent(), None, is_for_site=True)
        return self._decision

    def _detach(self) -> LazyDecision | None:
        """The request holds this visit and its decisions, so they must stop holding the request."""
        if (decision := self._decision) is None or decision.info is None:
            return decision
        self._decision, raw = decision.detach(), decision.info.raw
        if raw is not None and raw.get(_OWNER_KEY) is self.site:
            raw[DECISION_KEY] = self._decision
        if self.refusal is not None:
            self.refusal = check_decision(self.refusal).detach()
        self._site_refusal = None
        return self._decision
