"""What the limiter asks of a store, and the pure function that works out the answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ._sliding_window import Window, settle, slide
from ._states import COUNTS_TAG, LARGE_COUNTS, SMALL_COUNTS, banned_until, mark

Write = tuple[str, bytes, int]


@dataclass(frozen=True, slots=True, eq=False)
class Change:
    """What to do to one key. Only a store that repeats the arithmetic has to look inside.

    spend    add `amount` units, if they fit here and in the rest of the batch
    check    see whether `amount` units would fit
    settle   add `amount` units, which may be negative, to the window that began at `window`
    ban      refuse while a ban lasts; if the rule's units do not fit, start one of `period`
    unban    end a ban

    The changes of one rule stand together, its ban first. Later releases may add kinds.
    Changes are reused and compare by identity, so they are cheap keys for a store's cache.
    """

    kind: Literal["spend", "check", "settle", "ban", "unban"]
    rule: str
    period: int
    limit: int = 0
    amount: int = 0
    window: int = 0
    dry_run: bool = False


@dataclass(slots=True)
class Batch:
    """Changes to make atomically, one for each key, at `now` (milliseconds)."""

    keys: Sequence[str]
    changes: Sequence[Change]
    now: int


@dataclass(slots=True)
class Outcome:
    """What `advance` worked out; nothing else makes one.

    A store makes its `writes`, each (key, state, time to live in milliseconds), and hands it back.
    """

    admitted: bool
    writes: Sequence[Write]
    _batch: Batch
    _before: Sequence[bytes | None]
    _windows: Sequence[Window]
    _refusing: tuple[str, ...]

    def undo(self) -> Batch:
        """The batch that gives back what this one spent, for a store that works shard by shard."""
        spent = charges(self)
        changes = [settlement(change, window, 0) for _, change, window in spent]
        return Batch([key for key, _, _ in spent], changes, self._batch.now)


def advance(batch: Batch, states: Sequence[bytes | None]) -> Outcome:
    """Apply a batch to the states of its keys (None where there is none).

    It is pure, so a store that loses a race can read again and rerun it.
    """
    now = batch.now
    windows: list[Window] = []
    writes: list[Write] = []
    refusing: tuple[str, ...] = ()
    index = 0
    # Most batches fit, so this spends as it goes and `_refuse` takes that back.
    for change in batch.changes:
        kind, period, amount = change.kind, change.period, change.amount
        if kind == "spend" or kind == "check":
            start, current, previous, used = slide(states[index], period, now)
            if amount and used + amount > change.limit:
                refusing += (change.rule,)
            elif amount and kind == "spend":
                current += amount
                used += amount
                writes.append(_counts(batch.keys[index], period, now, start, current, previous))
            windows.append((start, current, previous, used))
        elif kind == "ban":
            # A ban stands in the list of windows as one that starts when the ban ends.
            windows.append((banned_until(states[index], now), 0, 0, 0))
            if windows[-1][0] > now:
                refusing += (change.rule,)
        elif kind == "unban":
            windows.append((now, 0, 0, 0))
            if banned_until(states[index], now) > now:
                writes.append((batch.keys[index], mark(now), 1))
        else:
            windows.append(slide(states[index], period, now, change.window))
            writes += _settle(batch.keys[index], change, windows[-1], now)
        index += 1  # noqa: SIM113 (enumerate() is slower to start, and most batches are short)
    if refusing:
        return _refuse(batch, states, windows, writes, tuple(dict.fromkeys(refusing)))
    return Outcome(True, writes, batch, states, windows, refusing)


def _refuse(
    batch: Batch,
    states: Sequence[bytes | None],
    windows: list[Window],
    writes: list[Write],
    refusing: tuple[str, ...],
) -> Outcome:
    """Start the refusing rules' bans. Spend nothing; or if all are dry runs, nothing of theirs."""
    now = batch.now
    admitted = all(change.dry_run for change in batch.changes if change.rule in refusing)
    kept = {write[0]: write for write in writes}
    for index, (key, change) in enumerate(zip(batch.keys, batch.changes, strict=True)):
        refuses = change.rule in refusing
        if change.kind == "spend" and (refuses or not admitted) and key in kept:
            del kept[key]
            windows[index] = slide(states[index], change.period, now)
        elif change.kind == "ban" and refuses and change.period and windows[index][0] == now:
            windows[index] = (now + change.period, 0, 0, 0)
            kept[key] = key, mark(now + change.period), change.period
    return Outcome(admitted, list(kept.values()), batch, states, windows, refusing)


def _settle(key: str, change: Change, window: Window, now: int) -> list[Write]:
    counts = settle(window, change.period, change.window, change.amount)
    if counts == window[1:3]:
        return []
    if counts == (0, 0):
        return [(key, mark(now), 1)]
    return [_counts(key, change.period, now, window[0], *counts)]


def _counts(key: str, period: int, now: int, start: int, current: int, previous: int) -> Write:
    expiry = start + 2 * period
    # Never over two periods, so that what a clock far ahead wrote cannot stay for good.
    ttl = expiry - (now if now > start else start)
    layout = SMALL_COUNTS if current | previous < 256 else LARGE_COUNTS
    return key, layout.pack(COUNTS_TAG, expiry, current, previous), ttl


def read_only(changes: Sequence[Change]) -> list[Change]:
    """The same question, asked without spending anything or starting a ban."""
    return [
        replace(change, period=0) if change.kind == "ban" else replace(change, kind="check")
        for change in changes
    ]


def charges(outcome: Outcome) -> list[tuple[str, Change, Window]]:
    """What was charged, and so can be settled."""
    batch = outcome._batch
    return [
        (key, change, window)
        for key, change, window in zip(batch.keys, batch.changes, outcome._windows, strict=True)
        if outcome.admitted and change.kind == "spend" and change.rule not in outcome._refusing
    ]


def settlement(charge: Change, window: Window, cost: int) -> Change:
    return replace(charge, kind="settle", amount=cost - charge.amount, window=window[0])


def states_after(outcome: Outcome) -> dict[str, bytes | None]:
    states = dict(zip(outcome._batch.keys, outcome._before, strict=True))
    states.update((key, state) for key, state, _ in outcome.writes)
    return states
