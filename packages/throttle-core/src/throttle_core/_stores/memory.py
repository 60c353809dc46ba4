"""The store that lives in this process.

There is no thread, so requests do the upkeep, and none may be kept long. So the keys are held in
small parts: `_states` has the latest few thousand, and older ones are spread over shards. Each part
is in order of last use. A state begins with its own expiry, so nothing is kept beside it.
"""

from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from itertools import islice

from .._base.checks import is_int
from .._base.errors import bad_option, log
from .._base.processes import make_lock
from .._counting.advance import Outcome, advance, weigh_state
from .._counting.batch import Batch, Write
from .._counting.counter import expiry_of

_MOST_RECENT = 4096
_SHARDS = 256
_KEYS_SWEPT_AT_A_TIME = 5000
_SOONEST_SWEEP = 1000
_LATEST_SWEEP = 300_000
_WARN_EVERY = 300_000

_NEVER_EVICTED = 4

_Part = dict[str, bytes]


# The subclass of bytes records a state's weight for eviction, which saves a second dict.
class _MostlyUsed(bytes):
    __slots__ = ()


class _UsedUp(bytes):
    __slots__ = ()


_TYPES: dict[int, type[bytes]] = {1: _MostlyUsed, 2: _UsedUp}
_WEIGHTS = {kind: weight for weight, kind in _TYPES.items()}


class MemoryStore:
    """A store that counts in this process alone, so each worker has counts of its own.

    When it is full it warns, and forgets the clients that have used little, oldest first.
    """

    def __init__(self, max_keys: int = 250_000) -> None:
        """Make an empty store for at most `max_keys` counters, one for each client and rate.

        Raises:
            ConfigError: `max_keys` is not a whole number above 0.
        """
        if not is_int(max_keys) or max_keys < 1:
            raise bad_option("max_keys", max_keys, "use a whole number, 1 or more")
        self._max_keys = max_keys
        self._lock = make_lock()
        self._states: _Part = {}
        self._shards: defaultdict[int, _Part] = defaultdict(dict)
        self._unswept: list[int] = []
        self._room = 0
        """So many more keys may come before it is worth counting them."""
        self._sweep_at = float("-inf")
        self._warn_at = float("-inf")

    def __repr__(self) -> str:
        return f"MemoryStore(max_keys={self._max_keys})"

    def apply(self, batch: Batch) -> Outcome:
        """Make a batch's changes atomically, all or none, and return the `Outcome`."""
        with self._lock.get():
            outcome = advance(batch, [*map(self._see, batch.keys)])
            for write in outcome.writes:
                weight = outcome.weigh(write)
                self._states[write[0]] = _TYPES[weight](write[1]) if weight in _TYPES else write[1]
            if self._room < 0 or batch.now >= self._sweep_at:
                self._keep_up(batch.keys, batch.now)
        return outcome

    def get(self, keys: Sequence[str], now: int) -> list[bytes | None]:
        """Return each key's state, in order, or None where there is none or it has expired."""
        with self._lock.get():
            states = [self._part_with(key).get(key) for key in keys]
        return [state if state and expiry_of(state) > now else None for state in states]

    def delete(self, keys: Sequence[str]) -> None:
        """Forget these keys, whether or not they exist."""
        with self._lock.get():
            for key in keys:
                self._part_with(key).pop(key, None)

    def clear(self, prefix: str) -> None:
        """Forget every key that starts with `prefix`."""

        def others(part: _Part) -> _Part:
            return {key: state for key, state in part.items() if not key.startswith(prefix)}

        with self._lock.get():
            self._states = others(self._states)
            self._shards.update({number: others(part) for number, part in self._shards.items()})

    def close(self) -> None:
        """Do nothing: there is no connection, and the counts stay."""

    def export(self, now: int) -> Iterator[tuple[Write, int]]:
        """Yield each live state as a write, with its weight, for moving it to another store."""
        with self._lock.get():
            pairs = [
                pair for part in (self._states, *self._shards.values()) for pair in part.items()
            ]
        for key, state in pairs:
            if (time_to_live := expiry_of(state) - now) > 0:
                yield (key, state, time_to_live), _weigh(state)

    async def aapply(self, batch: Batch) -> Outcome:
        """The async version of `apply`."""
        return self.apply(batch)

    async def aget(self, keys: Sequence[str], now: int) -> list[bytes | None]:
        """The async version of `get`."""
        return self.get(keys, now)

    async def adelete(self, keys: Sequence[str]) -> None:
        """The async version of `delete`."""
        self.delete(keys)

    async def aclear(self, prefix: str) -> None:
        """The async version of `clear`."""
        self.clear(prefix)

    async def aclose(self) -> None:
        """The async version of `close`."""
        self.close()

    def _see(self, key: str) -> bytes | None:
        """Its state, which becomes the last that was used, for a refusal too."""
        if (state := self._states.pop(key, None)) is None:
            self._room -= 1
            shard = self._shards.get(hash(key) % _SHARDS)
            if not shard or (state := shard.pop(key, None)) is None:
                return None
        self._states[key] = state
        return state

    def _part_with(self, key: str) -> _Part:
        return self._states if key in self._states else self._shards.get(hash(key) % _SHARDS, {})

    def _keep_up(self, in_hand: Container[str], now: int) -> None:
        if now >= self._sweep_at:
            self._sweep(now)
        if len(self._states) >= _MOST_RECENT:
            for key, state in self._states.items():
                self._shards[hash(key) % _SHARDS][key] = state
            self._states = {}
        while (room := self._max_keys - self._count()) < 0 and self._make_room(in_hand, now):
            pass
        self._room = min(room, _MOST_RECENT - len(self._states))

    def _count(self) -> int:
        return len(self._states) + sum(map(len, self._shards.values()))

    def _sweep(self, now: int) -> None:
        """A few parts. The next requests go on with the rest."""
        swept = 0
        if not self._unswept:
            swept, self._unswept = len(self._states), list(self._shards)
            self._states = _unexpired(self._states, now)
        while self._unswept and swept < _KEYS_SWEPT_AT_A_TIME:
            shard = self._shards.pop(number := self._unswept.pop(), {})
            swept += len(shard)
            if live := _unexpired(shard, now):
                self._shards[number] = live
        if not self._unswept:
            # Coming back when about half have expired keeps the cost for each request constant.
            part = next(iter(self._shards.values()), self._states)
            sample = islice(part.values(), 0, None, len(part) // 64 + 1)
            lives = sorted(expiry_of(state) - now for state in sample) or [0]
            self._sweep_at = now + min(max(lives[len(lives) // 2], _SOONEST_SWEEP), _LATEST_SWEEP)

    def _make_room(self, in_hand: Container[str], now: int) -> bool:
        """From the fullest shards, whose first keys are about as old as any. False if it cannot."""
        fullest = sorted(self._shards.values(), key=len)[-4:]
        if sum(self._thin(part, in_hand, now) for part in fullest):
            return True
        return bool(self._thin(self._states, in_hand, now) or self._thin(self._states, (), now))

    def _thin(self, part: _Part, in_hand: Container[str], now: int) -> int:
        """Drop what has expired, and then enough to make a tenth, which pays for the pass."""
        wanted = len(part) // 10 + 1
        dropped = [key for key, state in part.items() if expiry_of(state) <= now]
        weights = {
            key: weight
            for key, state in part.items()
            if (weight := _weigh(state)) < _NEVER_EVICTED
            if expiry_of(state) > now and key not in in_hand
        }
        # The heavier half is spared, and no more: a store that was filled with heavy keys would
        # otherwise forget each new client at once, and so never refuse one.
        heaviest = sorted(weights.values())[(len(weights) - 1) // 2] if weights else 0
        evictable = (key for key, weight in weights.items() if weight <= heaviest)
        if live := list(islice(evictable, max(wanted - len(dropped), 0))):
            self._warn(now)
        for key in dropped + live:
            del part[key]
        return len(dropped) + len(live)

    def _warn(self, now: int) -> None:
        if now >= self._warn_at:
            self._warn_at = now + _WARN_EVERY
            log.warning(
                "The memory store is full at %d keys, and is forgetting clients that have used "
                "little. If it is your limiter's store, raise MemoryStore(max_keys=...).",
                self._max_keys,
            )


def _weigh(state: bytes) -> int:
    return _WEIGHTS.get(type(state)) or weigh_state(state)


def _unexpired(part: _Part, now: int) -> _Part:
    """A new dict, since one that keys are deleted from never shrinks."""
    return {key: state for key, state in part.items() if expiry_of(state) > now}
