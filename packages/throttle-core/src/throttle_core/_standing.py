"""Where a client stands after a batch: what remains, and how long to wait. Headers show this."""

from ._batch import Change, Outcome
from ._sliding_window import Window, fits_at

Reading = tuple[Change, int, int, bool]
"""One rate: its change, the units remaining, seconds until its reset, and whether it refuses."""


def tightest(outcome: Outcome, refused: bool) -> Reading:
    """The reading that the headers show.

    On a refusal, its reset is the longest wait of all, and its flag says whether there is one.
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
    readings: list[Reading] = []
    bans: dict[str, int] = {}
    index = 0
    for change in outcome._batch.changes:
        window = outcome._windows[index]
        index += 1  # noqa: SIM113 (as in `advance`)
        if change.kind == "ban":
            if window[0] > now:
                bans[change.rule] = window[0]
        elif refused or bans or window[3] >= change.limit:
            readings.append(_read_waits(change, window, now, refused, bans.get(change.rule)))
        else:
            window_ends = (window[0] + change.period - now + 999) // 1000
            readings.append((change, change.limit - window[3], window_ends, False))
    return readings


def _read_waits(
    change: Change, window: Window, now: int, refused: bool, ban_ends: int | None
) -> Reading:
    """Its reset is the wait for this request if it refuses it, or for one unit if none remain."""
    remaining = max(change.limit - window[3], 0)
    refuses = refused and change.amount > remaining
    if refuses and change.amount <= change.limit:
        reset_at = fits_at(window, change.period, change.limit - change.amount, now)
    elif not remaining:
        reset_at = fits_at(window, change.period, change.limit - 1, now)
    else:
        reset_at = window[0] + change.period
    if ban_ends is not None:
        waits_for_units = change.amount and (refuses or not remaining)
        reset_at = max(ban_ends, reset_at) if waits_for_units else ban_ends
        remaining, refuses = 0, refused
    return change, remaining, (reset_at - now + 999) // 1000, refuses


def refusing(readings: list[Reading]) -> list[Reading]:
    return [reading for reading in readings if reading[3] and not reading[0].dry_run]


def is_banned(outcome: Outcome) -> bool:
    now = outcome._batch.now
    for index, change in enumerate(outcome._batch.changes):
        if change.kind == "ban" and not change.dry_run and outcome._windows[index][0] > now:
            return True
    return False


def _rank(reading: Reading) -> tuple[bool, bool, int, int]:
    """Least remaining, then latest reset. What no header may show comes last."""
    change, remaining, reset, _ = reading
    return change.dry_run, not change.amount, remaining, -reset


def _wait(reading: Reading) -> tuple[bool, int]:
    change, _, reset, _ = reading
    return change.amount > change.limit, reset
