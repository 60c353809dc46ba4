"""One request to a site: the site's check, then its view's, and then the headers."""

import inspect
from collections.abc import Coroutine, Iterable, Sequence
from typing import Any

from .._config.rule import Rule, takes_method
from .._config.rule_set import Asked, Rules
from .._errors import ConfigError
from .._http.refusal import NO_STORE, PROBLEMS
from .._http.request import Request
from .._http.response import HeaderPairs
from .._policies.policies import PerView
from .._policies.policy import ForgivingPolicy, Policy, is_covered
from .._results.decision import Decision
from .._results.lazy_decision import LazyDecision
from .._stores.steps import Steps, arun, run
from ._marks import PlacedLimit, find_replacing_rules
from ._route import Route
from ._visit_base import DECISION_KEY, VisitBase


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
