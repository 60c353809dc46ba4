"""The calls that wait for the store's thread, and what each does to the states of its keys."""

from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError
from dataclasses import dataclass, field
from typing import Any

from throttle_core import Batch, Outcome, advance


@dataclass
class Draft:
    """The states of a transaction's keys, as the calls that have run so far left them."""

    states: dict[str, bytes]
    keys_found: set[str]
    transaction_id: int | None
    writes: dict[str, tuple[bytes, int]] = field(default_factory=dict)
    deletes: set[str] = field(default_factory=set)


class Call:
    """A request to the store's thread. A caller that stops waiting cancels the future."""

    def __init__(self) -> None:
        self.future: Future[Any] = Future()

    def answer(self, result: object) -> bool:
        """Hand over the result. Return False if the caller has stopped waiting."""
        try:
            self.future.set_result(result)
        except InvalidStateError:
            return False
        return True


class Close(Call):
    """Closes the connection, once the calls before it are done."""


class Clear(Call):
    """Deletes some of the keys with a prefix. Its result is whether more may be left."""

    def __init__(self, prefix: str) -> None:
        super().__init__()
        self.prefix = prefix


class KeyCall(Call):
    """A call about certain keys, which can share a transaction with other such calls."""

    has_slots = False
    """Whether the call takes, renews or releases concurrency slots."""

    def __init__(self, keys: Sequence[str]) -> None:
        super().__init__()
        self.keys = keys

    @property
    def is_wanted(self) -> bool:
        """Whether to run the call. One that has timed out or been cancelled is not charged."""
        return not self.future.cancelled()

    def run(self, draft: Draft) -> object:
        """Read and change the draft, and return the call's result."""
        raise NotImplementedError


class Get(KeyCall):
    """Reads states."""

    def run(self, draft: Draft) -> list[bytes | None]:
        return [draft.states.get(key) for key in self.keys]


class Delete(KeyCall):
    """Forgets states."""

    def run(self, draft: Draft) -> None:
        for key in self.keys:
            draft.states.pop(key, None)
            draft.writes.pop(key, None)
            draft.deletes.add(key)


class Apply(KeyCall):
    """Makes all of a batch's changes, or none."""

    def __init__(self, batch: Batch, until: float | None = None) -> None:
        """An owed release has `until`, the monotonic time at which the thread stops trying it."""
        super().__init__(batch.keys)
        self.batch, self.until = batch, until
        self.has_slots = any(change.at_once for change in batch.changes)

    @property
    def is_wanted(self) -> bool:
        """A settlement or release is owed whether or not its caller still waits."""
        return super().is_wanted or any(change.action == "settle" for change in self.batch.changes)

    def run(self, draft: Draft) -> Outcome:
        outcome = advance(self.batch, [draft.states.get(key) for key in self.keys])
        for key, state, ttl in outcome.writes:
            draft.states[key] = state
            draft.writes[key] = state, ttl
        return outcome
