"""Answers a flood from this process: a shared store's refusal is repeated for up to a second.

What is kept is the states, not the verdict. The arithmetic is run on them again, so the headers
stay exact and a request that would fit, such as a cheaper one, is never refused from here.
"""

from collections.abc import Iterable
from itertools import count
from threading import Lock

from ._batch import Batch, Outcome, advance, states_after

_FRESH_FOR = 1000
_MAX_KEYS = 10_000
_FORGOTTEN = float("-inf")


class RecentRefusals:
    def __init__(self) -> None:
        self._lock = Lock()
        # Each call takes a ticket before it leaves. A reply that was on its way while its key was
        # reset or refunded holds an older ticket than the entry, and is not believed.
        self.ticket = count(1).__next__
        self._emptied_at = 0
        self._entries: dict[str, tuple[int, float, bytes | None]] = {}

    def recall(self, batch: Batch) -> Outcome | None:
        states = []
        for key in batch.keys:
            entry = self._entries.get(key)
            if entry is None or not 0 <= batch.now - entry[1] < _FRESH_FOR:
                return None
            states.append(entry[2])
        outcome = advance(batch, states)
        return None if outcome.admitted or outcome.writes else outcome

    def note(self, outcome: Outcome, ticket: int) -> Outcome:
        if not outcome.admitted:
            for key, state in states_after(outcome).items():
                self._keep(key, ticket, outcome._batch.now, state)
        elif self._entries:
            for key, state, _ in outcome.writes:
                if entry := self._entries.get(key):
                    self._keep(key, ticket, entry[1], state)
        return outcome

    def forget(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._keep(key, self.ticket(), _FORGOTTEN, None)

    def forget_all(self) -> None:
        with self._lock:
            self._entries = {}
            self._emptied_at = self.ticket()

    def _keep(self, key: str, ticket: int, at: float, state: bytes | None) -> None:
        if len(self._entries) >= _MAX_KEYS:
            self.forget_all()
        with self._lock:
            entry = self._entries.get(key)
            if ticket > (entry[0] if entry else self._emptied_at):
                self._entries[key] = ticket, at, state
