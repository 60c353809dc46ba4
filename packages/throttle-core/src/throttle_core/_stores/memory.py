"""The store that lives in this process."""

from collections.abc import Sequence
from itertools import islice

from .._algorithms.states import expiry_of, is_mark
from .._config.checks import is_int
from .._counting.advance import tally_up
from .._counting.batch import Batch, Outcome
from .._errors import bad_option
from .._locks import ProcessLock
from .._log import log

_SOONEST_SWEEP = 1000
_LATEST_SWEEP = 300_000
_WARN_EVERY = 300_000


class MemoryStore:
    """Counts in this process alone, in at most `max_keys` counters (one a client and rate).

    When full it drops the clients seen longest ago, live bans last, and warns.
    """

    def __init__(self, max_keys: int = 250_000) -> None:
        if not is_int(max_keys) or max_keys < 1:
            raise bad_option("max_keys", max_keys, "use a whole number, 1 or more")
        self._max_keys = max_keys
        self._lock = ProcessLock()
        # In order of last use. A state begins with its own expiry, so nothing is kept beside it.
        self._states: dict[str, bytes] = {}
        self._sweep_at = float("-inf")
        self._warn_at = float("-inf")

    def __repr__(self) -> str:
        return f"MemoryStore(max_keys={self._max_keys})"

    def apply(self, batch: Batch) -> Outcome:
        with self._lock():
            if batch.now >= self._sweep_at:
                self._sweep(batch.now)
            states = self._states
            before = []
            for key in batch.keys:
                # Taking it out and putting it back marks it as seen, for a refusal too.
                state = states.pop(key, None)
                if state is not None:
                    states[key] = state
                before.append(state)
            outcome = tally_up(batch, before)
            for key, state, _ in outcome.writes:
                states[key] = state
            if len(states) > self._max_keys:
                self._make_room(batch)
        return outcome

    def get(self, keys: Sequence[str], now: int) -> list[bytes | None]:
        with self._lock():
            states = [self._states.get(key) for key in keys]
        return [state if state and expiry_of(state) > now else None for state in states]

    def delete(self, keys: Sequence[str]) -> None:
        with self._lock():
            for key in keys:
                self._states.pop(key, None)

    def clear(self, prefix: str) -> None:
        with self._lock():
            self._states = {
                k: state for k, state in self._states.items() if not k.startswith(prefix)
            }

    def close(self) -> None:
        """There is nothing to release, and the counts stay."""

    async def aapply(self, batch: Batch) -> Outcome:
        return self.apply(batch)

    async def aget(self, keys: Sequence[str], now: int) -> list[bytes | None]:
        return self.get(keys, now)

    async def adelete(self, keys: Sequence[str]) -> None:
        self.delete(keys)

    async def aclear(self, prefix: str) -> None:
        self.clear(prefix)

    async def aclose(self) -> None:
        self.close()

    def _sweep(self, now: int) -> None:
        # A new dict, since one that keys are deleted from never shrinks.
        live = {key: state for key, state in self._states.items() if expiry_of(state) > now}
        self._states = live
        # Coming back when about half have expired keeps the cost for each request constant.
        sample = islice(live.values(), 0, None, len(live) // 64 + 1)
        lives = sorted(expiry_of(state) - now for state in sample) or [0]
        self._sweep_at = now + min(max(lives[len(lives) // 2], _SOONEST_SWEEP), _LATEST_SWEEP)

    def _make_room(self, batch: Batch) -> None:
        self._sweep(batch.now)
        states = self._states
        # Freeing a tenth at once pays for the pass over all of them.
        excess = len(states) - (self._max_keys - self._max_keys // 10)
        if excess <= 0:
            return
        in_hand = set(batch.keys)
        counters = (k for k, state in states.items() if not is_mark(state) and k not in in_hand)
        for key in list(islice(counters, excess)):
            del states[key]
            excess -= 1
        for key in list(islice(states, excess)):
            del states[key]
        if batch.now >= self._warn_at:
            self._warn_at = batch.now + _WARN_EVERY
            log.warning(
                "The memory store is full at %d keys, and is forgetting the clients seen longest "
                "ago. If it is your limiter's store, raise MemoryStore(max_keys=...).",
                self._max_keys,
            )
