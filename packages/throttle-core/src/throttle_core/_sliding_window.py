"""The sliding-window counter. All times are whole milliseconds, and all arithmetic is in integers.

With period P, and e the time since the current window began:

    used = floor(current + previous * (P - e) / P)        admit when used + cost <= limit

Invariants:
- Left alone, `used` never rises. That is what lets a refusal name its exact wait.
- At e = 0 the share is that of e = 1, so a burst at 5/minute waits 60 seconds, not 61.
- A window opens at the client's first request and the next ones follow back to back, until
  `used` is 0. Then the counts are forgotten.
- A time before the window's start counts as its start, so a slow clock gains nothing.

throttle-redis repeats this file and `_batch.py` in Lua; tests hold the two equal.
"""

from ._states import COUNTS_BY_SIZE, COUNTS_TAG

Window = tuple[int, int, int, int]
"""The current window's start, its count, the previous window's count, and the units used."""

MAX_COUNT = 10**15
"""Counts stop here, far above any limit and low enough for Lua's doubles to stay exact."""


def slide(state: bytes | None, period: int, now: int, keep: int | None = None) -> Window:
    """Bring a stored state up to `now`. A previous window that began at `keep` is not forgotten."""
    if state is None or (layout := COUNTS_BY_SIZE.get(len(state))) is None:
        return now, 0, 0, 0
    tag, expiry, current, previous = layout.unpack(state)
    if now >= expiry or tag != COUNTS_TAG:
        return now, 0, 0, 0
    start = expiry - 2 * period
    if now >= start + period:
        start, current, previous = start + period, 0, current
    if not previous:
        used = current
    else:
        used = current + previous * (period - max(now - start, 1)) // period
    if used or start - period == keep:
        return start, current, previous, used
    return max(now, start), 0, 0, 0


def settle(window: Window, period: int, charged_in: int, amount: int) -> tuple[int, int]:
    """The current and previous counts once a charge has changed by `amount`.

    If the charge's window has gone, nothing is given back, but more is still owed: a call that
    outlasts its window is not free.
    """
    start, current, previous, _ = window
    if charged_in == start - period:
        previous = min(max(previous + amount, 0), MAX_COUNT)
    elif charged_in == start or amount > 0:
        current = min(max(current + amount, 0), MAX_COUNT)
    return current, previous


def fits_at(window: Window, period: int, room: int, now: int) -> int:
    """The first time at which at most `room` units are used, if nothing more is spent."""
    start, current, previous, used = window
    if used <= room:
        return now
    if current > room:
        start, current, previous = start + period, 0, current
    # The least e for which previous * (P - e) < (room - current + 1) * P.
    elapsed = period - ((room - current + 1) * period - 1) // previous
    return start + elapsed if elapsed > 1 else start
