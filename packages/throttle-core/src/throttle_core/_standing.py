"""Where a client stands after a batch: what remains, and how long to wait. Headers show this."""

from ._batch import Change, Outcome
from ._sliding_window import fits_at

Reading = tuple[Change, int, int, bool]
"""One rate: its change, the units remaining, seconds until its reset, and whether it refuses."""


def tightest(outcome: Outcome, refused: bool) -> Reading:
    """The reading that the headers show. On a refusal that waiting will end, it "refuses",
    and its reset is the longest wait of all.
    """
    readings = read_rates(outcome, refused)
    least = readings[0] if len(readings) == 1 else min(readings, key=_rank)
    if not refused:
        return least
    change, remaining, reset, _ = least
    _, wait = cause(readings)
    return change, 0 if is_banned(outcome) else remaining, wait or reset, wait is not None


def cause(readings: list[Reading]) -> tuple[str, int | None]:
    """The refusing rule with the longest wait, and that wait; None if it is for ever."""
    change, _, reset, _ = max(refusing(readings), key=_wait)
    return change.rule, reset if change.amount <= change.limit else None


def read_rates(outcome: Outcome, refused: bool) -> list[Reading]:
    now = outcome._batch.now
    readings = []
    banned_rule = None
    index = 0
    for change in outcome._batch.changes:
        window = outcome._windows[index]
        index += 1
        if change.kind == "ban":
            if window[0] > now:
                banned_rule, ban_ends = change.rule, window[0]
            continue
        remaining = change.limit - window[3]
        reset_at = window[0] + change.period
        refuses = refused and change.amount > max(remaining, 0)
        if refuses and change.amount <= change.limit:
            reset_at = fits_at(window, change.period, change.limit - change.amount, now)
        elif remaining <= 0:
            reset_at = fits_at(window, change.period, change.limit - 1, now)
        if change.rule == banned_rule:
            waits_for_units = change.amount and (refuses or remaining <= 0)
            reset_at = max(ban_ends, reset_at) if waits_for_units else ban_ends
            remaining, refuses = 0, refused
        reset = (reset_at - now + 999) // 1000
        readings.append((change, remaining if remaining > 0 else 0, reset, refuses))
    return readings


def refusing(readings: list[Reading]) -> list[Reading]:
    return [reading for reading in readings if reading[3] and not reading[0].dry_run]


def is_banned(outcome: Outcome) -> bool:
    return any(
        change.kind == "ban" and not change.dry_run and window[0] > outcome._batch.now
        for change, window in zip(outcome._batch.changes, outcome._windows, strict=True)
    )


def _rank(reading: Reading) -> tuple[bool, bool, int, int]:
    """Least remaining, then latest reset. What no header may show comes last."""
    change, remaining, reset, _ = reading
    return change.dry_run, not change.amount, remaining, -reset


def _wait(reading: Reading) -> tuple[bool, int]:
    change, _, reset, _ = reading
    return change.amount > change.limit, reset
