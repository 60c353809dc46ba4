"""How much of each rate is used after a batch, and how long to wait. The headers show this."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._algorithms.ban import Ban
from .._algorithms.counter import Counter
from .._counting.batch import Change

Counters = Sequence[Counter | Ban]


@dataclass(slots=True)
class Usage:
    """One rate."""

    change: Change
    remaining: int
    reset: int
    """In whole seconds from now."""
    retry_at: int | None
    """If it refuses the request, when it no longer will."""

    @property
    def never_fits(self) -> bool:
        return self.change.amount > self.change.capacity

    @property
    def is_shown(self) -> bool:
        """Whether headers may speak of it. They speak of places only to explain a refusal."""
        change = self.change
        is_quiet = change.at_once and self.retry_at is None
        return bool(change.amount) and not change.dry_run and not is_quiet


def read_usage(counters: Counters, refused: bool) -> list[Usage]:
    usages = []
    ban = None
    for counter in counters:
        if isinstance(counter, Ban):
            ban = counter if counter.refuses() else None
        else:
            its_ban = ban if ban and ban.change.rule == counter.change.rule else None
            usages.append(_usage(counter, refused, its_ban))
    return usages


def seconds_until(time: int, now: int) -> int:
    return (time - now + 999) // 1000


def _usage(counter: Counter, refused: bool, ban: Ban | None) -> Usage:
    """If it refuses the request, its reset is the wait for that."""
    change = counter.change
    remaining, resets_at = counter.standing()
    refuses = refused and counter.refuses()
    if refuses and change.amount <= change.capacity:
        resets_at = counter.admits_at()
    if ban:
        waits_for_units = change.amount and (refuses or not (remaining or change.max_delay))
        resets_at = max(ban.until, resets_at) if waits_for_units else ban.until
        remaining, refuses = 0, refused
    reset = seconds_until(resets_at, counter.now)
    return Usage(change, remaining, reset, resets_at if refuses else None)


def tightest(counters: Counters, refused: bool) -> Usage:
    """What the headers show. On a refusal its wait is the longest of all, or None if endless."""
    usages = read_usage(counters, refused)
    least = usages[0] if len(usages) == 1 else min(usages, key=_rank)
    if not refused:
        return least
    remaining = 0 if is_banned(counters) else least.remaining
    longest = longest_wait(usages)
    if longest.never_fits:
        return Usage(least.change, remaining, least.reset, None)
    retry_at = max(usage.retry_at or 0 for usage in refusing(usages))
    return Usage(least.change, remaining, longest.reset, retry_at)


def refusing(usages: list[Usage]) -> list[Usage]:
    return [usage for usage in usages if usage.retry_at is not None and not usage.change.dry_run]


def longest_wait(usages: list[Usage]) -> Usage:
    return max(refusing(usages), key=lambda usage: (usage.never_fits, usage.reset))


def is_banned(counters: Counters) -> bool:
    return any(
        isinstance(ban, Ban) and ban.refuses() and not ban.change.dry_run for ban in counters
    )


def _rank(usage: Usage) -> tuple[bool, bool, int, int]:
    """Least remaining, then latest reset. What no header may show comes last."""
    return usage.change.dry_run, not usage.is_shown, usage.remaining, -usage.reset
