"""The limiter: the calls that apps and adapters make."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Unpack

from ._base import checks
from ._base.errors import ConfigError, bad_option
from ._base.rates import Duration, parse_duration
from ._checking.charges import check_cost
from ._checking.decision import Decision, check_decision
from ._checking.engine import Engine, find_joinable
from ._checking.leases import release, renew
from ._checking.ledger import answer, apply_count_if, settle
from ._http.proxies import Proxies
from ._http.request import Request
from ._http.response import HeaderPairs
from ._operating import Controls
from ._options import LimiterOptions, with_defaults
from ._plugins import open_monitors, open_store
from ._rules.rule import Rule
from ._rules.rule_set import Asked, Rules
from ._stores.protocol import Steps, Store, arun, do_all, run
from ._stores.swaps import SharedValue


class Limiter:
    """Rules, and a store to count in. It is safe to share between threads, tasks and apps.

    Times are in seconds. Where `now` is optional, it defaults to the time on the limiter's clock.
    Each call that may reach the store has an async version, whose name starts with `a`.

    Examples:
        >>> limiter = Limiter(limit="2/minute")
        >>> [limiter.hit("default", "198.51.100.7").allowed for _ in range(3)]
        [True, True, False]

    Attributes:
        clock: The function that gives the time. A test can set it to a `FakeClock`.
        controls: The calls that block, allow and override without a deploy.
        sources: Where each option that was given came from, such as "the environment".
    """

    def __init__(self, **options: Unpack[LimiterOptions]) -> None:
        """Check the options, which `LimiterOptions` lists. The store connects when first used.

        Raises:
            ConfigError: An option cannot be used. The message names the fix.
        """
        self._options = with_defaults(options)
        self.sources = {name: "the code" for name, value in options.items() if value is not None}
        self.clock = checks.callback("clock", self._options["clock"])
        self.engine = Engine(self._options, open_store(self._options["store"]))
        """For `throttle_core.views`. It is not public, and may change in any release."""
        self._planner = self.engine.planner
        self.controls = Controls(self.engine, self._to_milliseconds)
        name_store(self, None)
        # Last, since a monitor is given the limiter.
        self.engine.reporter.observers += open_monitors(self._options["monitor"], self)

    if not TYPE_CHECKING:  # Or a type checker would allow any attribute to be set.

        def __setattr__(self, name: str, value: object) -> None:
            is_made = "controls" in vars(self)
            if is_made and name in self._options and name not in ("enabled", "clock"):
                raise AttributeError(f"Limiter.{name} cannot change: pass {name}= when you make it")
            super().__setattr__(name, value)

    @property
    def enabled(self) -> bool:
        """Whether the limiter is on. While False, everything passes and nothing is counted."""
        return self._planner.enabled

    @enabled.setter
    def enabled(self, value: bool) -> None:
        self._planner.enabled = checks.flag("enabled", value)
        self.sources["enabled"] = "the code"

    @property
    def rules(self) -> tuple[Rule, ...]:
        """The limiter's own rules in order of name, with the default last."""
        return self._planner.rule_set.rules

    @property
    def store(self) -> Store:
        """The store that the limiter counts in."""
        return self.engine.store.unguarded

    @property
    def options(self) -> Mapping[str, Any]:
        """The options, with None where the default varies. `Limiter(**options)` makes a copy."""
        return MappingProxyType({**self._options, "enabled": self.enabled, "clock": self.clock})

    @property
    def proxies(self) -> Proxies:
        """The proxies that it trusts, their header, and the hosting platform that it recognised."""
        return self._planner.clients.proxies

    def find_algorithm(self, rule: Rule) -> str:
        """Return the name of the algorithm that this limiter counts a rule with."""
        return self._planner.charges.find_algorithm(rule)

    def decide(
        self, request_info: Request, now: float, *, within: Decision | None = None
    ) -> Decision:
        """Charge a request to every rule that it matches, or to none. An adapter calls this.

        Args:
            request_info: The request.
            now: The time, usually `limiter.clock()`.
            within: The decision of an adapter further out, if this request has passed one. No
                counter is then charged twice.

        Returns:
            The decision. If its `response` is set, send that instead of calling the app.

        Raises:
            Exception: Whatever a callback raised. The other rules have counted the request.
        """
        plan = self._planner.for_request(request_info)
        outer = None if within is None else find_joinable(within)
        decision = self.engine.decide(plan, request_info, (), round(now * 1000), outer, True)
        if decision._failures:  # The adapter gets no decision to finish.
            self.finish(decision, 500, now=now)
            decision._raise_error()
        return decision

    async def adecide(
        self, request_info: Request, now: float, *, within: Decision | None = None
    ) -> Decision:
        """The async version of `decide`."""
        plan = self._planner.for_request(request_info)
        outer = None if within is None else find_joinable(within)
        decision = await self.engine.adecide(plan, request_info, (), round(now * 1000), outer, True)
        if decision._failures:
            await self.afinish(decision, 500, now=now)
            decision._raise_error()
        return decision

    def finish(self, decision: Decision, status: int, *, now: float | None = None) -> HeaderPairs:
        """Apply each `count_if` to the response's status, and return the headers to add.

        An adapter calls this when the response starts, or with 500 if the app raises. Only the
        first call settles anything. It works on a decision from `hit` too. The headers are those
        of the tightest quota of the decision and of the calls that joined it, after any settlement.
        """
        if check_decision(decision)._has_follow_up:
            run(apply_count_if(decision, status, self._to_milliseconds(now)))
        return answer(decision, status, self.engine.styles)

    async def afinish(
        self, decision: Decision, status: int, *, now: float | None = None
    ) -> HeaderPairs:
        """The async version of `finish`."""
        if check_decision(decision)._has_follow_up:
            await arun(apply_count_if(decision, status, self._to_milliseconds(now)))
        return answer(decision, status, self.engine.styles)

    def hit(
        self,
        rule: Rules,
        key: Asked = None,
        *,
        cost: int | None = None,
        within: Decision | None = None,
        will_retry: bool = False,
        now: float | None = None,
    ) -> Decision:
        """Charge a key or a request to these rules, all or none, whatever their conditions.

        Args:
            rule: The name of one of the limiter's rules, a `Rule` that has a name,
                `rule.on(key)`, or a list of those.
            key: Whom to charge: text, an int, a UUID, a tuple of those, or a request.
            cost: The units to spend, instead of the rule's own cost.
            within: The decision that let a request in. The charge joins that request, which is
                also the default key.
            will_retry: The caller waits and tries again if it is refused. A refusal then reaches
                `on_decision`, the monitors and the log only if it is passed to `report`.
            now: The time.

        Returns:
            The decision. While the store is down, it follows `on_store_error`.

        Raises:
            ConfigError: There is no such rule, or the rule needs a request and got a bare key.
        """
        call = self._planner.for_call(
            rule, key, cost, None if within is None else _find_request(within)
        )
        return self.engine.decide(*call, self._to_milliseconds(now), within, will_retry=will_retry)

    async def ahit(
        self,
        rule: Rules,
        key: Asked = None,
        *,
        cost: int | None = None,
        within: Decision | None = None,
        will_retry: bool = False,
        now: float | None = None,
    ) -> Decision:
        """The async version of `hit`."""
        call = self._planner.for_call(
            rule, key, cost, None if within is None else _find_request(within)
        )
        return await self.engine.adecide(
            *call, self._to_milliseconds(now), within, will_retry=will_retry
        )

    def report(self, decision: Decision) -> None:
        """Give up after `hit(will_retry=True)`: tell `on_decision`, the monitors and the log."""
        self.engine.reporter.report(check_decision(decision))

    def peek(
        self,
        rule: Rules | None,
        key: Asked = None,
        *,
        cost: int | None = None,
        now: float | None = None,
    ) -> Decision:
        """Say whether the same `hit` would pass, and what remains now.

        It spends nothing and starts no ban. With `rule=None` and a request as the key, it says
        whether `decide` would pass that request.
        """
        return run(self._peek(rule, key, cost, now))

    async def apeek(
        self,
        rule: Rules | None,
        key: Asked = None,
        *,
        cost: int | None = None,
        now: float | None = None,
    ) -> Decision:
        """The async version of `peek`."""
        return await arun(self._peek(rule, key, cost, now))

    def settle(
        self, decision: Decision, cost: int, *, rule: Rules | None = None, now: float | None = None
    ) -> bool:
        """Replace a decision's charges by the true cost. It never refuses, and may overdraw.

        Args:
            decision: What `hit` or `decide` returned.
            cost: The units that the request turned out to cost.
            rule: Settle only this rule's latest open charge, which may be that of a joined call.
                Without it, only the decision's own charges are settled.
            now: The time.

        Returns:
            False if there was no charge, it is settled already, or the store was not reached.
        """
        return run(self._settle(decision, cost, rule, now))

    async def asettle(
        self, decision: Decision, cost: int, *, rule: Rules | None = None, now: float | None = None
    ) -> bool:
        """The async version of `settle`."""
        return await arun(self._settle(decision, cost, rule, now))

    def refund(
        self, decision: Decision, *, rule: Rules | None = None, now: float | None = None
    ) -> bool:
        """Give a decision's charges back. This is `settle` with a cost of 0."""
        return self.settle(decision, 0, rule=rule, now=now)

    async def arefund(
        self, decision: Decision, *, rule: Rules | None = None, now: float | None = None
    ) -> bool:
        """The async version of `refund`."""
        return await self.asettle(decision, 0, rule=rule, now=now)

    def release(self, decision: Decision, *, now: float | None = None) -> bool:
        """Release the slots of a decision, and those of the calls that joined it.

        Returns:
            False if they hold no slot, or if the store was not reached.
        """
        return run(release(check_decision(decision), self._to_milliseconds(now)))

    async def arelease(self, decision: Decision, *, now: float | None = None) -> bool:
        """The async version of `release`."""
        return await arun(release(check_decision(decision), self._to_milliseconds(now)))

    def renew(self, decision: Decision, *, now: float | None = None) -> bool:
        """Start a new lease for the slots of a decision, and of the calls that joined it.

        Returns:
            False if they hold no slot, one has expired, or the store was not reached.
        """
        return run(renew(check_decision(decision), self._to_milliseconds(now)))

    async def arenew(self, decision: Decision, *, now: float | None = None) -> bool:
        """The async version of `renew`."""
        return await arun(renew(check_decision(decision), self._to_milliseconds(now)))

    def reset(self, rule: Rules, key: Asked = None, *, now: float | None = None) -> bool:
        """Forget one client's counts and bans under these rules. The arguments are as in `hit`.

        If a function computes the rule's limit and the key is not a real request, this has to
        search the store for the client's counters. In Redis that is a `SCAN` of every key.

        Returns:
            False if the store was not reached.
        """
        return run(self._reset(rule, key, now))

    async def areset(self, rule: Rules, key: Asked = None, *, now: float | None = None) -> bool:
        """The async version of `reset`."""
        return await arun(self._reset(rule, key, now))

    def ban(self, rule: Rules, key: Asked, duration: Duration, *, now: float | None = None) -> bool:
        """Start or lengthen a client's ban. This never shortens a ban, and does not escalate.

        Args:
            rule: A rule that has `ban=`, as in `hit`.
            key: Whom to ban, as in `hit`.
            duration: For how long from now: seconds, a `timedelta`, or text like "1h".
            now: The time.

        Returns:
            False if the store was not reached. Unless `on_store_error` says otherwise, this
            process honours the ban all the same.

        Raises:
            ConfigError: The rule has no `ban=`, or the duration cannot be used.
        """
        return run(self._ban(rule, key, duration, now))

    async def aban(
        self, rule: Rules, key: Asked, duration: Duration, *, now: float | None = None
    ) -> bool:
        """The async version of `ban`."""
        return await arun(self._ban(rule, key, duration, now))

    def clear(self, *, now: float | None = None) -> bool:
        """Forget every count, ban and shared value in the limiter's namespace. Controls stay.

        Returns:
            False if the store was not reached.
        """
        return run(self.engine.store.clear(self.engine.keys.prefix, self._to_milliseconds(now)))

    async def aclear(self, *, now: float | None = None) -> bool:
        """The async version of `clear`."""
        at = self._to_milliseconds(now)
        return await arun(self.engine.store.clear(self.engine.keys.prefix, at))

    def shared(self, name: str) -> SharedValue:
        """Return a few bytes in the store that all workers can `get()` and `swap(old, new, ttl)`.

        This is for monitors and other plugins. Each name in a namespace has a value of its own.
        """
        if not isinstance(name, str) or not name:
            raise bad_option("name", name, 'use text, like "my-plugin"')
        key = self.engine.keys.build_shared_key(name)
        return SharedValue(self.engine.direct_store, key, lambda: self._to_milliseconds(None))

    def close(self) -> None:
        """Close the store's connections. The next call opens them again."""
        run(self.engine.store.close())

    async def aclose(self) -> None:
        """The async version of `close`."""
        await arun(self.engine.store.close())

    def _to_milliseconds(self, now: float | None) -> int:
        return round((self.clock() if now is None else now) * 1000)

    def _peek(
        self, rule: Rules | None, key: Asked, cost: int | None, now: float | None
    ) -> Steps[Decision]:
        return self.engine.peek(
            *self._planner.for_call(rule, key, cost), self._to_milliseconds(now)
        )

    def _settle(
        self, decision: Decision, cost: int, rule: Rules | None, now: float | None
    ) -> Steps[bool]:
        calls, cost, names = (
            check_decision(decision)._find_root()._list_calls(),
            check_cost("cost", cost),
            None,
        )
        if rule is not None:
            asked_for = [each for call in calls for each in call._rules]
            names = {each.name for each in self._planner.rule_set.find(rule, also=asked_for)}
        return settle(decision, cost, names, self._to_milliseconds(now))

    def _reset(self, rule: Rules, key: Asked, now: float | None) -> Steps[bool]:
        self.engine.warn_of_no_server("limiter.reset()", "reset")
        yield from self.engine.refresh_controls(at := self._to_milliseconds(now))
        keys, prefixes = self._planner.find_stored(rule, key)
        results = [not keys or (yield from self.engine.store.delete(keys, at))]
        for prefix in prefixes:
            results.append((yield from self.engine.store.clear(prefix, at)))
        return all(results)

    def _ban(self, rule: Rules, key: Asked, duration: Duration, now: float | None) -> Steps[bool]:
        at, length = self._to_milliseconds(now), parse_duration("duration", duration)
        self.engine.warn_of_no_server("limiter.ban()", "block")
        bans = self._planner.find_ban_keys(rule, key)
        return do_all([self.engine.ban(each, name, at + length, at) for each, name in bans])


def name_store(limiter: Limiter, app: object) -> None:
    """Tell a default store whose it is, so that two limiters in one server never share counts."""
    if (store := limiter.engine.default_store) is not None:
        store.name_after(limiter, app)


def _find_request(within: Decision) -> Request | None:
    if not check_decision(within, "within")._allowed:
        raise ConfigError("within= is a refusal: only a request that was let in can be joined")
    return within._request
