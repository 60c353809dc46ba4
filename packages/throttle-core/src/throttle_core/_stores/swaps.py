"""What is written by compare-and-swap, which every store can do: shared values and manual bans."""

from collections.abc import Callable, Iterable

from .._base.errors import ConfigError, bad_option
from .._base.rates import Duration, parse_duration
from .._counting.advance import Outcome
from .._counting.ban import Ban
from .._counting.batch import Batch, Change
from .._counting.counter import HEAD, LARGEST_STATE, expiry_of, is_mark, mark
from .guard import DirectStore
from .protocol import Steps, arun, run

_TAG = 0xFD  # A shared value's state is this tag, the expiry, and then the bytes.
_LARGEST_VALUE = LARGEST_STATE - HEAD.size


class SharedValue:
    """A value of up to 99,991 bytes in the limiter's store, for monitors and other plugins.

    `limiter.clear()` forgets it. Each call raises `StoreError` if the store does not answer, and
    such a failure never makes the limiter take the store for down.
    """

    def __init__(self, store: DirectStore, key: str, read_clock: Callable[[], int]) -> None:
        self._store, self._key, self._read_clock = store, key, read_clock

    def get(self) -> bytes | None:
        """Return the value, or None if there is none or it has expired."""
        return run(self._get())

    async def aget(self) -> bytes | None:
        """The async version of `get`."""
        return await arun(self._get())

    def swap(self, old: bytes | None, new: bytes, ttl: Duration) -> bool:
        """Atomically replace the value by `new`, if it is still `old`.

        Args:
            old: What `get` returned.
            new: The new value.
            ttl: How long the new value lasts: seconds, a `timedelta`, or text like "15m".

        Returns:
            False if somebody else has changed the value. Then `get` it again, and try again.

        Raises:
            ConfigError: `new` is not bytes or is too large, or `ttl` cannot be used.
        """
        return run(self._swap(old, new, ttl))

    async def aswap(self, old: bytes | None, new: bytes, ttl: Duration) -> bool:
        """The async version of `swap`."""
        return await arun(self._swap(old, new, ttl))

    def _get(self) -> Steps[bytes | None]:
        now = self._read_clock()
        return _read_value((yield from self._store.get(self._key, now)), now)

    def _swap(self, old: bytes | None, new: bytes, ttl: Duration) -> Steps[bool]:
        if not isinstance(new, bytes):
            raise bad_option("new", type(new), "use bytes")
        if len(new) > _LARGEST_VALUE:
            raise ConfigError(
                f"a shared value has at most {_LARGEST_VALUE:,} bytes, not {len(new):,}"
            )
        now, life = self._read_clock(), parse_duration("ttl", ttl)
        # The store compares whole states, so the present one's expiry has to be read first.
        state = yield from self._store.get(self._key, now)
        while _read_value(state, now) == old:
            change = Change("swap", "", life, swap=(state, HEAD.pack(_TAG, now + life) + new))
            outcome = yield from self._store.apply(Batch([self._key], [change], now))
            if outcome.admitted or outcome.before[0] == state:
                return outcome.admitted
            state = outcome.before[0]
        return False


def _read_value(state: bytes | None, now: int) -> bytes | None:
    if state is None or len(state) < HEAD.size or state[0] != _TAG or expiry_of(state) <= now:
        return None
    return state[HEAD.size :]


MANUAL_SUFFIX = "-manual"
"""Under `count_if` a refund lifts a ban, in case the refunded request helped to start it. A ban's
bytes cannot say who started it, so a manual ban then has a copy, from which it is restored."""
_MOST_TRIES = 100

Apply = Callable[[Batch], Steps[Outcome | None]]


def lengthen_bans(apply: Apply, keys: Iterable[str], until: int, now: int) -> Steps[bool]:
    """Make the ban under each key last until then at least. False if the store was not reached."""
    for key in keys:
        state = None
        for _ in range(_MOST_TRIES):
            swap = Change("swap", "", until - now, swap=(state, mark(until)))
            if (outcome := (yield from apply(Batch([key], [swap], now)))) is None:
                return False
            (state,) = outcome.before
            if outcome.admitted or (state and is_mark(state) and expiry_of(state) >= until):
                break
        else:
            return False
    return True


def restore_manual_bans(apply: Apply, outcome: Outcome) -> Steps[dict[str, bytes]]:
    """Put back each manual ban that a refund has lifted, and return those bans' states."""
    now, restored = outcome.batch.now, {}
    for key, _, _ in outcome.writes:
        change = outcome.batch.changes[outcome.batch.keys.index(key)]
        if change.kind == "unban":
            look = Change("ban", change.rule, 0)
            found = yield from apply(Batch([key + MANUAL_SUFFIX], [look], now))
            if found and (copy := Ban(look, found.before[0], now)).refuses():
                yield from lengthen_bans(apply, [key], copy.until, now)
                restored[key] = mark(copy.until)
    return restored
