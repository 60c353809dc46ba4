"""What a process remembers of refusals: to answer a flood, and for an outage or a clock step."""

from collections import OrderedDict
from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

from .._base.processes import make_lock
from .._counting.advance import Outcome, advance
from .._counting.batch import Batch, Change
from .._counting.counter import HEAD, USUAL_SKEW, Counter, expiry_of, mark
from .._counting.slots import Slots
from .memory import MemoryStore

_FRESH_FOR = 1000
_MAX_KEYS = 10_000
_FORGOTTEN = float("-inf")


class _Entry(NamedTuple):
    ticket: int
    seen_at: float
    state: bytes | None


class CachedRefusals:
    """Answers a flood from this process: a shared store's refusal is repeated for up to a second.

    What is kept is the states, not the decision. The arithmetic is run on them again, so the
    headers stay exact, and a cheaper request that would fit is never refused from here.
    """

    def __init__(self) -> None:
        self._lock = make_lock()
        # Each call takes a ticket before it leaves. A reply that was on its way while its key was
        # reset or refunded holds an older ticket than the entry, and is not believed.
        self.ticket = count(1).__next__
        self._emptied_at = 0
        self._entries: dict[str, _Entry] = {}

    def recall(self, batch: Batch) -> Outcome | None:
        states = []
        for key in batch.keys:
            entry = self._entries.get(key)
            if entry is None or not 0 <= batch.now - entry.seen_at < _FRESH_FOR:
                return None
            states.append(entry.state)
        outcome = advance(batch, states)
        # Another process may release a slot at any moment.
        lacks_slots = any(
            isinstance(each, Slots) and each.refuses() for each in outcome._list_counters()
        )
        return None if outcome.admitted or outcome.writes or lacks_slots else outcome

    def note(self, outcome: Outcome, ticket: int) -> None:
        if not outcome.admitted:
            for key, state in outcome._read_states().items():
                self._keep(key, ticket, outcome.batch.now, state)
        elif self._entries:
            for key, state, _ in outcome.writes:
                if entry := self._entries.get(key):
                    self._keep(key, ticket, entry.seen_at, state)

    def forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._keep(key, self.ticket(), _FORGOTTEN, None)

    def forget_all(self) -> None:
        with self._lock.get():
            self._entries = {}
            self._emptied_at = self.ticket()

    def _keep(self, key: str, ticket: int, at: float, state: bytes | None) -> None:
        if len(self._entries) >= _MAX_KEYS:
            self.forget_all()
        with self._lock.get():
            entry = self._entries.get(key)
            if ticket > (entry.ticket if entry else self._emptied_at):
                self._entries[key] = _Entry(ticket, at, state)


_MOST_REFUSED = 10_000


class LocalCounts:
    """They start from zero, except for the clients that this process has seen the store refuse.

    So a ban or a used-up quota does not end because the store went away. The counts outlive an
    outage, lest a store that flaps hand out fresh quotas.
    """

    def __init__(self) -> None:
        self._lock = make_lock()
        self._memory = MemoryStore()
        self._expires: float | None = None
        self._refused: OrderedDict[str, bytes] = OrderedDict()

    def apply(self, batch: Batch) -> Outcome:
        with self._lock.get():
            for key in batch.keys:
                if state := self._refused.pop(key, None):
                    self._memory.delete([key])
                    life = expiry_of(state) - batch.now
                    self._write(
                        Batch([key], [Change("swap", "", life, swap=(None, state))], batch.now)
                    )
            return self._write(batch)

    def note(self, outcome: Outcome) -> None:
        """Remember whom the store has refused, and forget whom it has let in since."""
        batch = outcome.batch
        if self._expires is not None and batch.now >= self._expires:
            self._memory, self._expires = MemoryStore(), None
        if not (outcome.refusing or self._refused):
            return
        states = outcome._read_states() if outcome.refusing else {}
        with self._lock.get():
            for key, change in zip(batch.keys, batch.changes, strict=True):
                # Other processes hold the slots, and could not release them here.
                if change.rule in outcome.refusing and not change.at_once:
                    self._remember(key, states[key])
                elif change.amount or not change.is_rate:
                    self._refused.pop(key, None)

    def remember_ban(self, key: str, until: int) -> None:
        """As if the store had refused the client, so it is forgotten if the store lets it in."""
        with self._lock.get():
            earlier = self._refused.get(key)
            self._remember(key, mark(max(until, expiry_of(earlier) if earlier else until)))

    def delete(self, keys: Sequence[str]) -> None:
        with self._lock.get():
            self._memory.delete(keys)
            for key in keys:
                self._refused.pop(key, None)

    def clear(self, prefix: str) -> None:
        self._memory.clear(prefix)
        self.delete([key for key in list(self._refused) if key.startswith(prefix)])

    def _remember(self, key: str, state: bytes | None) -> None:
        self._refused.pop(key, None)
        if state and len(state) >= HEAD.size:
            self._refused[key] = state
        if len(self._refused) > _MOST_REFUSED:
            self._refused.popitem(last=False)

    def _write(self, batch: Batch) -> Outcome:
        outcome = self._memory.apply(batch)
        for _, _, ttl in outcome.writes:
            self._expires = max(self._expires or batch.now, batch.now + ttl)
        return outcome


_MOST_LEADS = 100_000


class FutureStates:
    """Ends the lock-out that follows when the clock steps back.

    A state that was written before the step counts as brand new until the clock catches up. So a
    process treats such a state as if it had been written at its first refusal. It changes the
    stored state only once the client has waited that out, since a server whose clock is ahead may
    be using it.
    """

    def __init__(self) -> None:
        self._leads: dict[str, tuple[int, int]] = {}
        """For each key, the hash of its state and the lead that it had when it was first seen."""

    def find_swaps(self, refusal: Outcome) -> dict[str, Change]:
        """For each state from the future that refuses, the swap that would bring it back."""
        swaps = {}
        for key, state, counter in zip(
            refusal.batch.keys, refusal.before, refusal._list_counters(), strict=True
        ):
            if not (state and isinstance(counter, Counter) and counter.used and counter.refuses()):
                continue
            seen, lead = self._leads.get(key, (None, 0))
            # Only after a short step can the clock catch up before the client's wait is over.
            holds = seen == hash(state) and (counter.lead > 0 or lead < counter.change.period)
            if (lead := max(counter.lead, lead if holds else 0)) > USUAL_SKEW:
                if len(self._leads) >= _MOST_LEADS:
                    self._leads.clear()
                self._leads[key] = hash(state), lead
                moved = type(counter)(counter.change, state, counter.now)
                moved.move_back(lead)
                new, time_to_live = moved.stored()
                swaps[key] = Change("swap", "", max(time_to_live, 1), swap=(state, new))
        return swaps
