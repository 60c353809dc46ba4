"""Every algorithm by name, and the pure function that applies a batch, all or none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .ban import Ban, Strikes
from .batch import Batch, Change, Write, batch_of, with_action
from .counter import LASTING_TAG, REPORTS_TAG, Counter, is_mark
from .fixed_window import CalendarWindow, FixedWindow
from .sliding_log import Seed, SlidingLog
from .sliding_window import SlidingWindow
from .slots import Slots
from .standing import Counters, Standing, find_tightest
from .token_bucket import TokenBucket


class Algorithm(NamedTuple):
    counter: type[Counter]
    suffix: str
    """It ends the algorithm's keys and kinds of change, so it is part of the stored format."""

    def kind(self, action: str) -> str:
        return f"{action}-{self.suffix}" if self.suffix else action

    def counter_name(self, period: int) -> str:
        if self.counter is Slots:
            return self.suffix  # Its period is the lease, which may change while slots are held.
        return f"{period}:{self.suffix}" if self.suffix else f"{period}"


ALGORITHMS = {
    "sliding-window": Algorithm(SlidingWindow, ""),
    "sliding-log": Algorithm(SlidingLog, "log"),
    "token-bucket": Algorithm(TokenBucket, "bucket"),
    "fixed-window": Algorithm(FixedWindow, "fixed"),
    "calendar": Algorithm(CalendarWindow, "calendar"),
}
AT_ONCE = Algorithm(Slots, "places")
"""A rate chooses it, not `algorithm=`."""


_KINDS: dict[str, type[Counter] | type[Ban]] = {
    "ban": Ban,
    "unban": Ban,
    **{
        algorithm.kind(action): algorithm.counter
        for algorithm in (*ALGORITHMS.values(), AT_ONCE)
        for action in ("spend", "check", "settle")
    },
}
_SPENDERS = {each.kind("spend"): each.counter.admit for each in ALGORITHMS.values()}


@dataclass(slots=True)
class Outcome:
    """What `advance` worked out. A store makes its `writes`, and returns it as it is.

    Its other attributes are the core's, and may change in any release.

    Attributes:
        admitted: Whether everything in the batch fitted.
        writes: Each is (key, state, time to live in milliseconds).
    """

    admitted: bool
    writes: Sequence[Write]
    batch: Batch
    before: Sequence[bytes | None]
    refusing: Sequence[str] = ()
    """The names of the rules that refuse, dry runs included."""
    _left: tuple[int, int] | None = None
    """What remains and when it resets, if all that the batch did was to spend from one rate."""
    _counters: Counters | None = None

    def undo(self) -> Batch:
        """Return the batch that refunds this one, for a store that works shard by shard."""
        charged = self._find_charged()
        return batch_of({key: build_settlement(charged[key], 0) for key in charged}, self.batch.now)

    def weigh(self, write: Write) -> int:
        """Say what one of the `writes` is worth, for a store that must evict when it is full.

        Returns:
            0 for a client that has used at most half of its limit, 1 if it has used more, 2 if it
            has used all, 3 for a ban or a record of thresholds, and 4 for the controls, which must
            never be evicted.
        """
        if self._left is not None:
            capacity = self.batch.changes[0].capacity
            used = capacity - self._left[0]
        elif not self._counters:
            return weigh_state(write[1])
        elif isinstance(counter := self._counters[self.batch.keys.index(write[0])], Counter):
            used, capacity = counter.used, counter.change.capacity
        else:
            return 3
        return 0 if 2 * used <= capacity else 1 if used < capacity else 2

    def _list_counters(self) -> Counters:
        """One for each key, as the batch left it."""
        if self._counters is None:
            self._counters = _advance_each(self.batch, self.before)._list_counters()
        return self._counters

    def _find_tightest(self, refused: bool) -> Standing:
        """The rate that the headers show."""
        if self._left is None or refused:
            return find_tightest(self._list_counters(), refused)
        (remaining, resets_at), change = self._left, self.batch.changes[0]
        reset = (resets_at - self.batch.now + 999) // 1000
        return Standing(change, change.capacity - remaining, remaining, reset)

    def _find_charged(self) -> dict[str, Counter]:
        """What was charged, and so can be settled."""
        return {
            key: counter
            for key, counter in zip(self.batch.keys, self._list_counters(), strict=False)
            if isinstance(counter, Counter) and self.admitted
            if counter.change.action == "spend"
            if counter.change.rule not in self.refusing or counter.change.counts_past_limit
        }

    def _read_states(self) -> dict[str, bytes | None]:
        """The state of each key, as the batch left it."""
        states = dict(zip(self.batch.keys, self.before, strict=True))
        for key, state, _ in self.writes:
            states[key] = state
        return states


def advance(batch: Batch, states: Sequence[bytes | None]) -> Outcome:
    """Apply a batch to the states of its keys, all or none. A store's `apply` calls this.

    It is pure, so a store that loses a race can read again and call it again.

    Args:
        batch: The batch that the store was given.
        states: The state of each of `batch.keys`, in order. None where there is none.

    Returns:
        The `Outcome`. The store makes its `writes`, and hands it back as it is.
    """
    if len(states) == 1:  # Most batches spend from one rate that has room, which needs no counter.
        (change,) = batch.changes
        admit = _SPENDERS.get(change.kind) if change.amount and not change.dry_run else None
        if admit and (admitted := admit(change, states[0], batch.now)):
            state, time_to_live, left = admitted
            return Outcome(True, [(batch.keys[0], state, time_to_live)], batch, states, (), left)
    return _advance_each(batch, states)


def _advance_each(batch: Batch, states: Sequence[bytes | None]) -> Outcome:
    counters: list[Any] = []
    refusing: tuple[str, ...] = ()
    offended: tuple[str, ...] = ()
    least_lives: dict[int, int] = {}
    admitted = True
    for change, state in zip(batch.changes, states, strict=False):
        if change.kind not in _KINDS:
            if change.kind == "read":
                counters.append(Seed(change, state))
            elif change.kind == "strikes":
                counters.append(Strikes(change, state, batch.now))
                counters[-2].strikes = counters[-1]
            else:
                return _swap(batch, change, state)
            continue
        if counters and type(counters[-1]) is Seed and change.kind.endswith("-log"):
            state = counters[-1].choose_state(state, batch.now)
            least_lives[len(counters)] = counters[-1].find_time_to_live(batch.now)
        counters.append(counter := _KINDS[change.kind](change, state, batch.now))
        if counter.refuses() and change.action not in ("settle", "unban"):
            admitted = admitted and change.dry_run
            if change.rule not in refusing:
                refusing += (change.rule,)
            if not change.at_once:  # To find every slot taken is no offence.
                offended += (change.rule,)

    writes = []
    for number, counter in enumerate(counters):
        change = counter.change
        if change.action == "spend":
            # A dry run that refuses holds back only its own rule's charges.
            is_spent = change.rule not in refusing or change.counts_past_limit
            if has_changed := admitted and change.amount > 0 and is_spent:
                counter.spend(change.amount)
        elif change.is_rate:
            has_changed = change.action == "settle" and counter.settle(change.amount, change.window)
        elif isinstance(counter, Ban):
            has_changed = counter.update(is_offended=change.rule in offended)
        else:
            has_changed = counter.has_changed  # Only strikes can have, by the ban before them.
        if has_changed:
            state, time_to_live = counter.stored()
            if least_lives and not is_mark(state):
                time_to_live = max(time_to_live, least_lives.get(number, 0))
            writes.append((batch.keys[number], state, time_to_live))
    return Outcome(admitted, writes, batch, states, refusing, None, counters)


def _swap(batch: Batch, change: Change, state: bytes | None) -> Outcome:
    if change.kind != "swap" or change.swap is None or len(batch.keys) > 1:
        raise ValueError(f"unknown kind of change: {change.kind!r}")
    expected, new = change.swap
    writes = [(batch.keys[0], new, change.period)] if (state or None) == (expected or None) else []
    return Outcome(bool(writes), writes, batch, [state], _counters=())


def build_settlement(charged: Counter, cost: int) -> Change:
    """The change that replaces a charge by its true cost."""
    change = charged.change
    return replace(with_action("settle", change), amount=cost - change.amount, window=charged.stamp)


def weigh_state(state: bytes) -> int:
    """What `Outcome.weigh` can tell from a state alone."""
    return 4 if state[0] == LASTING_TAG else 3 if is_mark(state) or state[0] == REPORTS_TAG else 0
