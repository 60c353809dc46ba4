"""One request to a site: the site's check, then its view's, and then the headers."""

import inspect
from collections.abc import Coroutine, Sequence
from typing import Any

from .._config.rule import Rule, takes_method
from .._config.rule_set import Rules
from .._errors import ConfigError
from .._http.headers import HeaderPairs
from .._http.refusal import NO_STORE, PROBLEMS
from .._http.request import Request
from .._limiter import engine_of
from .._planning.plan import Plan
from .._planning.planner import Asked
from .._results.decision import Decision
from .._stores.steps import Steps, arun, run
from ._marks import PlacedLimit
from ._route import Route
from ._site import Site


def status_of(refusal: Decision) -> tuple[int, str]:
    """429, 403 or 503, and a sentence for the client. It calls no `response=` callback."""
    status, detail = PROBLEMS[refusal.reason]
    return int(status), detail


class Visit:
    """Its checks return a decision, and it is for the framework package to raise a refusal."""

    refusal: Decision | None = None
    """Set this when the response is a refusal's, whoever words it."""

    def __init__(self, site: Site) -> None:
        self.site = site
        self.has_entered = False
        self._engine = engine_of(site.limiter)
        self._decision: Decision | None = None
        self._unworded: Decision | None = None
        self.per_view_due: Sequence[Rule] = ()
        self._may_replace_it: list[Rule] = []
        self._to_await: list[Coroutine[Any, Any, Any]] = []

    @property
    def decision(self) -> Decision:
        """The site's own, which the view's limits have joined."""
        if self._decision is None:
            raise ConfigError("this request has not been checked yet: ask from inside the view")
        return self._decision

    @property
    def is_due(self) -> bool:
        """Whether `leave` has anything to charge."""
        return not self.has_entered or (bool(self.per_view_due) and self.refusal is None)

    @property
    def unworded_refusal(self) -> Decision | None:
        """One of the site's that is not the response yet, and has to take that response's place."""
        return self._unworded if self.refusal is None else None

    def enter(self, request: Request, route: Route | None) -> Decision:
        """Just before the view: the site's rules, `per_view`, and the route's group limits."""
        return run(self._entering(request, route))

    async def aenter(self, request: Request, route: Route | None) -> Decision:
        return await arun(self._entering(request, route))

    def check(self, request: Request, limits: Sequence[PlacedLimit]) -> Decision:
        """A view's adjacent limits, all or none."""
        return run(self._checking(request, limits))

    async def acheck(self, request: Request, limits: Sequence[PlacedLimit]) -> Decision:
        return await arun(self._checking(request, limits))

    def charge(self, request: Request, rule: Rules, key: Asked, cost: int | None) -> Decision:
        """`hit`, within this request."""
        return run(self._charging(request, rule, key, cost))

    async def acharge(
        self, request: Request, rule: Rules, key: Asked, cost: int | None
    ) -> Decision:
        return await arun(self._charging(request, rule, key, cost))

    def leave(self, request: Request, route: Route | None) -> Decision:
        """Charge what is due of a request that was answered before it reached its view."""
        return run(self._leaving(request, route))

    async def aleave(self, request: Request, route: Route | None) -> Decision:
        return await arun(self._leaving(request, route))

    def finish(self, status: int) -> HeaderPairs:
        """The headers to add, where the response lacks them."""
        if self._decision is None:
            return []
        return self._final(self.site.limiter.finish(self._decision, self._judged(status)))

    async def afinish(self, status: int) -> HeaderPairs:
        if self._decision is None:
            return []
        return self._final(await self.site.limiter.afinish(self._decision, self._judged(status)))

    def must_await(self, call: Coroutine[Any, Any, Decision]) -> Coroutine[Any, Any, Decision]:
        """A charge that nobody awaits would limit nothing, so `finish` will then raise."""
        self._to_await = [*filter(_has_not_run, self._to_await), call]
        return call

    def _entering(self, request: Request, route: Route | None) -> Steps[Decision]:
        self.has_entered = True
        self.site.routes()
        planner, is_exempt = self._engine.planner, route is not None and route.exempt
        plan = planner.for_lists(request) if is_exempt else planner.for_request(request)
        per_view = self.site.per_view_rules(route)
        if route and per_view:
            self._may_replace_it = [
                r for r in route.rules() if may_replace_per_view(r, request.method)
            ]
            if self._may_replace_it:
                # Only where the view's own limit stands can it tell whether it covers the request.
                self.per_view_due = per_view
            else:
                plan = planner.adding(plan, request, per_view)
        decision = yield from self._deciding(plan, request)
        if decision and route and route.group_limits:
            decision = yield from self._checking(request, route.group_limits)
        return self._noting(decision)

    def _checking(self, request: Request, limits: Sequence[PlacedLimit]) -> Steps[Decision]:
        if not self.decision:
            return self.decision
        for placed in limits:
            self.site.learn(placed)
        planner, rules = self._engine.planner, [rule for each in limits for rule in each.rules]
        plan = planner.adding(planner.for_lists(request), request, rules)
        if self.per_view_due:
            is_replaced = any(
                p.rule in self._may_replace_it and p.compiled.cost for p in plan.parts
            )
            self._may_replace_it = [rule for rule in self._may_replace_it if rule not in rules]
            if not is_replaced and not self._may_replace_it:
                plan = planner.adding(plan, request, self.per_view_due)
            if is_replaced or not self._may_replace_it:
                self.per_view_due = ()
        return (yield from self._engine.charging(plan, request, self._now(), self.decision))

    def _charging(
        self, request: Request, rule: Rules, key: Asked, cost: int | None
    ) -> Steps[Decision]:
        if not self.decision:
            return self.decision
        plan = self._engine.planner.for_call(rule, key, cost, request)
        return (yield from self._engine.charging(plan, request, self._now(), self.decision))

    def _leaving(self, request: Request, route: Route | None) -> Steps[Decision]:
        planner, is_exempt = self._engine.planner, route is not None and route.exempt
        was_checked, self.has_entered = self.has_entered, True
        per_view, self.per_view_due = self.per_view_due or self.site.per_view_rules(route), ()
        try:
            only_lists = is_exempt or was_checked
            plan = planner.for_lists(request) if only_lists else planner.for_request(request)
            plan = planner.adding(plan, request, per_view)
        except Exception as error:
            # A callback may need what the app never got round to, such as the user.
            self.site.warn(
                f"A callback raised {type(error).__name__} for a request that was answered before "
                "its view. Such requests are counted by address, under the rules that have none."
            )
            plan = planner.without_callbacks(request, per_view, only_these=only_lists)
        if self._decision is None:
            return self._noting((yield from self._deciding(plan, request)))
        return self._noting(
            (yield from self._engine.charging(plan, request, self._now(), self._decision))
        )

    def _noting(self, decision: Decision) -> Decision:
        if not decision:
            self._unworded, self.per_view_due = decision, ()
        return decision

    def _deciding(self, plan: Plan, request: Request) -> Steps[Decision]:
        self.site.note_server(request.raw)
        raw = request.raw
        outer = None if raw.get("throttle.adapter") is self.site else raw.get("throttle.decision")
        self._decision = yield from self._engine.entering(plan, request, self._now(), outer)
        raw["throttle.decision"], raw["throttle.adapter"] = self._decision, self.site
        return self._decision

    def _judged(self, status: int) -> int:
        """A `count_if` must not take a refusal that is worded as a redirect for the view's own."""
        return status if self.refusal is None else status_of(self.refusal)[0]

    def _final(self, headers: HeaderPairs) -> HeaderPairs:
        forgotten, self._to_await = [*filter(_has_not_run, self._to_await)], []
        for call in forgotten:
            call.close()
        if forgotten:
            raise ConfigError("a charge was never awaited, so it limited nothing: add `await`")
        return headers if self.refusal is None else [*headers, NO_STORE]

    def _now(self) -> int:
        return round(self.site.limiter.clock() * 1000)


def may_replace_per_view(rule: Rule, method: str) -> bool:
    return not (rule.key or rule.count_if or rule.dry_run) and takes_method(rule, method)


def _has_not_run(call: Coroutine[Any, Any, Any]) -> bool:
    return inspect.getcoroutinestate(call) == inspect.CORO_CREATED
