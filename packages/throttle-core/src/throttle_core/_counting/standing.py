"""How much of each rate is used after a batch, and how long to wait. The headers show this."""

from collections.abc import Sequence
from dataclasses import dataclass

from .ban import Ban, Strikes
from .batch import Change
from .counter import USUAL_SKEW, Counter
from .sliding_log import Seed

Counters = Sequence[Counter | Ban | Strikes | Seed]


@dataclass(slots=True)
class Standing:
    """How one rate stands. A `Quota` adds the client's name, which headers can do without."""

    change: Change
    used: int
    remaining: int
    reset: int
    """In whole seconds from now. If the rate refuses the request, it is the wait for that."""
    retry_at: int | None = None
    """If the rate refuses the request, the time at which it no longer will."""
    banned_until: int = 0
    has_room: bool = True

    @property
    def never_fits(self) -> bool:
        return self.change.amount > self.change.capacity


def is_shown(standing: Standing) -> bool:
    """Whether headers may speak of it. They speak of slots only to explain a refusal."""
    change = standing.change
    if change.dry_run or (change.at_once and standing.retry_at is None):
        return False
    return change.amount > 0


def rank(standing: Standing) -> tuple[bool, bool, int, int]:
    """Least remaining, then latest reset. What no header may show comes last."""
    return standing.change.dry_run, not is_shown(standing), standing.remaining, -standing.reset


def list_standings(counters: Counters, refused: bool) -> list[Standing]:
    """One for each rate. A rule's ban stands before its rates, and leaves them nothing."""
    standings, bans = [], {}
    for counter in counters:
        if isinstance(counter, Ban):
            bans[counter.change.rule] = counter.until if counter.refuses() else 0
        elif isinstance(counter, Counter):
            standings.append(_measure(counter, refused, bans.get(counter.change.rule, 0)))
    return standings


def find_tightest(counters: Counters, refused: bool) -> Standing:
    """The rate that the headers show. On a refusal it has the longest wait of all the rates."""
    standings = list_standings(counters, refused)
    tightest = standings[0] if len(standings) == 1 else min(standings, key=rank)
    if refused:
        longest, refusing = find_longest_wait(standings), find_refusing(standings)
        if is_banned(counters):
            tightest.remaining = 0
        if longest.never_fits:  # No wait will help.
            tightest.retry_at = None
        else:
            tightest.retry_at = max(each.retry_at or 0 for each in refusing)
            tightest.reset = longest.reset
    return tightest


def find_refusing(standings: list[Standing]) -> list[Standing]:
    return [each for each in standings if each.retry_at is not None and not each.change.dry_run]


def find_longest_wait(standings: list[Standing]) -> Standing:
    return max(find_refusing(standings), key=lambda each: (each.never_fits, each.reset))


def is_banned(counters: Counters) -> bool:
    return any(
        isinstance(ban, Ban) and ban.refuses() and not ban.change.dry_run for ban in counters
    )


def _measure(counter: Counter, refused: bool, banned_until: int) -> Standing:
    change, has_room = counter.change, not counter.refuses()
    remaining, resets_at = counter.read_standing()
    if (refuses := refused and not has_room) and change.amount <= change.capacity:
        resets_at = counter.admits_at()
    if (lead := counter.lead) > USUAL_SKEW:
        resets_at -= lead
    if banned_until:
        waits_for_units = change.amount and (refuses or not (remaining or change.max_delay))
        resets_at = max(banned_until, resets_at) if waits_for_units else banned_until
        remaining, refuses = 0, refused
    reset, retry_at = (resets_at - counter.now + 999) // 1000, resets_at if refuses else None
    return Standing(change, counter.used, remaining, reset, retry_at, banned_until, has_room)
