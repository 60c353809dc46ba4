"""The three styles of rate-limit header."""

from collections.abc import Callable
from functools import lru_cache
from urllib.parse import quote

from ._batch import Change
from ._checks import choice, several
from ._standing import Standing

HeaderPairs = list[tuple[str, str]]

# What a structured-field string can hold without an escape.
_PLAIN = "".join(chr(code) for code in range(32, 127) if chr(code) not in '"\\%')


class HeaderStyles:
    def __init__(self, option: object) -> None:
        given = option.split(",") if isinstance(option, str) else several(option)
        names = dict.fromkeys(choice("headers", name, _STYLES) for name in given)
        self._styles = [_STYLES[name] for name in names]
        self.name_policies = "draft-10" in names

    def render(self, standing: Standing | None) -> HeaderPairs:
        headers: HeaderPairs = []
        if standing is not None:
            if standing.tightest.amount:
                for style in self._styles:
                    headers += style(standing)
            if standing.retry_after is not None:
                headers.append(("Retry-After", str(standing.retry_after)))
        return headers


def policy_name(change: Change, standing: Standing) -> str:
    """The rule's name, with the period too where the rule has several rates."""
    rates = sum(other.rule == change.rule for other, *_ in standing.readings)
    return _policy_name(change.rule, change.period if rates > 1 else None)


@lru_cache(maxsize=1024)
def _policy_name(rule: str, period: int | None) -> str:
    name = quote(rule, safe=_PLAIN)
    return name if period is None else f"{name}:{period / 1000:.12g}s"


def _ratelimit(standing: Standing) -> HeaderPairs:
    return [
        ("RateLimit-Limit", f"{standing.tightest.limit}"),
        ("RateLimit-Remaining", f"{standing.remaining}"),
        ("RateLimit-Reset", f"{standing.reset}"),
    ]


def _x_ratelimit(standing: Standing) -> HeaderPairs:
    return [
        ("X-RateLimit-Limit", f"{standing.tightest.limit}"),
        ("X-RateLimit-Remaining", f"{standing.remaining}"),
        ("X-RateLimit-Reset", f"{(standing.now + 999) // 1000 + standing.reset}"),
    ]


def _draft_10(standing: Standing) -> HeaderPairs:
    policies = [
        f'"{policy_name(change, standing)}";q={change.limit};w={(change.period + 999) // 1000}'
        for change, *_ in standing.readings
        if change.amount and not change.dry_run
    ]
    name = policy_name(standing.tightest, standing)
    return [
        ("RateLimit-Policy", ", ".join(policies)),
        ("RateLimit", f'"{name}";r={standing.remaining};t={standing.reset}'),
    ]


_STYLES: dict[str, Callable[[Standing], HeaderPairs]] = {
    "ratelimit": _ratelimit,
    "draft-10": _draft_10,
    "x-ratelimit": _x_ratelimit,
}
