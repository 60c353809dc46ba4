"""What the limiter asks of a store, and the pure function that works out the answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from ._sliding_window import Window, settle, slide
from ._states import COUNTS_TAG, banned_until, mark, pack_counts


@dataclass(frozen=True, slots=True)
class Change:
    """What to do to one key. Only a store that repeats the arithmetic has to look inside.

    spend    add `amount` units, if they fit here and in the rest of the batch
    check    see whether `amount` units would fit
    settle   add `amount` units, which may be negative, to the window that began at `window`
    ban      refuse while a ban lasts; if the rule's units do not fit, start one of `period`

    The changes of one rule stand together, its ban first. Later releases may add kinds.
    """

    kind: Literal["spend", "check", "settle", "ban"]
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
    """What `advance` worked out. A store makes its `writes` and hands it back.

    Each write is (key, state, time to live in milliseconds).
    """

    admitted: bool
    writes: Sequence[tuple[str, bytes, int]]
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
    refusing: tuple[str, ...] = ()
    admitted = True
    for index, change in enumerate(batch.changes):
        if change.kind == "ban":
            # A ban stands in the list of windows as one that starts when the ban ends.
            window = (banned_until(states[index], now), 0, 0, 0)
            fits = window[0] == now
        elif change.kind == "settle":
            window = slide(states[index], change.period, now, change.window)
            fits = True
        else:
            window = slide(states[index], change.period, now)
            fits = window[3] + change.amount <= change.limit or not change.amount
        if not fits and change.rule not in refusing:
            refusing += (change.rule,)
            admitted = admitted and change.dry_run
        windows.append(window)

    writes = []
    for index, change in enumerate(batch.changes):
        start, current, previous, used = windows[index]
        period, amount = change.period, change.amount
        if change.kind == "spend":
            if admitted and amount and change.rule not in refusing:
                windows[index] = (start, current + amount, previous, used + amount)
                state = pack_counts(COUNTS_TAG, start + 2 * period, current + amount, previous)
                ttl = 2 * period - (now - start if now > start else 0)
                writes.append((batch.keys[index], state, ttl))
        elif change.kind == "ban":
            if period and start == now and change.rule in refusing:
                windows[index] = (now + period, 0, 0, 0)
                writes.append((batch.keys[index], mark(now + period), period))
        elif change.kind == "settle":
            counts = settle(windows[index], period, change.window, amount)
            if counts == (0, 0) != (current, previous):
                writes.append((batch.keys[index], mark(now), 1))
            elif counts != (current, previous):
                state = pack_counts(COUNTS_TAG, start + 2 * period, *counts)
                writes.append((batch.keys[index], state, 2 * period - max(now - start, 0)))
    return Outcome(admitted, writes, batch, states, windows, refusing)


def read_only(batch: Batch, now: int) -> Batch:
    """The same question, asked without spending anything or starting a ban."""
    changes = [
        replace(change, period=0) if change.kind == "ban" else replace(change, kind="check")
        for change in batch.changes
    ]
    return Batch(batch.keys, changes, now)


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
