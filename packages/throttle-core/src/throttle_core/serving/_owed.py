"""The slots that a store has to give back, because a call failed or its caller stopped waiting."""

from collections import deque

from .._counting.batch import Batch

_MOST_KEPT = 2000


class OwedReleases:
    """A queue of releases for a store to make in the background. Beyond 2,000, the oldest is lost.

    Slots with one expiry are interchangeable, so a release too many would free somebody else's. Add
    an outcome's `undo()` only when its batch is known to have been applied, and add a batch of
    releases only when it is known not to have been. Rate charges are never refunded, since the
    request may well have been served.

    Any thread may add to the queue, but only one at a time may take from it.
    """

    def __init__(self) -> None:
        self._queue = deque[tuple[Batch, float]](maxlen=_MOST_KEPT)

    def __bool__(self) -> bool:
        """Return whether any release is owed."""
        return bool(self._queue)

    def add(self, batch: Batch, until: float) -> None:
        """Keep a batch's releases of slots, and none of its other changes.

        Args:
            batch: Any batch.
            until: When to stop trying, on a clock of the store's choice.
        """
        for key, change in zip(batch.keys, batch.changes, strict=True):
            if change.kind == "settle-places" and change.amount < 0:
                self._queue.append((Batch([key], [change], batch.now), until))

    def take(self) -> tuple[Batch, float]:
        """Remove the oldest release, and return it as a batch of one key, with its `until`."""
        return self._queue.popleft()

    def clear(self) -> None:
        """Give up on every release. Their slots stay taken until their leases end."""
        self._queue.clear()

    def is_worth_trying(self, now: float) -> bool:
        """Return whether the `until` of any release is still to come."""
        return any(now < until for _, until in self._queue.copy())
