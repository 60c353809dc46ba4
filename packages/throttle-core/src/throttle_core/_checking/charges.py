"""A rule's rates and cost, as the keys and changes that a store is given."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Any

from .._base.checks import is_int, not_awaitable
from .._base.errors import ConfigError, brief, make_warn_once
from .._base.rates import Rate, parse_rates
from .._counting.advance import ALGORITHMS, AT_ONCE
from .._counting.batch import Change
from .._counting.counter import MAX_COUNT
from .._counting.fixed_window import Cycle, PeriodEnds
from .._http.identity import key_in
from .._http.request import Request
from .._rules.arguments import (
    algorithm_option,
    check_anchor,
    count_overage,
    find_cycle,
    parse_overage,
    timezone_option,
)
from .._rules.keys import FromKey
from .._rules.rule import Rule, check_rates
from .key_format import SharedKeys

_MOST_CACHED = 4096
_WINDOW, _LOG = "sliding-window", "sliding-log"
_REPORTS = "-reports"
_NO_PLAN = (
    "Rule %r does not limit a client, because its from_key function returned None. If that is not "
    "meant, note that the function gets the key as text, even if key= returns a number."
)

# Stores key their caches by a change's identity, so equal changes should be one object.
_reuse_change = lru_cache(_MOST_CACHED)(Change)
_reuse_period_ends = lru_cache(_MOST_CACHED)(PeriodEnds)


@dataclass(frozen=True, slots=True)
class Charge:
    """What one rule asks of the store. It is the same for every client, except for the keys."""

    rule: Rule
    rates: tuple[Rate, ...]
    cost: int
    cycle: Cycle | None
    """Where its calendar periods start, if it has an anchor."""
    overage: int
    """The units that its one rate allows beyond the plan. The change's limit includes them."""
    changes: tuple[Change, ...]
    """The rule's ban and strikes if it has those, and then each rate's change. A read may stand
    before that: of the seed of a log, or of the thresholds that have been reported."""
    keys_for: Callable[[str], tuple[str, ...]]
    """From a client's identity to the key of each change."""
    never_fits: bool
    """The cost is more than the limit, so the request is refused whatever the counts are."""
    needs_follow_up: bool
    """It has `count_if`, a slot, a queue, a dry run, `never_fits` or `notifies`."""
    notifies: bool
    """Its last two changes read the thresholds that have been reported, and spend from the plan."""
    may_wait: bool
    """It takes slots, and its `max_delay` lets a request wait for them."""
    counts_in_outage: bool
    """It has a ban, `count_if`, slots or a calendar, so by default an outage does not lift it."""
    shows_key: bool
    """The rule has `show_key`, and the key is the one that it has declared not secret."""


class ChargeCompiler:
    """Compiles a rule once for each limit and cost, so that a request only fills in its client."""

    def __init__(
        self, keys: SharedKeys, algorithm: object, timezone: object, own: Iterable[Rule]
    ) -> None:
        self._algorithm = None if algorithm is None else algorithm_option(algorithm)
        self.site_wide = {rule.name for rule in own}
        """The names of the rules in `limit=`, `rules=` and `per_view=`."""
        self._timezone = timezone_option(timezone)
        self._keys = keys
        # By name, so that a rule which the app builds for each request replaces the one before.
        self._compiled: dict[tuple[str, tuple[Rate, ...], int, Cycle | None, int], Charge] = {}
        self._warn_once = make_warn_once()
        self._parse = lru_cache(maxsize=256, typed=True)(parse_rates)

    def find_algorithm(self, rule: Rule) -> str:
        """A site's ceiling takes the cheapest algorithm, and every other limit the exact one."""
        is_site_wide = rule.name in self.site_wide or rule.name.startswith("per_view:")
        return rule.algorithm or self._algorithm or (_WINDOW if is_site_wide else _LOG)

    def compute(
        self,
        rule: Rule,
        identity: str,
        request: Request | None,
        cost: int | None = None,
        override: tuple[Rate, ...] = (),
        anchor: date | None = None,
    ) -> Charge | None:
        """Ask the rule's callbacks for what it charges. None if its limit skips it.

        `cost`, the rates of an `override` and `anchor` are used instead of the rule's own.
        """
        cannot_ask = request is None and callable(rule.limit)
        rates = override if override and cannot_ask else self.compute_rates(rule, identity, request)
        if rates is None:
            return None
        if cost is None:
            cost = check_cost(f"rule {rule.name!r}: cost", _ask(rule, "cost", identity, request))
        cycle = None
        if anchor or rule.anchor:
            cycle = self._find_cycle(rule, anchor or _ask(rule, "anchor", identity, request))
        rates, overage = override or rates, 0
        if rule.overage is not None:
            if (allowed := rule.parsed.overage) is None:
                given = _ask(rule, "overage", identity, request)
                allowed = parse_overage(f"rule {rule.name!r}: overage", given)
            overage = count_overage(allowed, rates[0].limit)
        return self.compile(rule, rates, cost, cycle, overage)

    def compile(
        self,
        rule: Rule,
        rates: tuple[Rate, ...],
        cost: int,
        cycle: Cycle | None = None,
        overage: int = 0,
    ) -> Charge:
        charge = self._compiled.get(key := (rule.name, rates, cost, cycle, overage))
        if charge is None or charge.rule is not rule:
            if len(self._compiled) >= _MOST_CACHED:
                self._compiled = {}
            charge = self._compiled[key] = self._compile(rule, rates, cost, cycle, overage)
        return charge

    def check(self, rule: Rule, rates: tuple[Rate, ...] = ()) -> None:
        """Raise `ConfigError` unless these rates, or the rule's own, suit its algorithm."""
        check_rates(rule, self.find_algorithm(rule), rates or rule.parsed.rates or ())

    def compute_rates(
        self, rule: Rule, identity: str, request: Request | None
    ) -> tuple[Rate, ...] | None:
        if rule.parsed.rates is not None:
            return rule.parsed.rates
        limit = _ask(rule, "limit", identity, request)
        if limit is None:
            if isinstance(rule.limit, FromKey):
                self._warn_once(_NO_PLAN % rule.name)
            return None
        not_awaitable(f"rule {rule.name!r}: limit", limit)
        parse = self._parse if isinstance(limit, str | int) else parse_rates
        try:
            return parse(limit, rule.parsed.period, 0, rule.parsed.unit)
        except ConfigError as error:
            raise ConfigError(f"rule {rule.name!r} computed {error}") from None

    def _find_cycle(self, rule: Rule, given: object) -> Cycle:
        if self.find_algorithm(rule) != "calendar":
            raise ConfigError(
                f"rule {rule.name!r} does not use the calendar, so an anchor means nothing to it: "
                'give the rule algorithm="calendar"'
            )
        anchor = None if given is None else check_anchor(f"rule {rule.name!r}: anchor", given)
        return find_cycle(anchor, rule.timezone, self._timezone)

    def _compile(
        self, rule: Rule, rates: tuple[Rate, ...], cost: int, cycle: Cycle | None, overage: int
    ) -> Charge:
        allowed = tuple(Rate(rate.limit + overage, *rate[1:]) for rate in rates)
        self.check(rule, allowed)
        changes: dict[str, Change] = {}
        for rate in allowed:
            name, change = self._build_change(rule, rate, cost, cycle)
            if change.kind == "spend-log" and self._keys.outlive_a_release:
                seed = _reuse_change("read", rule.name, rate.period, dry_run=rule.dry_run)
                changes[ALGORITHMS[_WINDOW].counter_name(rate.period)] = seed
            elif rule.notify_at and change.ends and not rule.dry_run:
                changes[name + _REPORTS] = _reuse_change("read", rule.name, rate.period)
            changes[name] = change
        notifies = any(name.endswith(_REPORTS) for name in changes)
        is_too_costly = any(change.amount > change.capacity for change in changes.values())
        takes_slots = any(change.at_once for change in changes.values())
        if rule.ban:
            # With count_if it is the response, not the request, that starts a ban.
            changes = _build_bans(rule, can_start=not (rule.count_if or is_too_costly)) | changes
        return Charge(
            rule,
            rates,
            cost,
            cycle,
            overage,
            tuple(changes.values()),
            keys_for=self._keys.build_key_maker(rule.name, list(changes)),
            never_fits=is_too_costly and not rule.dry_run,
            needs_follow_up=any(
                (rule.count_if, takes_slots, rule.max_delay, rule.dry_run, is_too_costly, notifies)
            ),
            notifies=notifies,
            may_wait=bool(takes_slots and rule.max_delay and cost and not rule.dry_run),
            counts_in_outage=any(
                (rule.ban, rule.count_if, takes_slots, self.find_algorithm(rule) == "calendar")
            ),
            shows_key=rule.show_key,
        )

    def _build_change(
        self, rule: Rule, rate: Rate, cost: int, cycle: Cycle | None
    ) -> tuple[str, Change]:
        """The name of the rate's counter, and the change that spends from it."""
        if not rate.period:
            lease, kind = rule.parsed.lease, AT_ONCE.kind("spend")
            slots = _reuse_change(kind, rule.name, lease, rate.limit, cost, dry_run=rule.dry_run)
            return AT_ONCE.counter_name(lease), slots
        name = self.find_algorithm(rule)
        if not (rate.limit or (name == "calendar" and rate.unit)):
            name = _WINDOW  # A limit of 0 has no rate to refill at, and no burst gets round it.
        algorithm, cycle = ALGORITHMS[name], cycle or Cycle(rule.timezone or self._timezone)
        return algorithm.counter_name(rate.period), _reuse_change(
            algorithm.kind("spend"),
            rule.name,
            rate.period,
            rate.limit,
            cost,
            dry_run=rule.dry_run,
            burst=(rule.burst or 0) if rate.limit else 0,
            ends=_reuse_period_ends(rate.unit, cycle) if name == "calendar" and rate.unit else None,
            max_delay=rule.parsed.max_delay,
        )


def _build_bans(rule: Rule, can_start: bool) -> dict[str, Change]:
    lengths = rule.parsed.bans
    ban = _reuse_change("ban", rule.name, lengths[0] if can_start else 0, dry_run=rule.dry_run)
    if len(lengths) == 1:
        return {"ban": ban}
    strikes = _reuse_change("strikes", rule.name, 0, dry_run=rule.dry_run, ban_lengths=lengths)
    return {"ban": ban, "strikes": strikes}


def check_cost(source: str, cost: object) -> int:
    """A cost that is known only now. A client may have chosen it, so a huge one is no error."""
    if not is_int(cost) or cost < 0:
        not_awaitable(source, cost)
        raise ConfigError(f"{source} is {brief(cost)}: use a whole number, 0 or more")
    return min(cost, MAX_COUNT)


def _ask(rule: Rule, option: str, identity: str, request: Request | None) -> Any:
    """An option's value for one client: fixed, or computed from the key or from the request."""
    value = getattr(rule, option)
    if isinstance(value, FromKey):
        return value.function(key_in(identity))
    if not callable(value):
        return value
    if request is None:
        fix = "pass one in place of the key, like RequestInfo(remote_addr=..., headers=...)"
        if option == "anchor":
            fix = "give the anchor with the key, as in rule.on(key, anchor=...)"
        elif rule.key:
            fix += f", or use a Rule of the same name with a fixed {option}"
        if option != "cost":
            fix += ", or compute it with from_key()"
        raise ConfigError(f"rule {rule.name!r} computes its {option} from the request: {fix}")
    return value(request)
