"""Where a client stands after a batch: what remains, and how long to wait. Headers show this."""

from dataclasses import dataclass

from ._batch import Change, Outcome
from ._sliding_window import fits_at

Reading = tuple[Change, int, int, bool]
"""One rate: its change, the units remaining, seconds until its reset, and whether it refuses."""


@dataclass(slots=True)
class Standing:
    """The figures of the tightest rate; on a refusal, `rule` and `reset` are the longest wait's."""

    rule: str
    tightest: Change
    remaining: int
    reset: int
    retry_after: int | None
    readings: list[Reading]
    now: int


def read(outcome: Outcome, refused: bool) -> Standing | None:
    """None if every rule was a dry run."""
    now = outcome._batch.now
    readings = read_rates(outcome, refused)
    tightest = None
    for reading in readings:
        if not reading[0].dry_run and (tightest is None or _rank(reading) < _rank(tightest)):
            tightest = reading
    if tightest is None:
        return None
    change, remaining, reset, _ = tightest
    standing = Standing(change.rule, change, remaining, reset, None, readings, now)
    if refused:
        cause, _, wait, _ = max(refusing(readings), key=_wait)
        standing.rule = cause.rule
        if cause.amount <= cause.limit:
            standing.reset = standing.retry_after = wait
        if is_banned(outcome):
            standing.remaining = 0
    return standing


def read_rates(outcome: Outcome, refused: bool) -> list[Reading]:
    now = outcome._batch.now
    readings = []
    banned_rule, ban_ends = None, now
    for index, change in enumerate(outcome._batch.changes):
        window = outcome._windows[index]
        if change.kind == "ban":
            if window[0] > now:
                banned_rule, ban_ends = change.rule, window[0]
            continue
        banned = change.rule == banned_rule
        remaining = 0 if banned or window[3] > change.limit else change.limit - window[3]
        refuses = refused and (banned or change.amount > remaining)
        if refuses and change.amount <= change.limit:
            room = change.limit - change.amount
            reset_at = fits_at(window, change.period, room, now) if change.amount else now
        elif remaining:
            reset_at = window[0] + change.period
        else:
            reset_at = fits_at(window, change.period, change.limit - 1, now)
        if banned and reset_at < ban_ends:
            reset_at = ban_ends
        readings.append((change, remaining, (reset_at - now + 999) // 1000, refuses))
    return readings


def refusing(readings: list[Reading]) -> list[Reading]:
    return [reading for reading in readings if reading[3] and not reading[0].dry_run]


def is_banned(outcome: Outcome) -> bool:
    return any(
        change.kind == "ban" and not change.dry_run and window[0] > outcome._batch.now
        for change, window in zip(outcome._batch.changes, outcome._windows, strict=True)
    )


def _rank(reading: Reading) -> tuple[bool, int, int]:
    """Least remaining, then latest reset. A rate that charges nothing is the last resort."""
    change, remaining, reset, _ = reading
    return not change.amount, remaining, -reset


def _wait(reading: Reading) -> tuple[bool, int]:
    change, _, reset, _ = reading
    return change.amount > change.limit, reset
