"""What the limiter asks of a store."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache

Write = tuple[str, bytes, int]


@dataclass(frozen=True, slots=True, eq=False)
class Change:
    """What to do to one key. Only a store that repeats the arithmetic has to look inside.

    spend    add `amount` units, if they fit here and in the rest of the batch
    check    see whether `amount` units would fit
    settle   add `amount` units, which may be negative, to the charge that `window` marks
    ban      refuse while a ban lasts; if the rule's units do not fit, start one of `period`
    unban    end a ban
    strikes  right after a ban or unban: count the bans, and take each one's length from a list
    read     only read the state; right before a log that has none, it is the window to start from
    swap     alone in its batch: if the state is `swap[0]`, write `swap[1]` to live for `period`

    The first three are the sliding window's. The other algorithms' end in "-log", "-bucket",
    "-fixed", "-calendar" and "-places", as in "spend-log". Later releases may add kinds.
    The last is for slots, which are leased for `period`. Settling them upwards renews them.

    The changes of one rule stand together, its ban first.
    Changes are reused and compare by identity, so they are cheap keys for a store's cache.
    """

    kind: str
    rule: str
    period: int
    limit: int = 0
    amount: int = 0
    window: int = 0
    dry_run: bool = False
    burst: int = 0
    """What a bucket holds, if not its limit."""
    ends: Callable[[int], int] | None = None
    """For the calendar: from a time to the end of its period."""
    max_delay: int = 0
    """For a bucket: how long an amount may queue."""
    swap: tuple[bytes | None, bytes] | None = field(default=None, repr=False)
    ban_lengths: tuple[int, ...] = ()
    """For strikes: the length of a client's first ban, its second, and so on. The last repeats."""

    action: str = field(init=False, repr=False)
    """The kind without its algorithm."""
    at_once: bool = field(init=False, repr=False)
    """Whether it is about slots, and not a rate over time."""
    is_rate: bool = field(init=False, repr=False)
    """Whether it counts units, as a rate or slots do and a ban does not."""
    capacity: int = field(init=False, repr=False)
    """The most units that may be in use at once."""

    def __post_init__(self) -> None:
        action, _, algorithm = self.kind.partition("-")
        object.__setattr__(self, "action", action)
        object.__setattr__(self, "at_once", algorithm == "places")
        object.__setattr__(self, "is_rate", action in ("spend", "check", "settle"))
        object.__setattr__(self, "capacity", self.burst or self.limit)

    @property
    def counts_past_limit(self) -> bool:
        """Whether it is spent though its rule refuses, to show what a customer would have used."""
        return self.dry_run and self.kind == "spend-calendar"

    def as_check(self) -> "Change":
        """Return a spend as the check of the same units, and any other change as it is."""
        return with_action("check", self) if self.action == "spend" else self


@dataclass(slots=True)
class Batch:
    """What a store's `apply` is given: changes to make atomically, all or none.

    Attributes:
        keys: The keys whose states to read, each once.
        changes: One `Change` for each key.
        now: The time in milliseconds.
    """

    keys: Sequence[str]
    changes: Sequence[Change]
    now: int


def batch_of(changes: dict[str, Change], now: int) -> Batch:
    return Batch(list(changes), list(changes.values()), now)


def with_action(action: str, change: Change) -> Change:
    """Another action on the same counter."""
    return replace(change, kind=action + change.kind.removeprefix(change.action))


@lru_cache(maxsize=4096)  # Changes are reused, and `replace` is slow.
def read_only(change: Change) -> Change:
    """The same question, asked without spending anything or starting a ban."""
    return replace(change, period=0) if change.kind == "ban" else change.as_check()
