"""The three styles of rate-limit header."""

from collections.abc import Callable
from functools import lru_cache
from urllib.parse import quote

from ._batch import Batch, Change, Outcome
from ._checks import choice, several
from ._standing import tightest

HeaderPairs = list[tuple[str, str]]
_Style = Callable[[Change, int, int, Batch], HeaderPairs]

# What a structured-field string can hold without an escape.
_PLAIN = "".join(chr(code) for code in range(32, 127) if chr(code) not in '"\\%')


class HeaderStyles:
    def __init__(self, option: object) -> None:
        given = option.split(",") if isinstance(option, str) else several(option)
        names = dict.fromkeys(choice("headers", name, _STYLES) for name in given)
        styles = [_STYLES[name] for name in names]
        self._style = styles[0] if len(styles) == 1 else _all_of(styles)
        self.name_policies = "draft-10" in names

    def render(self, outcome: Outcome, refused: bool) -> HeaderPairs:
        change, remaining, reset, has_to_wait = tightest(outcome, refused)
        shown = change.amount and not change.dry_run
        headers = self._style(change, remaining, reset, outcome._batch) if shown else []
        if has_to_wait:
            headers.append(("Retry-After", f"{reset}"))
        return headers


def policy_name(change: Change, batch: Batch) -> str:
    """The rule's name, with the period too where the rule has several rates."""
    rates = sum(other.rule == change.rule and other.kind != "ban" for other in batch.changes)
    return _policy_name(change.rule, change.period if rates > 1 else None)


@lru_cache(maxsize=1024)
def _policy_name(rule: str, period: int | None) -> str:
    name = quote(rule, safe=_PLAIN)
    return name if period is None else f"{name}:{period / 1000:.12g}s"


def _ratelimit(change: Change, remaining: int, reset: int, batch: Batch) -> HeaderPairs:
    return [
        ("RateLimit-Limit", f"{change.limit}"),
        ("RateLimit-Remaining", f"{remaining}"),
        ("RateLimit-Reset", f"{reset}"),
    ]


def _x_ratelimit(change: Change, remaining: int, reset: int, batch: Batch) -> HeaderPairs:
    return [
        ("X-RateLimit-Limit", f"{change.limit}"),
        ("X-RateLimit-Remaining", f"{remaining}"),
        ("X-RateLimit-Reset", f"{(batch.now + 999) // 1000 + reset}"),
    ]


def _draft_10(change: Change, remaining: int, reset: int, batch: Batch) -> HeaderPairs:
    policies = [
        f'"{policy_name(rate, batch)}";q={rate.limit};w={(rate.period + 999) // 1000}'
        for rate in batch.changes
        if rate.amount and not rate.dry_run
    ]
    return [
        ("RateLimit-Policy", ", ".join(policies)),
        ("RateLimit", f'"{policy_name(change, batch)}";r={remaining};t={reset}'),
    ]


def _all_of(styles: list[_Style]) -> _Style:
    return lambda *figures: [pair for style in styles for pair in style(*figures)]


_STYLES: dict[str, _Style] = {
    "ratelimit": _ratelimit,
    "draft-10": _draft_10,
    "x-ratelimit": _x_ratelimit,
}
