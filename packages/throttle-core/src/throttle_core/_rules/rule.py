"""A rule: a limit, and the requests that it applies to."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, tzinfo
from fractions import Fraction
from typing import Any, NamedTuple, Never

from .._base import checks
from .._base.checks import StoreErrorPolicy
from .._base.errors import ConfigError, bad_option
from .._base.rates import Duration, Rate, find_unit, parse_duration
from .._http.identity import Key
from .._http.request import Request
from . import arguments
from .arguments import Anchor, Bans, Limit, Message, Overage, Path, Thresholds
from .keys import FromKey, KeyFunction, Param, everyone, is_computed, key_option
from .paths import PathPattern
from .router import Target, target

_DEFAULT_LEASE = 60_000


class ParsedRule(NamedTuple):
    """What the core needs of a rule, and users do not. Times are in milliseconds."""

    rates: tuple[Rate, ...] | None
    period: int | None
    unit: str | None
    """The unit of the calendar that `period` names, if any."""
    bans: tuple[int, ...]
    lease: int
    max_delay: int
    overage: int | Fraction | None
    """Units, or a percentage. None if a `from_key` computes it."""
    thresholds: tuple[int, ...]
    patterns: list[PathPattern]
    targets: list[Target]
    named: bool


class Rule:
    """A limit, the requests that it applies to, and whose counter they are charged to.

    A rule cannot be changed. Each argument can be read back, tidied, as an attribute: `path`,
    `methods` and `notify_at` as tuples, and durations in seconds.

    Examples:
        >>> login = Rule("5/minute; 20/hour", path="POST /login", ban="1h", name="login")
        >>> login.rates
        ((5, 60.0), (20, 3600.0))

    Attributes:
        rates: Its (units, seconds) pairs, or None if a function computes them. A concurrency limit
            has 0 seconds.
    """

    def __init__(
        self,
        limit: Limit,
        period: Duration | None = None,
        *,
        path: Path | Iterable[Path] | None = None,
        methods: str | Iterable[str] | None = None,
        when: Callable[[Request], object] | None = None,
        key: KeyFunction | None = None,
        name: str | None = None,
        cost: int | Callable[[Request], int] = 1,
        count_if: Callable[[int], object] | None = None,
        ban: Bans | None = None,
        dry_run: bool = False,
        on_store_error: StoreErrorPolicy | None = None,
        algorithm: str | None = None,
        burst: int | None = None,
        timezone: str | tzinfo | None = None,
        lease: Duration | None = None,
        max_delay: Duration | None = None,
        anchor: Anchor | None = None,
        overage: Overage | None = None,
        notify_at: Thresholds | None = None,
        message: Message | None = None,
        show_key: bool = False,
        **unknown: Never,
    ) -> None:
        """Check the arguments. A duration is seconds, a `timedelta`, or text like "15m".

        Args:
            limit: Rates like "5/minute", "10 per 15 minutes" or "2/second; 3 at once"; or an int
                that goes with `period`; or a function of the request, or a `from_key`, that returns
                either. If it returns None the rule is skipped, and 0 refuses the request.
            period: The duration that goes with an int. For the calendar it is a word, like "day",
                and with `from_key` it is "month" by default.
            path: One or several patterns, like "/items/{id}" or "POST /api/*". They share a
                counter.
            methods: One or several HTTP methods. GET covers HEAD and a WebSocket handshake.
            when: A function of the request that returns whether the rule applies to it.
            key: A function of the request that says whom to charge, such as `header("X-API-Key")`.
                If it returns None or "", the rule is skipped. The default is the limiter's key.
            name: Names the counter in the store, headers and logs, so no two rules may share one.
                The default is the methods and path, as in "POST /login", or else "all".
            cost: The units that a request spends, or a function of the request. A rule that costs 0
                shows in no header, and only its ban refuses.
            count_if: A function of the response's status. The request is charged first, so that
                parallel guesses cannot slip through, and is refunded if this returns false. An app
                that raises counts as 500.
            ban: How long to ban a client that exceeds the limit, from every request that the rule
                matches. With a list, each of a client's bans takes the next duration, and the last
                repeats. The ban starts when the rule refuses a request. With `count_if`, it starts
                with the counted response that uses up the limit, and is lifted if a request that
                was still in flight turns out not to count. Retries do not extend a ban, and a ban
                does not change the counts.
            dry_run: Count requests, but refuse nothing, show in no header and affect no other rule.
                A request that the rule would refuse logs a warning, and has the rule's name in
                `decision.would_refuse`. Only the calendar counts such a request.
            on_store_error: "allow", "deny" or "local", instead of the limiter's.
            algorithm: "sliding-window", "sliding-log", "token-bucket", "fixed-window" or
                "calendar", instead of the limiter's.
            burst: How many units may be spent at once. It implies the token bucket.
            timezone: Whose midnight ends a day, like "Europe/Paris". It implies the calendar.
            lease: How long a slot is held unless it is renewed. The default is 60 seconds.
            max_delay: How long a request may wait, for a slot and for its turn under a rate
                together, instead of being refused. For a rate it implies the token bucket.
            anchor: A date or datetime from which calendar periods start, such as the start of a
                subscription; or a function of the request, or a `from_key`, that returns one, or
                None for the plain calendar. It implies the calendar.
            overage: The units that may be used beyond the limit: an int, a percentage like "20%"
                (rounded down), or a `from_key` that returns either. It needs a calendar rule with
                one rate.
            notify_at: Shares of the limit, like ["80%", "100%"], at which the limiter's
                `on_threshold` is called. It needs a calendar rule with one rate.
            message: What a client is told when this rule refuses: text, or a function of the
                decision that returns text.
            show_key: Declares that the rule's keys are not secret, as for a user's id. Monitors and
                the refusal log then show them.
            **unknown: Any other keyword is an error, which suggests the nearest name.

        Raises:
            ConfigError: An argument cannot be used. The message names the fix.
        """
        if unknown:
            checks.no_unknown_options(unknown, _ARGUMENTS)
        self.algorithm = arguments.choose_algorithm(algorithm, burst, max_delay, timezone, anchor)
        is_a_plan = isinstance(limit, FromKey) and self.algorithm == "calendar"
        length = "month" if period is None and is_a_plan else period
        period_ms = None if length is None else parse_duration("period", length)
        unit = find_unit(length)
        rates = arguments.parse_fixed_rates(limit, period, period_ms, unit)
        bans = arguments.parse_bans(ban)
        self.limit = limit
        self.period = period_ms / 1000 if period_ms and period is not None else None
        self.rates = tuple((rate.limit, rate.period / 1000) for rate in rates or ()) or None
        seconds = tuple(length / 1000 for length in bans)
        self.ban = seconds[0] if len(bans) == 1 else seconds or None

        patterns = arguments.parse_patterns(path)
        self.path = tuple(pattern.given for pattern in patterns)
        self.methods = arguments.parse_methods(methods)
        if self.methods and patterns and all(pattern.method for pattern in patterns):
            raise bad_option("methods", methods, "leave it out: each path names its own method")
        targets = [target(self.methods, each) for each in patterns] or [target(self.methods, None)]
        self.when = checks.optional_callback("when", when, "request")
        self.key = key_option(key)
        for pattern in patterns:
            names = [placeholder.name for placeholder in pattern.placeholders]
            if isinstance(key, Param) and key.name not in names:
                raise key.missing_from(names)
        self.name = arguments.choose_name(
            name, self.methods, [pattern.text for pattern in patterns]
        )

        self.burst = arguments.check_burst(burst)
        self.timezone = None if timezone is None else arguments.timezone_option(timezone)
        self.anchor = arguments.check_anchor_option(anchor)
        self.overage = overage
        is_fixed = not isinstance(overage, FromKey)
        fixed_overage = arguments.parse_overage("overage", overage) if is_fixed else None
        thresholds = arguments.parse_thresholds(notify_at)
        self.notify_at = tuple(f"{percent}%" for percent in thresholds)
        check_rates(self, self.algorithm, rates or ())
        lease_ms = 0 if lease is None else parse_duration("lease", lease)
        delay_ms = 0 if max_delay is None else parse_duration("max_delay", max_delay)
        self.lease, self.max_delay = lease_ms / 1000 or None, delay_ms / 1000 or None
        if rates:
            arguments.check_options_fit(rates, lease, burst=burst, anchor=anchor)

        self.cost = arguments.check_cost_option(cost, rates, self.burst)
        self.count_if = checks.optional_callback("count_if", count_if, "status")
        self.dry_run = checks.flag("dry_run", dry_run)
        self.message = arguments.check_message(message)
        self.show_key = checks.flag("show_key", show_key)
        self.on_store_error = checks.check_store_error_policy(on_store_error)
        refuse_shared_ban(self, key)
        self.parsed = ParsedRule(
            rates,
            period_ms,
            unit,
            bans,
            lease_ms or _DEFAULT_LEASE,
            delay_ms,
            fixed_overage,
            thresholds,
            patterns,
            targets,
            named=name is not None,
        )
        """For the core's own modules. It is not public, and may change in any release."""

    def on(
        self, key: Key | Request, cost: int | None = None, *, anchor: date | None = None
    ) -> "KeyedRule":
        """Return this rule with a key and cost of its own, for a call that charges several keys.

        A rule that has a ban takes only one key in each call.

        Args:
            key: Whom to charge.
            cost: The units to spend, instead of the rule's own cost.
            anchor: When this key's calendar periods start, instead of the rule's own anchor. The
                rule must use the calendar already.

        Examples:
            `limiter.hit([per_user.on(user.id), per_team.on(team.id, cost=5)])`
        """
        anchor = None if anchor is None else arguments.check_anchor("anchor", anchor)
        return KeyedRule(self, key, cost, anchor)

    def replace(self, **changes: Any) -> "Rule":
        """Return a copy of the rule with these arguments changed."""
        given = {name: getattr(self, name) for name in _ARGUMENTS}
        given.update(
            period=self.period and (self.parsed.unit or self.period),
            path=self.path or None,
            methods=self.methods or None,
            name=self.name if self.parsed.named else None,
        )
        return Rule(**{**given, **changes})

    def __setattr__(self, name: str, value: object) -> None:
        # A limiter does its work on a rule at set-up, and would see only half of a later change.
        if hasattr(self, name):
            raise AttributeError(f"a Rule cannot be changed: make a new one with another {name}")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"<Rule {self.name!r}>"


@dataclass(slots=True, eq=False)
class KeyedRule:
    rule: Rule
    key: Key | Request | None = field(repr=False)
    cost: int | None = None
    anchor: date | None = None


_ARGUMENTS = list(inspect.signature(Rule).parameters)[:-1]


def takes_method(rule: Rule, method: str) -> bool:
    targets = rule.parsed.targets
    return any(each.methods is None or method.upper() in each.methods for each in targets)


def list_callbacks(rule: Rule) -> list[object]:
    """Its options that are computed for each request. With none, a plan needs only the client."""
    options = rule.when, rule.key, rule.limit, rule.cost, rule.anchor, rule.overage
    return [*filter(is_computed, options)]


def has_computed_charge(rule: Rule) -> bool:
    return any(map(is_computed, (rule.limit, rule.cost, rule.anchor, rule.overage)))


def check_rates(rule: Rule, algorithm: str | None, rates: Sequence[Rate]) -> None:
    """Raise `ConfigError` unless the rule can count these rates with this algorithm."""
    if rule.burst and len([rate for rate in rates if rate.period]) > 1:
        raise ConfigError(
            f"rule {rule.name!r}: burst= needs a single rate; give each rate a rule of its own"
        )
    if algorithm == "calendar" and any(r.period and r.limit and not r.unit for r in rates):
        raise ConfigError(
            f"rule {rule.name!r}: the calendar counts by one minute, hour, day, week, month or "
            'year, written as a word, like "1000/month" or period="month"; for other periods use '
            'algorithm="fixed-window"'
        )
    if rule.overage is not None or rule.notify_at:
        _check_billable(rule.name, algorithm, rates)


def _check_billable(rule: str, algorithm: str | None, rates: Sequence[Rate]) -> None:
    """A bill is for one plan over one period of the calendar."""
    needs = f"rule {rule!r}: overage= and notify_at= need"
    if algorithm != "calendar":
        raise ConfigError(f'{needs} a calendar rule: give it algorithm="calendar" or an anchor=')
    if len(rates) > 1 or not all(rate.unit or (rate.period and not rate.limit) for rate in rates):
        raise ConfigError(
            f'{needs} a single rate like "1000/month": put any other in a rule of its own'
        )


def refuse_shared_ban(rule: Rule, key: KeyFunction | None) -> None:
    if rule.ban and key is everyone:
        raise bad_option(
            "ban", rule.ban, "with key=everyone one client could ban them all; drop one of the two"
        )
