"""Gives back the concurrency slots that a call which timed out or was cancelled would strand.

Slots with one expiry are interchangeable, so a release too many would free somebody else's. A slot
is therefore released only when a reply shows that it was taken, and a release is repeated only when
it is certain not to have run. Rate charges stand, since the request may well have been served.
"""

from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from redis import exceptions

from throttle_core import Batch, advance

from ._script import IN_FULL, script_call, states_in
from ._steps import LONGEST_CLEANUP, NotSent, Steps, is_turned_away, is_unsent
from ._topology import Topology

_PAUSE_BEFORE_RETRY = 0.1
_DID_NOT_RUN = (
    NotSent,
    exceptions.NoScriptError,
    exceptions.AskError,  # MOVED too.
    exceptions.TryAgainError,
)


class SlotCleanup:
    def __init__(self, topology: Topology, defer: Callable[[Steps[None]], None]) -> None:
        """`defer` has a driver carry out steps in the background."""
        self._topology = topology
        self._defer = defer

    def handle_late_reply(self, batch: Batch, reply: Any, until: float | None = None) -> None:
        if isinstance(reply, bytes):
            self.release(advance(batch, states_in(reply)).undo())
        elif isinstance(reply, _DID_NOT_RUN) or is_turned_away(reply):
            self.release(batch, until)

    def release(self, batch: Batch, until: float | None = None) -> None:
        """Make a batch's releases of slots in the background, and none of its other changes."""
        until = until or monotonic() + LONGEST_CLEANUP
        releases = {
            key: change
            for key, change in zip(batch.keys, batch.changes, strict=True)
            if change.kind == "settle-places" and change.amount < 0
        }
        for keys in self._topology.shards(list(releases)):
            self._defer(self._send(Batch(keys, [releases[key] for key in keys], batch.now), until))

    def _send(self, batch: Batch, until: float) -> Steps[None]:
        if monotonic() >= until:
            return
        on_late = partial(self.handle_late_reply, batch, until=until)
        try:
            yield from self._topology.send(
                batch.keys[0], script_call(IN_FULL, batch), None, on_late
            )
        except Exception as error:
            if is_turned_away(error) or is_unsent(error):
                yield _PAUSE_BEFORE_RETRY
                self.release(batch, until)
