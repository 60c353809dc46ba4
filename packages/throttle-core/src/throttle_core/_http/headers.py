"""The three styles of rate-limit header, and the app's own."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from numbers import Number
from urllib.parse import quote

from .._base.checks import callback, choice, not_awaitable, several
from .._base.errors import ConfigError, brief
from .._counting.advance import DetailedOutcome
from .._counting.batch import Batch, Change
from .._counting.standing import Quota, find_tightest
from .response import HeaderPairs, make_header_safe

_Changes = Sequence[Change]
_Style = Callable[[Change, int, int, Batch], HeaderPairs]
"""From the rate to show, what remains of it, the seconds until its reset, and its batch."""

# What a structured-field string can hold without an escape.
_PLAIN = "".join(chr(code) for code in range(32, 127) if chr(code) not in '"\\%')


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

    def render(self, outcome: DetailedOutcome, refused: bool) -> HeaderPairs:
        batch = outcome.batch
        if outcome.standing is not None:  # Its only rate is the tightest.
            remaining, resets_at = outcome.standing
            return self._style(
                batch.changes[0], remaining, (resets_at - batch.now + 999) // 1000, batch
            )
        usage = find_tightest(outcome.counters, refused)
        shows = usage.is_shown
        headers = self._style(usage.change, usage.remaining, usage.reset, batch) if shows else []
        if usage.retry_at is not None:
            headers.append(("Retry-After", f"{usage.reset}"))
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


def _ratelimit(shown: Change, remaining: int, reset: int, batch: Batch) -> HeaderPairs:
    return [
        ("RateLimit-Limit", f"{shown.capacity}"),
        ("RateLimit-Remaining", f"{remaining}"),
        ("RateLimit-Reset", f"{reset}"),
    ]


def _x_ratelimit(shown: Change, remaining: int, reset: int, batch: Batch) -> HeaderPairs:
    return [
        ("X-RateLimit-Limit", f"{shown.capacity}"),
        ("X-RateLimit-Remaining", f"{remaining}"),
        ("X-RateLimit-Reset", f"{(batch.now + 999) // 1000 + reset}"),
    ]


def _draft_10(shown: Change, remaining: int, reset: int, batch: Batch) -> HeaderPairs:
    changes = batch.changes
    policies = [
        f'"{policy_name(rate, changes)}";q={rate.capacity};{_measure(rate)}'
        for rate in changes
        if rate.amount and not rate.dry_run and (rate is shown or not rate.at_once)
    ]
    return [
        ("RateLimit-Policy", ", ".join(dict.fromkeys(policies))),
        (
            "RateLimit",
            f'"{policy_name(shown, changes)}";r={remaining};t={reset}',
        ),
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
