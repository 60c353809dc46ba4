"""How much of each rate is used after a batch, and how long to wait. The headers show this."""

from collections.abc import Sequence
from dataclasses import FrozenInstanceError, dataclass, field

from .ban import Ban, Strikes
from .counter import USUAL_SKEW, Counter
from .sliding_log import Seed


@dataclass(frozen=True)
class _Figures:
    """These alone are the dataclass's fields, so equality and `astuple` see no more than them."""

    rule: str
    key: str | tuple[str, ...] = field(repr=False)
    limit: int
    period: float
    remaining: int
    reset: int


class Quota(_Figures):
    """One rate that was checked, and how much of it is left.

    It is read-only. Two quotas are equal if their first six attributes are.

    Attributes:
        rule: The name of the rule that the rate belongs to.
        key: The client as it was counted: an address, or what the key gave. `repr` hides it.
        limit: The most units that may be in use.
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
    """

    used: int
    client: str
    refused: bool
    dry_run: bool
    banned_until: float | None

    def __init__(
        self,
        rule: str,
        key: str | tuple[str, ...],
        limit: int,
        period: float,
        remaining: int,
        reset: int,
        used: int = 0,
        client: str = "",
        refused: bool = False,
        dry_run: bool = False,
        banned_until: float | None = None,
    ) -> None:
        """Make one by hand, as a test of a `headers=` function might."""
        vars(self).update(
            rule=rule,
            key=key,
            limit=limit,
            period=period,
            remaining=remaining,
            reset=reset,
            used=used,
            client=client,
            refused=refused,
            dry_run=dry_run,
            banned_until=banned_until,
        )

    def __setattr__(self, name: str, value: object) -> None:
        raise FrozenInstanceError(f"cannot assign to field {name!r}")


Counters = Sequence[Counter | Ban | Strikes | Seed]


class Usage:
    """How one rate stands. If the rate refuses the request, its reset is the wait for that."""

    __slots__ = ("banned_until", "change", "counter", "remaining", "reset", "retry_at")

    def __init__(self, counter: Counter, refused: bool, ban: Ban | None) -> None:
        self.change = change = counter.change
        self.counter, self.banned_until = counter, 0
        self.remaining, resets_at = counter.read_standing()
        if (refuses := refused and counter.refuses()) and not self.never_fits:
            resets_at = counter.admits_at()
        if (lead := counter.lead) > USUAL_SKEW:
            resets_at -= lead
        if ban is not None and ban.change.rule == change.rule:
            waits_for_units = change.amount and (
                refuses or not (self.remaining or change.max_delay)
            )
            resets_at = max(ban.until, resets_at) if waits_for_units else ban.until
            self.remaining, self.banned_until, refuses = 0, ban.until, refused
        self.reset = (resets_at - counter.now + 999) // 1000
        """In whole seconds from now."""
        self.retry_at = resets_at if refuses else None
        """If the rate refuses the request, the time at which it no longer will."""

    @property
    def never_fits(self) -> bool:
        return self.change.amount > self.change.capacity

    @property
    def is_shown(self) -> bool:
        """Whether headers may speak of it. They speak of slots only to explain a refusal."""
        change = self.change
        if change.dry_run or (change.at_once and self.retry_at is None):
            return False
        return change.amount > 0


def read_usage(counters: Counters, refused: bool) -> list[Usage]:
    """One for each rate. A rule's ban stands before its rates, and leaves them nothing."""
    usages = []
    ban = None
    for counter in counters:
        if isinstance(counter, Ban):
            ban = counter if counter.refuses() else None
        elif counter.change.is_rate:
            usages.append(Usage(counter, refused, ban))  # type: ignore[arg-type]
    return usages


def find_tightest(counters: Counters, refused: bool) -> Usage:
    """The rate that the headers show. On a refusal it has the longest wait of all the rates."""
    usages = read_usage(counters, refused)
    tightest = usages[0] if len(usages) == 1 else min(usages, key=_rank)
    if refused:
        longest, refusing = find_longest_wait(usages), find_refusing(usages)
        if is_banned(counters):
            tightest.remaining = 0
        if longest.never_fits:  # No wait will help.
            tightest.retry_at = None
        else:
            tightest.retry_at = max(usage.retry_at or 0 for usage in refusing)
            tightest.reset = longest.reset
    return tightest


def find_refusing(usages: list[Usage]) -> list[Usage]:
    return [usage for usage in usages if usage.retry_at is not None and not usage.change.dry_run]


def find_longest_wait(usages: list[Usage]) -> Usage:
    return max(find_refusing(usages), key=lambda usage: (usage.never_fits, usage.reset))


def is_banned(counters: Counters) -> bool:
    return any(
        isinstance(ban, Ban) and ban.refuses() and not ban.change.dry_run for ban in counters
    )


def _rank(usage: Usage) -> tuple[bool, bool, int, int]:
    """Least remaining, then latest reset. What no header may show comes last."""
    return usage.change.dry_run, not usage.is_shown, usage.remaining, -usage.reset
