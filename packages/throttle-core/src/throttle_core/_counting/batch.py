"""What the limiter asks of a store, and what the store hands back."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

Write = tuple[str, bytes, int]


@dataclass(frozen=True, slots=True, eq=False)
class Change:
    """What to do to one key. Only a store that repeats the arithmetic has to look inside.

    spend    add `amount` units, if they fit here and in the rest of the batch
    check    see whether `amount` units would fit
    settle   add `amount` units, which may be negative, to the charge that `window` marks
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
class Outcome(ABC):
    """What `advance` worked out; nothing else makes one.

    A store makes its `writes`, each (key, state, time to live in milliseconds), and hands it back.
    """

    admitted: bool
    writes: Sequence[Write]

    @abstractmethod
    def undo(self) -> Batch:
        """The batch that gives back what this one spent, for a store that works shard by shard."""


def batch_of(changes: dict[str, Change], now: int) -> Batch:
    return Batch(list(changes), list(changes.values()), now)


def read_only(change: Change) -> Change:
    """The same question, asked without spending anything or starting a ban."""
    return replace(change, period=0) if change.kind == "ban" else replace(change, kind="check")
