"""A rule's rates and cost, as the changes that a store is asked to make."""

from dataclasses import dataclass
from functools import lru_cache

from .._algorithms.calendar import PeriodEnds
from .._algorithms.states import MAX_COUNT
from .._algorithms.table import ALGORITHMS
from .._config.algorithms import algorithm_option, check_rates, timezone_option
from .._config.checks import is_int, not_awaitable
from .._config.rates import Rate, parse_rates
from .._config.rule import Rule, parsed
from .._counting.batch import Change
from .._errors import ConfigError, brief
from .._http.request import Request
from .store_keys import SharedKeys


@dataclass(frozen=True, slots=True)
class CompiledRule:
    rule: Rule
    changes: tuple[Change, ...]
    around_client: tuple[tuple[str, str], ...]
    """For each change, the text of its key before and after the client."""
    replaces_default: bool
    never_fits: bool
    store_keys: SharedKeys

    def keys_for(self, identity: str) -> tuple[str, ...]:
        client = self.store_keys.client(identity)
        return tuple([f"{before}{client}{after}" for before, after in self.around_client])


class RuleCompiler:
    """Compiles a rule once, so that a request only has to fill in its client."""

    def __init__(self, keys: SharedKeys, algorithm: object, timezone: object) -> None:
        self._algorithm = algorithm_option(algorithm)
        self._timezone = timezone_option(timezone)
        self._keys = keys
        self._compiled = lru_cache(maxsize=1024)(self._compile)
        self._parse = lru_cache(maxsize=256, typed=True)(parse_rates)

    def for_request(
        self, rule: Rule, request: Request | None, cost: int | None
    ) -> CompiledRule | None:
        """None if the rule's limit skips this request."""
        rates = self._rates(rule, request)
        if rates is None:
            return None
        return self._compiled(rule, rates, _cost(rule, request) if cost is None else cost)

    def check(self, rule: Rule) -> None:
        """At set-up: that its fixed rates suit the algorithm that it will get."""
        self._compiled(rule, parsed(rule).rates or (), 0)

    def ban_alone(self, rule: Rule) -> CompiledRule:
        return self._compiled(rule, (), 0)

    def _rates(self, rule: Rule, request: Request | None) -> tuple[Rate, ...] | None:
        if not callable(rule.limit):
            return parsed(rule).rates
        limit = rule.limit(_needed(rule, "limit", request))
        if limit is None:
            return None
        not_awaitable(f"rule {rule.name!r}: limit", limit)
        parse = self._parse if isinstance(limit, str | int) else parse_rates
        try:
            return parse(limit, parsed(rule).period)
        except ConfigError as error:
            raise ConfigError(f"rule {rule.name!r} computed {error}") from None

    def _compile(self, rule: Rule, rates: tuple[Rate, ...], cost: int) -> CompiledRule:
        name, dry_run = rule.name, rule.dry_run
        algorithm_name = rule.algorithm or self._algorithm
        check_rates(name, algorithm_name, rule.burst, rates)
        algorithm = ALGORITHMS[algorithm_name]
        changes = [
            Change(
                algorithm.kind("spend"),
                name,
                rate.period,
                rate.limit,
                cost,
                dry_run=dry_run,
                burst=rule.burst or 0,
                ends=self._ends(rule, rate) if algorithm_name == "calendar" else None,
            )
            for rate in rates
        ]
        counters = [algorithm.counter_name(rate.period) for rate in rates]
        too_dear = any(cost > change.capacity for change in changes)
        if rule.ban:
            # With count_if it is the response, not the request, that starts a ban.
            length = 0 if rule.count_if or too_dear else parsed(rule).ban
            changes.insert(0, Change("ban", name, length, dry_run=dry_run))
            counters.insert(0, "ban")
        specific = bool(rule.path or rule.methods or rule.when)
        return CompiledRule(
            rule,
            tuple(changes),
            tuple(self._keys.around_client(name, counter) for counter in counters),
            replaces_default=specific and cost > 0 and not (rule.key or rule.count_if or dry_run),
            never_fits=too_dear and not dry_run,
            store_keys=self._keys,
        )

    def _ends(self, rule: Rule, rate: Rate) -> PeriodEnds:
        return PeriodEnds(rate.unit or "", rule.timezone or self._timezone)


def units(source: str, cost: object) -> int:
    """A cost that is known only now. It may be the client's word, so a huge one is no error."""
    if not is_int(cost) or cost < 0:
        not_awaitable(source, cost)
        raise ConfigError(f"{source} is {brief(cost)}: use a whole number, 0 or more")
    return min(cost, MAX_COUNT)


def _cost(rule: Rule, request: Request | None) -> int:
    cost = rule.cost(_needed(rule, "cost", request)) if callable(rule.cost) else rule.cost
    return units(f"rule {rule.name!r}: cost", cost)


def _needed(rule: Rule, option: str, request: Request | None) -> Request:
    if request is None:
        fix = "pass one in place of the key, like RequestInfo(remote_addr=..., headers=...)"
        if rule.key:
            fix += f", or use a Rule of the same name with a fixed {option}"
        raise ConfigError(f"rule {rule.name!r} computes its {option} from the request: {fix}")
    return request
