"""One request to a site: the site's check, then its view's, and then the headers."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from typing import Any

from .._base.errors import ConfigError
from .._checking.decision import Decision, LazyDecision, check_decision
from .._checking.engine import find_joinable
from .._checking.plan import ForgivingPolicy, Policy, is_covered
from .._checking.planner import PerView
from .._http.request import Request, RequestInfo
from .._http.response import NO_STORE, PROBLEMS, HeaderPairs
from .._rules.rule import Rule, takes_method
from .._rules.rule_set import Asked, Rules
from .._stores.protocol import Steps, arun, run
from ..serving._keeper import Keeper
from ._limit import PlacedLimit, find_replacing_rules
from ._route import Route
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


class Visit(VisitBase):
    """One request to a site. A framework package subclasses it, and makes one for each request.

    The package calls `enter` before the view, `check` where a limit stands, `leave` if the
    response `is_due`, `finish` for the headers, and `release` at the very end. A check returns a
    decision, and the package raises its framework's exception if that is a refusal.

    Attributes:
        site: The site that the request came to.
        has_entered: Whether the site's own check is done. A package sets this at once if the site
            has none: see `Site.checks_every_request`.
        per_view_due: The `per_view` rules, while a view's own limit may yet replace them.
        refusal: The package sets this when the response is a refusal's, whoever renders it.
        loop: The package sets this to the asyncio loop that serves the request. The loop then
            renews the request's slots.
    """

    per_view_due: Sequence[Rule] = ()
    _may_replace_per_view: Sequence[Rule] = ()
    _met: frozenset[PlacedLimit] = frozenset()
    _to_await: Sequence[Coroutine[Any, Any, Any]] = ()

    @property
    def unworded_refusal(self) -> Decision | None:
        """A refusal by `enter` or `leave` that nobody has rendered, to replace the response."""
        return self._site_refusal if self.refusal is None else None

    def enter(self, request: Request, route: Route | None) -> Decision:
        """Just before the view, check the site's rules, `per_view` and the route's group limits."""
        decision = self._decide(self._plan_entry(request, route), request, is_for_site=True)
        if route is not None and route.group_limits and decision.allowed:
            return self._record_refusal(self.check(request, route.group_limits))
        return self._record_refusal(decision)

    async def aenter(self, request: Request, route: Route | None) -> Decision:
        """The async version of `enter`."""
        decision = await self._adecide(self._plan_entry(request, route), request, is_for_site=True)
        if route is not None and route.group_limits and decision.allowed:
            return self._record_refusal(await self.acheck(request, route.group_limits))
        return self._record_refusal(decision)

    def check(self, request: Request, limits: Sequence[PlacedLimit]) -> Decision:
        """Charge a view's adjacent limits, all or none, as part of this request."""
        limits, twins = self._split_off_twins(limits) if self.site.twins else (limits, ())
        decision = self._join(self._plan_check(request, limits), request, limits)
        for twin in twins:
            if decision.allowed:
                again = self._join(self._plan_check(request, twin), request, twin, is_twin=True)
                decision = decision if again.allowed else again
        return decision

    async def acheck(self, request: Request, limits: Sequence[PlacedLimit]) -> Decision:
        """The async version of `check`."""
        limits, twins = self._split_off_twins(limits) if self.site.twins else (limits, ())
        decision = await self._ajoin(self._plan_check(request, limits), request, limits)
        for twin in twins:
            if decision.allowed:
                policy = self._plan_check(request, twin)
                again = await self._ajoin(policy, request, twin, is_twin=True)
                decision = decision if again.allowed else again
        return decision

    def charge(self, request: Request, rule: Rules, key: Asked, cost: int | None) -> Decision:
        """Do what `Limiter.hit` does, as part of this request."""
        return self._join(self._engine.policies.for_call(rule, key, cost, request), request, ())

    async def acharge(
        self, request: Request, rule: Rules, key: Asked, cost: int | None
    ) -> Decision:
        """The async version of `charge`."""
        policy = self._engine.policies.for_call(rule, key, cost, request)
        return await self._ajoin(policy, request, ())

    def peek(self, request: Request, rule: Rules, key: Asked, cost: int | None) -> Decision:
        """Say whether the same `charge` would pass, and what remains. It spends nothing."""
        return run(self._peek(request, rule, key, cost))

    async def apeek(self, request: Request, rule: Rules, key: Asked, cost: int | None) -> Decision:
        """The async version of `peek`."""
        return await arun(self._peek(request, rule, key, cost))

    def is_due(self, status: int) -> bool:
        """Whether `leave` has anything to charge, for a request that is answered with `status`."""
        if self.per_view_due and status >= 300 and self.refusal is None:
            return True  # Something turned it away before the limit that would replace `per_view`.
        return not self.has_entered

    def leave(self, request: Request, route: Route | None) -> Decision:
        """Charge what is due of a request that was answered before it reached its view."""
        policy = self._plan_leaving(request, route)
        return self._record_refusal(self._decide(policy, request, is_for_site=True))

    async def aleave(self, request: Request, route: Route | None) -> Decision:
        """The async version of `leave`."""
        policy = self._plan_leaving(request, route)
        return self._record_refusal(await self._adecide(policy, request, is_for_site=True))

    @staticmethod
    def select_kept_headers(headers: Iterable[tuple[str, str]]) -> HeaderPairs:
        """Of a response that a refusal replaces, the headers that go on to the refusal.

        Those are the CORS headers, without which a script could not read the 429.
        """
        return [pair for pair in headers if pair[0].lower().startswith("access-control-")]

    def finish(self, status: int) -> HeaderPairs:
        """Apply each `count_if`, and return the headers to add where the response lacks them."""
        if self.refusal is not None:
            # A `count_if` must not take a refusal rendered as a redirect for the view's own.
            status = int(PROBLEMS[self.refusal.reason][0])
        decision = self._decision
        headers = [] if decision is None else self.site.limiter.finish(decision, status)
        return self._complete(headers)

    async def afinish(self, status: int) -> HeaderPairs:
        """The async version of `finish`."""
        if self.refusal is not None:
            status = int(PROBLEMS[self.refusal.reason][0])
        decision = self._decision
        headers = [] if decision is None else await self.site.limiter.afinish(decision, status)
        return self._complete(headers)

    def must_await(self, call: Coroutine[Any, Any, Decision]) -> Coroutine[Any, Any, Decision]:
        """Return a charge's coroutine, and have `finish` raise if nobody awaits it."""
        self._to_await = [*filter(_has_not_run, self._to_await), call]
        return call

    def check_awaited(self) -> None:
        """Raise `ConfigError` if a charge that `must_await` was given has not been awaited."""
        if self._to_await:
            forgotten, self._to_await = [*filter(_has_not_run, self._to_await)], ()
            for call in forgotten:
                call.close()
            if forgotten:
                raise ConfigError("a charge was never awaited, so it limited nothing: add `await`")

    def _complete(self, headers: HeaderPairs) -> HeaderPairs:
        if self._keeper is not None:
            self._keeper.pause()
        if self._to_await:
            self.check_awaited()
        return headers if self.refusal is None else [*headers, NO_STORE]

    # Each step chooses a policy.

    def _plan_entry(self, request: Request, route: Route | None) -> Policy:
        self.has_entered = True
        self.site.routes()
        if route is None or self.site.per_view is None:
            return self._engine.policies.for_request(request, route is None or not route.exempt)
        per_view = tuple(self.site.per_view_rules(route))
        self._may_replace_per_view = [
            rule for rule in route.replacing_rules if takes_method(rule, request.method)
        ]
        if self._may_replace_per_view:
            # Only where the view's own limit stands can it tell whether it covers the request.
            self.per_view_due, per_view = per_view, ()
        return self._engine.policies.for_request(request, not route.exempt, (), PerView(per_view))

    def _plan_check(self, request: Request, limits: Sequence[PlacedLimit]) -> Policy:
        rules: tuple[Rule, ...] = ()
        for placed in limits:
            rules += self.site.learn(placed)
        per_view = None
        if self.per_view_due and not self._find_unreached(limits):
            per_view = PerView(tuple(self.per_view_due), find_replacing_rules(limits))
        return self._engine.policies.for_request(request, False, rules, per_view)

    def _split_off_twins(
        self, limits: Sequence[PlacedLimit]
    ) -> tuple[Sequence[PlacedLimit], Sequence[Sequence[PlacedLimit]]]:
        """A named limit that is on both a view and its blueprint or class is charged once.

        The second mention is still checked, since its key or conditions may differ. It gets a call
        of its own, which leaves out the counters that the request has been charged.
        """
        first, twins = [], []
        for placed in limits:
            if placed in self._met or self._met.isdisjoint(self.site.twins.get(placed, ())):
                first.append(placed)
            else:
                twins.append([placed])
            if placed in self.site.twins:
                self._met |= {placed}
        return first, twins

    def _plan_leaving(self, request: Request, route: Route | None) -> ForgivingPolicy:
        of_group, _ = self._split_off_twins(
            route.group_limits if route and not self.has_entered else ()
        )
        policy = self._engine.policies.for_request(
            request,
            with_site_rules=not (self.has_entered or (route and route.exempt)),
            view_rules=tuple(rule for placed in of_group for rule in placed.rules),
            per_view=PerView(
                tuple(self.site.per_view_rules(route)), find_replacing_rules(of_group)
            ),
        )
        self.has_entered, self.per_view_due = True, ()
        return ForgivingPolicy(policy, self._warn_of_early_answer)

    def _peek(self, request: Request, rule: Rules, key: Asked, cost: int | None) -> Steps[Decision]:
        now = round(self.site.limiter.clock() * 1000)
        return self._engine.peek(self._engine.policies.for_call(rule, key, cost, request), now)

    # A view's check or charge joins the site's decision.

    def _join(
        self, policy: Policy, request: Request, limits: Sequence[PlacedLimit], is_twin: bool = False
    ) -> Decision:
        if self._decision is None and (not self.has_entered or DECISION_KEY in request.raw):
            # Only the lists: the site's rules still wait for all of the app's middleware to run.
            self._decide(self._plan_lists_only(request), request, is_for_site=True)
        if self._decision is not None and not (own := self.decision).allowed:
            return own
        decision = self._decide(policy, policy.request or request, False, is_twin)
        if self.per_view_due:
            self._update_per_view(decision, limits)
        return decision

    async def _ajoin(
        self, policy: Policy, request: Request, limits: Sequence[PlacedLimit], is_twin: bool = False
    ) -> Decision:
        if self._decision is None and (not self.has_entered or DECISION_KEY in request.raw):
            await self._adecide(self._plan_lists_only(request), request, is_for_site=True)
        if self._decision is not None and not (own := self.decision).allowed:
            return own
        decision = await self._adecide(policy, policy.request or request, False, is_twin)
        if self.per_view_due:
            self._update_per_view(decision, limits)
        return decision

    def _find_unreached(self, limits: Sequence[PlacedLimit]) -> list[Rule]:
        """The rules after these limits that may still replace `per_view`."""
        reached = [rule for placed in limits for rule in placed.rules]
        return [rule for rule in self._may_replace_per_view if rule not in reached]

    def _update_per_view(self, decision: LazyDecision, limits: Sequence[PlacedLimit]) -> None:
        is_replaced = limits and is_covered(decision.call.parts, self._may_replace_per_view)
        self._may_replace_per_view = self._find_unreached(limits)
        if is_replaced or not self._may_replace_per_view:
            self.per_view_due = ()

    def _record_refusal(self, decision: Decision) -> Decision:
        if not decision.allowed:
            self._site_refusal, self.per_view_due = decision, ()
        return decision

    def _warn_of_early_answer(self, error: Exception) -> None:
        self.site.warn(
            f"A callback raised {type(error).__name__} for a request that was answered before "
            "its view. Such requests are counted by address, and only under the rules that "
            "have no callback."
        )


def _has_not_run(call: Coroutine[Any, Any, Any]) -> bool:
    return inspect.getcoroutinestate(call) == inspect.CORO_CREATED
