"""The three styles of rate-limit header, and the app's own, which it makes from quotas."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from numbers import Number
from urllib.parse import quote

from .._base.checks import callback, choice, not_awaitable, several
from .._base.errors import ConfigError, brief
from .._counting.batch import Change
from .._counting.standing import Standing, is_shown
from .response import HeaderPairs, make_header_safe

_Changes = Sequence[Change]
_Style = Callable[[Standing, _Changes, int], HeaderPairs]
"""From the rate to show, all of the request's changes, and the time."""
# What a structured-field string can hold without an escape.
_PLAIN = "".join(chr(code) for code in range(32, 127) if chr(code) not in '"\\%')


@dataclass(frozen=True)
class Quota:
    """One rate that was checked, and how much of it is left.

    Attributes:
        rule: The name of the rule that the rate belongs to.
        key: The client as it was counted: an address, or what the key gave. `repr` hides it.
        limit: The most units that may be in use: `included`, and any overage that is allowed.
        period: The rate's period in seconds, or 0 for a concurrency limit.
        remaining: How many more units would pass now.
        reset: The seconds until the window ends, or until a unit is free if none remains.
        used: The units in use. This exceeds `limit` after a settlement that overdrew.
        client: The client in a form that is safe to show: its address; its key, if the rule has
            `show_key=True`; or else "#" and a short digest of its key.
        refused: Whether this rate, or its rule's ban, refused the call. For a dry run, whether it
            would have.
        dry_run: Whether the rule is a dry run.
        banned_until: When the client's ban under this rule ends, in seconds on the limiter's
            clock. None if there is no ban.
        included: The limit without the rule's `overage`, which is what a plan includes.
        overage: The units that are in use beyond `included`.
        period_start: For the calendar, an aware datetime at which the period began. Otherwise None.
        period_end: The same for the period's end.
    """

    rule: str
    key: str | tuple[str, ...] = field(repr=False)
    limit: int
    period: float
    remaining: int
    reset: int
    used: int = 0
    client: str = ""
    refused: bool = False
    dry_run: bool = False
    banned_until: float | None = None
    included: int = 0
    overage: int = 0
    period_start: datetime | None = None
    period_end: datetime | None = None


HeaderFunction = Callable[[tuple[Quota, ...]], Mapping[str, str | float]]


class HeaderStyles:
    """The limiter's `headers=` option."""

    def __init__(self, option: object) -> None:
        given = option.split(",") if isinstance(option, str) else several(option)
        self.functions = [callback("headers", each, "quotas") for each in given if callable(each)]
        names = dict.fromkeys(
            choice("headers", each, _STYLES) for each in given if not callable(each)
        )
        styles = [_STYLES[name] for name in names]
        self._style = styles[0] if len(styles) == 1 else _all_of(styles)
        self.name_policies = "draft-10" in names

    def add_custom(self, headers: HeaderPairs, all_quotas: Sequence[Quota]) -> HeaderPairs:
        """Add what the app's functions return. Of two headers with one name, the later stays."""
        if not (quotas := tuple(each for each in all_quotas if each.period and not each.dry_run)):
            return headers
        for function in self.functions:
            headers = [*headers, *_check_custom(function(quotas))]
        return [*{pair[0].lower(): pair for pair in headers}.values()]

    def render(self, shown: Standing, changes: _Changes, now: int) -> HeaderPairs:
        headers = self._style(shown, changes, now) if is_shown(shown) else []
        if shown.retry_at is not None:
            headers.append(("Retry-After", f"{shown.reset}"))
        return headers


def _check_custom(result: object) -> HeaderPairs:
    if not isinstance(result, Mapping):
        not_awaitable("headers", result)
        raise ConfigError(f"a headers= function returned {brief(result)}: return a dict, or {{}}")
    for name, value in result.items():
        if isinstance(value, bool) or not isinstance(value, str | Number):
            raise ConfigError(
                f"a headers= function gave {brief(name)} the value {brief(value)}: use text or a "
                "number, or leave the header out"
            )
    return [make_header_safe((name, str(value))) for name, value in result.items()]


def policy_name(change: Change, changes: _Changes) -> str:
    """The rule's name, with the period too where the rule has several rates."""
    rates = [each for each in changes if each.rule == change.rule and each.is_rate]
    periods = {rate.period for rate in rates if not rate.at_once}
    if change.at_once:
        return _policy_name(change.rule, None) + (":at-once" if periods else "")
    return _policy_name(change.rule, change.period if len(periods) > 1 else None)


@lru_cache(maxsize=1024)
def _policy_name(rule: str, period: int | None) -> str:
    name = quote(rule, safe=_PLAIN)
    return name if period is None else f"{name}:{period / 1000:.12g}s"


def _ratelimit(shown: Standing, changes: _Changes, now: int) -> HeaderPairs:
    return [
        ("RateLimit-Limit", f"{shown.change.capacity}"),
        ("RateLimit-Remaining", f"{shown.remaining}"),
        ("RateLimit-Reset", f"{shown.reset}"),
    ]


def _x_ratelimit(shown: Standing, changes: _Changes, now: int) -> HeaderPairs:
    return [
        ("X-RateLimit-Limit", f"{shown.change.capacity}"),
        ("X-RateLimit-Remaining", f"{shown.remaining}"),
        ("X-RateLimit-Reset", f"{(now + 999) // 1000 + shown.reset}"),
    ]


def _draft_10(shown: Standing, changes: _Changes, now: int) -> HeaderPairs:
    policies = [
        f'"{policy_name(rate, changes)}";q={rate.capacity};{_measure(rate)}'
        for rate in changes
        if rate.amount and not rate.dry_run and (rate is shown.change or not rate.at_once)
    ]
    name = policy_name(shown.change, changes)
    return [
        ("RateLimit-Policy", ", ".join(dict.fromkeys(policies))),
        ("RateLimit", f'"{name}";r={shown.remaining};t={shown.reset}'),
    ]


def _measure(rate: Change) -> str:
    """The seconds in which the whole quota comes back, which a burst makes more or fewer."""
    if rate.at_once:
        return 'qu="concurrent-requests"'
    milliseconds = -(-rate.period * rate.burst // rate.limit) if rate.burst else rate.period
    return f"w={(milliseconds + 999) // 1000}"


def _all_of(styles: list[_Style]) -> _Style:
    return lambda *figures: [pair for style in styles for pair in style(*figures)]


_STYLES: dict[str, _Style] = {
    "ratelimit": _ratelimit,
    "draft-10": _draft_10,
    "x-ratelimit": _x_ratelimit,
}
