"""The life of one request: its checks, its wait, its headers, and the release of its slots."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from .._base.errors import ConfigError
from .._base.lines import Waiter
from .._checking.decision import Decision
from .._checking.engine import find_joinable
from .._checking.ledger import answer, apply_count_if, join_late
from .._checking.plan import Plan, is_covered
from .._checking.planner import PerView
from .._checking.queueing import wait_for_slots
from .._counting.advance import Outcome
from .._http.request import DECISION_KEY, Request, detach
from .._http.response import NO_STORE, PROBLEMS, HeaderPairs
from .._rules.rule import KeyedRule, Rule, takes_method
from .._rules.rule_set import Asked, Rules
from .._stores.protocol import Step, Steps, arun, run
from ..serving._keeper import Keeper
from ._body import HeldBody
from ._inbox import Inbox
from ._limit import PlacedLimit, find_replacing_rules
from ._route import Route
from ._site import Site

_SITES_KEY = "throttle.sites"
"""In the environ or scope: the sites that its request has passed."""
_WAITERS_PER_SLOT = 10

_Call = tuple[Plan, Request | None, Sequence[KeyedRule]]


class Visit:
    """One request to a site. An adapter subclasses it, and makes one for each request.

    It calls `enter` before the app, `finish` for the headers, and `release` at the very end. A
    framework package also calls `check` where a limit stands, and `leave` if the response `is_due`.
    A check returns a decision, and the caller sends or raises it if that is a refusal.

    Attributes:
        site: The site that the request came to.
        loop: Under ASGI, the asyncio loop, which then renews the request's slots.
        threads: Under WSGI, the `threading` module, whose timers then do.
        has_entered: Whether the site's own check is done. A package sets this at once if the site
            has none: see `Site.checks_every_request`.
        is_repeat: Whether an outer layer has charged all that `enter` would. An adapter can then
            leave the rest of the request to that layer.
        refusal: A package sets this when the response is a refusal's, whoever renders it.
        per_view_due: The `per_view` rules, while a view's own limit may yet replace them.
        holds_a_thread: Whether a request that waits keeps one of the server's threads from other
            requests. Then only one may wait for each slot, and otherwise ten.
        watches_client: Whether a wait ends when the client hangs up. `watch` sets this.
        hang_up: What is raised then.
    """

    has_entered = is_repeat = watches_client = _has_hung_up = False
    holds_a_thread = True
    refusal: Decision | None = None
    per_view_due: Sequence[Rule] = ()
    hang_up: type[Exception] = ConnectionAbortedError

    _decision: Decision | None = None
    _site_refusal: Decision | None = None
    _keeper: Keeper | None = None
    _inbox: Inbox | None = None
    _may_replace_per_view: Sequence[Rule] = ()
    _met: frozenset[PlacedLimit] = frozenset()
    _to_await: Sequence[Coroutine[Any, Any, Any]] = ()

    def __init__(self, site: Site, loop: Any = None, threads: Any = None) -> None:
        """Start a visit. Give `loop` or `threads` only if it is sure to reach `release`."""
        self.site, self.loop, self.threads = site, loop, threads
        self._engine = site.limiter.engine

    def sleep(self, seconds: float) -> None:
        """Wait, for a request that a `max_delay` has queued. A subclass provides this."""
        raise NotImplementedError(f"{type(self).__name__} makes sync calls, so it needs sleep()")

    async def asleep(self, seconds: float) -> None:
        """The async version of `sleep`."""
        raise NotImplementedError(f"{type(self).__name__} makes async calls, so it needs asleep()")

    def sleep_in_line(self, waiter: Waiter, seconds: float) -> None:
        """Wait for a slot until a release wakes the waiter. With no `threads` it has to poll."""
        if self.threads is None:
            self.sleep(min(seconds, waiter.POLL))
        else:
            waiter.sleep(seconds, self.threads.Event())

    async def asleep_in_line(self, waiter: Waiter, seconds: float) -> None:
        """The async version of `sleep_in_line`, which has to poll if there is no `loop`."""
        if self.loop is None:
            await self.asleep(min(seconds, waiter.POLL))
        else:
            await waiter.asleep(seconds, self.loop)

    def watch(
        self, scope: Mapping[str, Any], receive: Callable[[], Awaitable[Any]]
    ) -> Callable[[], Awaitable[Any]]:
        """Under ASGI, notice a client that hangs up while queued. Give the app the result."""
        self._inbox, self.watches_client = Inbox(scope, receive), True
        return self._inbox.receive

    @property
    def is_decided(self) -> bool:
        """Whether the request has a `decision` yet."""
        return self._decision is not None

    @property
    def holds_slots(self) -> bool:
        """Whether the request holds a slot of a concurrency limit."""
        decision = self._decision
        return decision is not None and decision._has_follow_up and decision.lease is not None

    @property
    def decision(self) -> Decision:
        """The site's own decision, which the view's limits have joined.

        Raises:
            ConfigError: The request has not been checked yet.
        """
        if self._decision is None:
            raise ConfigError("this request has not been checked yet: ask from inside the view")
        return self._decision

    @property
    def unworded_refusal(self) -> Decision | None:
        """A refusal by `enter` or `leave` that nobody has rendered, to replace the response."""
        return self._site_refusal if self.refusal is None else None

    def get_decision(self, request: Request) -> Decision:
        """Return `decision`, also where `enter` was skipped because the site has no check."""
        if self._decision is None and not self.site.checks_every_request():
            self._decide(self._plan_lists_only(request), request, is_for_site=True)
        return self.decision

    def enter(self, request: Request, route: Route | None = None) -> Decision:
        """Just before the view, check the site's rules, `per_view` and the route's group limits."""
        decision = self._decide(self._plan_entry(request, route), request, is_for_site=True)
        if route is not None and route.group_limits and decision._allowed:
            decision = self.check(request, route.group_limits)
        return decision if decision._allowed else self._note_refusal(decision)

    async def aenter(self, request: Request, route: Route | None = None) -> Decision:
        """The async version of `enter`."""
        decision = await self._adecide(self._plan_entry(request, route), request, is_for_site=True)
        if route is not None and route.group_limits and decision._allowed:
            decision = await self.acheck(request, route.group_limits)
        return decision if decision._allowed else self._note_refusal(decision)

    def check(self, request: Request, limits: Sequence[PlacedLimit]) -> Decision:
        """Charge a view's adjacent limits, all or none, as part of this request."""
        if self.site.twins:
            return run(self._check_with_repeats(request, limits))
        return self._join(self._plan_check(request, limits), request, limits)

    async def acheck(self, request: Request, limits: Sequence[PlacedLimit]) -> Decision:
        """The async version of `check`."""
        if self.site.twins:
            return await arun(self._check_with_repeats(request, limits))
        return await self._ajoin(self._plan_check(request, limits), request, limits)

    def charge(self, request: Request, rule: Rules, key: Asked, cost: int | None) -> Decision:
        """Do what `Limiter.hit` does, as part of this request."""
        return self._join(self._engine.planner.for_call(rule, key, cost, request), request, ())

    async def acharge(
        self, request: Request, rule: Rules, key: Asked, cost: int | None
    ) -> Decision:
        """The async version of `charge`."""
        return await self._ajoin(
            self._engine.planner.for_call(rule, key, cost, request), request, ()
        )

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
        decision = self._decide(self._plan_leaving(request, route), request, is_for_site=True)
        return decision if decision._allowed else self._note_refusal(decision)

    async def aleave(self, request: Request, route: Route | None) -> Decision:
        """The async version of `leave`."""
        decision = await self._adecide(
            self._plan_leaving(request, route), request, is_for_site=True
        )
        return decision if decision._allowed else self._note_refusal(decision)

    @staticmethod
    def select_kept_headers(headers: Iterable[tuple[str, str]]) -> HeaderPairs:
        """Of a response that a refusal replaces, the headers that go on to the refusal.

        Those are the CORS headers, without which a script could not read the 429.
        """
        return [pair for pair in headers if pair[0].lower().startswith("access-control-")]

    def finish(self, status: int) -> HeaderPairs:
        """Apply each `count_if`, and return the headers to add where the response lacks them.

        Call it when the response starts, or with 500 if the app raises.
        """
        # A `count_if` must not take a refusal rendered as a redirect for the view's own.
        status = status if self.refusal is None else PROBLEMS[self.refusal.reason][0].value
        if self._decision is not None and self._decision._has_follow_up:
            run(apply_count_if(self._decision, status, round(self.site.limiter.clock() * 1000)))
        return self._answer(status)

    async def afinish(self, status: int) -> HeaderPairs:
        """The async version of `finish`."""
        status = status if self.refusal is None else PROBLEMS[self.refusal.reason][0].value
        if self._decision is not None and self._decision._has_follow_up:
            await arun(
                apply_count_if(self._decision, status, round(self.site.limiter.clock() * 1000))
            )
        return self._answer(status)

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

    def renew_with(self, threads: Any) -> None:
        """Set `threads` for a visit that may hold slots already."""
        self.threads = threads
        self._watch_for_slots()

    def pause(self) -> None:
        """Note that the WSGI server has the response, which it may never close. See `Keeper`."""
        if self._keeper is not None:
            self._keeper.pause()

    def hold(self, body: Iterable[bytes], length: int | None = None) -> Iterable[bytes]:
        """Return a WSGI body that keeps the request's slots while it is sent, and then releases.

        Args:
            body: The app's body.
            length: If given, the chunk that completes this many bytes is the end.
        """
        self.pause()
        return HeldBody(body, self, length)

    def release(self) -> None:
        """End the visit, once the response has been sent or the request has failed.

        This releases the request's slots, and lets go of the framework's request.
        """
        keeper, decision = self._end()
        if keeper is not None:
            keeper.stop()
        if decision is not None and decision._has_follow_up:
            self.site.limiter.release(decision)

    async def arelease(self, after: Callable[[], Awaitable[object]] | None = None) -> None:
        """The async version of `release`. `after` is as in `Keeper.release`."""
        if self._decision is not None and (after or self._decision._has_follow_up):
            self._keep()
        if (keeper := self._end()[0]) is not None:
            await keeper.release(after)

    # Each step chooses a plan.

    def _plan_entry(self, request: Request, route: Route | None) -> _Call:
        self.has_entered, per_view = True, None
        if route is not None and self.site.per_view is not None:
            rules = tuple(self.site.per_view_rules(route))
            self._may_replace_per_view = [
                rule for rule in route.replacing_rules if takes_method(rule, request.method)
            ]
            # Only where the view's own limit stands can it tell whether it covers the request.
            self.per_view_due = rules if self._may_replace_per_view else ()
            per_view = None if self.per_view_due else PerView(rules)
        is_exempt = route is not None and route.exempt
        return self._engine.planner.for_request(request, not is_exempt, (), per_view), request, ()

    def _plan_check(self, request: Request, limits: Sequence[PlacedLimit]) -> _Call:
        rules: tuple[Rule, ...] = ()
        for placed in limits:
            rules += self.site.learn(placed)
        per_view = None
        if self.per_view_due and not self._find_unreached(limits):
            per_view = PerView(tuple(self.per_view_due), find_replacing_rules(limits))
        return self._engine.planner.for_request(request, False, rules, per_view), request, ()

    def _plan_leaving(self, request: Request, route: Route | None) -> _Call:
        of_group, _ = self._split_off_repeats(
            route.group_limits if route and not self.has_entered else ()
        )
        plan = self._engine.planner.for_request(
            request,
            with_site_rules=not (self.has_entered or (route and route.exempt)),
            view_rules=tuple(rule for placed in of_group for rule in placed.rules),
            per_view=PerView(
                tuple(self.site.per_view_rules(route)), find_replacing_rules(of_group)
            ),
        )
        self.has_entered, self.per_view_due = True, ()
        return replace(plan, on_failure=self._warn_of_early_answer), request, ()

    def _plan_lists_only(self, request: Request) -> _Call:
        return self._engine.planner.for_request(request, with_site_rules=False), request, ()

    def _peek(self, request: Request, rule: Rules, key: Asked, cost: int | None) -> Steps[Decision]:
        now = round(self.site.limiter.clock() * 1000)
        return self._engine.peek(*self._engine.planner.for_call(rule, key, cost, request), now)

    def _check_with_repeats(
        self, request: Request, limits: Sequence[PlacedLimit]
    ) -> Steps[Decision]:
        def check(limits: Sequence[PlacedLimit], skips_charged: bool) -> Step:
            call = self._plan_check(request, limits)
            return Step(self._join, self._ajoin, (call, request, limits, skips_charged))

        limits, repeats = self._split_off_repeats(limits)
        decision: Decision = yield check(limits, skips_charged=False)
        for each in repeats:
            if decision and not (again := (yield check(each, skips_charged=True))):
                decision = again
        return decision

    def _split_off_repeats(
        self, limits: Sequence[PlacedLimit]
    ) -> tuple[Sequence[PlacedLimit], Sequence[Sequence[PlacedLimit]]]:
        """A named limit that is on both a view and its blueprint or class is charged once.

        The second mention is still checked, since its key or conditions may differ. It gets a call
        of its own, which leaves out the counters that the request has been charged.
        """
        first, repeats = [], []
        for placed in limits:
            if placed in self._met or self._met.isdisjoint(self.site.twins.get(placed, ())):
                first.append(placed)
            else:
                repeats.append([placed])
            if placed in self.site.twins:
                self._met |= {placed}
        return first, repeats

    def _find_unreached(self, limits: Sequence[PlacedLimit]) -> list[Rule]:
        """The rules after these limits that may still replace `per_view`."""
        reached = [rule for placed in limits for rule in placed.rules]
        return [rule for rule in self._may_replace_per_view if rule not in reached]

    def _update_per_view(self, decision: Decision, limits: Sequence[PlacedLimit]) -> None:
        is_replaced = limits and is_covered(decision._parts, self._may_replace_per_view)
        self._may_replace_per_view = self._find_unreached(limits)
        if is_replaced or not self._may_replace_per_view:
            self.per_view_due = ()

    def _warn_of_early_answer(self, error: Exception) -> None:
        self.site.warn(
            f"A callback raised {type(error).__name__} for a request that was answered before "
            "its view. Such requests are counted by address, and only under the rules that "
            "have no callback."
        )

    # The first call is the site's decision, and each later one joins it.

    def _join(
        self,
        call: _Call,
        request: Request,
        limits: Sequence[PlacedLimit],
        skips_charged: bool = False,
    ) -> Decision:
        if self._decision is None and (first := self._plan_first(request)):
            self._decide(first, request, is_for_site=True)
        if not (decision := self.decision)._allowed:
            return decision
        decision = self._decide(call, request, False, skips_charged)
        if self.per_view_due:
            self._update_per_view(decision, limits)
        return decision

    async def _ajoin(
        self,
        call: _Call,
        request: Request,
        limits: Sequence[PlacedLimit],
        skips_charged: bool = False,
    ) -> Decision:
        if self._decision is None and (first := self._plan_first(request)):
            await self._adecide(first, request, is_for_site=True)
        if not (decision := self.decision)._allowed:
            return decision
        decision = await self._adecide(call, request, False, skips_charged)
        if self.per_view_due:
            self._update_per_view(decision, limits)
        return decision

    def _plan_first(self, request: Request) -> _Call | None:
        """For a view's check that has no decision to join. None if an empty one will do."""
        if not self.has_entered or (isinstance(request.raw, dict) and DECISION_KEY in request.raw):
            # Only the lists: the site's rules still wait for all of the app's middleware to run.
            return self._plan_lists_only(request)
        now = round(self.site.limiter.clock() * 1000)
        empty = self._engine.start_empty(request, now)
        empty._visit_id = id(self)
        self._begin(empty, request, None)
        return None

    def _decide(
        self, call: _Call, request: Request, is_for_site: bool, skips_charged: bool = False
    ) -> Decision:
        (plan, charged, asked), is_first = call, self._decision is None
        within = self._find_outer(request) if is_for_site else self._decision
        now = round(self.site.limiter.clock() * 1000)
        skips_charged |= is_for_site
        decision = self._engine.decide(
            plan, charged, asked, now, within, skips_charged, False, self._queue
        )
        if charged is request and decision is not within:
            decision._visit_id = id(self)
        if is_first:
            self._begin(decision, request, within)
        if decision._failures:
            decision._raise_error()
        if decision._needs_follow_up and decision is not within and decision.delay:
            self.sleep(decision.delay)
        return decision

    async def _adecide(
        self, call: _Call, request: Request, is_for_site: bool, skips_charged: bool = False
    ) -> Decision:
        (plan, charged, asked), is_first = call, self._decision is None
        within = self._find_outer(request) if is_for_site else self._decision
        now = round(self.site.limiter.clock() * 1000)
        skips_charged |= is_for_site
        decision = await self._engine.adecide(
            plan, charged, asked, now, within, skips_charged, False, self._aqueue
        )
        if charged is request and decision is not within:
            decision._visit_id = id(self)
        if is_first:
            self._begin(decision, request, within)
        if decision._failures:
            decision._raise_error()
        if decision._needs_follow_up and decision is not within:
            if decision.delay:
                await self._sleep_watching(self.asleep(decision.delay))
            if self._has_hung_up and self.watches_client:
                raise self.hang_up
        return decision

    def _queue(self, decision: Decision, loop: Any = None) -> Steps[Outcome | None]:
        def asleep(waiter: Waiter, seconds: float) -> Awaitable[bool]:
            return self._sleep_watching(self.asleep_in_line(waiter, seconds))

        most = 1 if self.holds_a_thread else _WAITERS_PER_SLOT
        sleeps, clock = (self.sleep_in_line, asleep), self.site.limiter.clock
        return wait_for_slots(self._engine, decision, Waiter(0, loop), most, clock, sleeps)

    def _aqueue(self, decision: Decision) -> Steps[Outcome | None]:
        return self._queue(decision, self.loop)

    async def _sleep_watching(self, sleep: Coroutine[Any, Any, None]) -> bool:
        """Returns whether the client has hung up, which cuts the sleep short."""
        if self._inbox is None or not self.watches_client:
            await sleep
            return False
        self._has_hung_up = not await self._inbox.wait(sleep, self.loop)
        return self._has_hung_up

    def _find_outer(self, request: Any) -> Decision | None:
        """What the site's check joins: this visit's decision, or an outer layer's."""
        if self._decision is not None:
            return find_joinable(self._decision)
        if not isinstance(raw := request.raw, dict) or DECISION_KEY not in raw:
            return None
        if self.site in raw.get(_SITES_KEY, ()):
            return None  # The environ is being used again, or was copied for a sub-request.
        return find_joinable(raw[DECISION_KEY])

    def _begin(self, decision: Decision, request: Any, outer: Decision | None) -> None:
        if self._decision is not None:
            # A callback or another thread has begun the request meanwhile, as a lazy user does
            # that signs in. This call must still be part of it, or its slots would never be freed.
            if outer is not decision and outer is not self._decision:
                join_late(decision, self._decision)
            return
        self._decision, self.is_repeat = decision, decision is outer
        if isinstance(raw := request.raw, dict):
            # In place: a layer further in joins the decision, and one further out may read it.
            passed = () if outer is None else raw.get(_SITES_KEY, ())
            raw[DECISION_KEY], raw[_SITES_KEY] = decision, (*passed, self.site)
        self._watch_for_slots()

    def _watch_for_slots(self) -> None:
        """Most requests take no slot, so a keeper is made only when one does."""
        decision = self._decision
        if decision is not None and decision._on_lease is None and (self.loop or self.threads):
            decision._on_lease = self._keep
            if decision._has_follow_up and decision.lease:
                self._keep()

    def _keep(self) -> None:
        if self._keeper is None:
            self._keeper = Keeper(self.site.limiter, self.decision, self.loop, self.threads)

    def _note_refusal(self, decision: Decision) -> Decision:
        self._site_refusal, self.per_view_due = decision, ()
        return decision

    def _answer(self, status: int) -> HeaderPairs:
        decision, self.watches_client = self._decision, False
        headers = [] if decision is None else answer(decision, status, self._engine.styles)
        if self._to_await:
            self.check_awaited()
        return headers if self.refusal is None else [*headers, NO_STORE]

    def _end(self) -> tuple[Keeper | None, Decision | None]:
        """The request holds this visit and its decisions, so they must stop holding the request."""
        keeper, decision = self._keeper, self._decision
        # With no loop and no threads, nothing renews for ever a slot that a stray task takes later.
        self._keeper = self.loop = self.threads = self._site_refusal = None
        if self._inbox is not None:
            self._inbox.close()
            self._inbox = None
        if decision is not None:
            decision._on_lease = decision._on_lease if keeper else None
            ours, detached = id(self), None
            for call in decision._list_calls():
                # The request of a layer further in may live on, in a streamed body.
                if call._visit_id == ours and call._request is not detached and call._request:
                    detach(detached := call._request)
        return keeper, decision


def _has_not_run(call: Coroutine[Any, Any, Any]) -> bool:
    return inspect.getcoroutinestate(call) == inspect.CORO_CREATED
