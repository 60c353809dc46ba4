"""The interface of an algorithm, and what all stored states share in format 1.

A state begins with a tag, which says whose it is, and its expiry. Numbers are big-endian, and times
are signed 64-bit milliseconds. No tag can begin UTF-8 text, and a state with another tag or length
is read as none at all, so a foreign value under our key is simply replaced.

A mark is a state with nothing more: a ban, or what stands where everything was given back.
"""

from abc import abstractmethod
from struct import Struct

from .batch import Change

Stored = tuple[bytes, int]
"""A state, and its time to live in milliseconds."""

MAX_COUNT = 10**15
"""Counts stop here, far above any limit and low enough for Lua's doubles to stay exact."""

LARGEST_STATE = 100_000
LASTING_TAG = 0xFB
"""That of the controls, which no store may drop to make room."""
REPORTS_TAG = 0xFE
"""That of the thresholds that a client has been told of."""

_MARK_TAG = 0xF5
HEAD = Struct(">Bq")


def expiry_of(state: bytes) -> int:
    expiry: int = HEAD.unpack_from(state)[1]
    return expiry


def mark(until: int) -> bytes:
    return HEAD.pack(_MARK_TAG, until)


def is_mark(state: bytes) -> bool:
    return len(state) == HEAD.size and state[0] == _MARK_TAG


def emptied(now: int) -> Stored:
    """A store's writes cannot delete, so this is a state that has expired already."""
    return mark(now), 1


def bounded(count: int) -> int:
    return min(max(count, 0), MAX_COUNT)


Admitted = tuple[bytes, int, tuple[int, int]]
"""What `stored` gives, and then what `read_standing` gives."""

USUAL_SKEW = 1000
"""How far apart the clocks of servers, or two threads' readings of one clock, may well be."""


class Counter:  # Not an ABC, for which `isinstance` is slow. mypy checks the abstract methods.
    """One client's count under one rate: a stored state, brought up to `now`.

    Times are whole milliseconds, and the arithmetic is in integers. Every algorithm keeps these:

    - Left alone, `used` never rises. That is what lets a refusal name its exact wait.
    - A clock that is behind the one that wrote the state gains nothing.
    - A time to live is bounded, so that what a clock far ahead wrote cannot stay for good.
    """

    __slots__ = ("change", "now", "used")

    change: Change
    now: int
    used: int
    delay = 0
    """How long the change's amount has to queue, where it may."""

    @abstractmethod
    def __init__(self, change: Change, state: bytes | None, now: int) -> None: ...

    @classmethod
    def admit(cls, change: Change, state: bytes | None, now: int) -> Admitted | None:
        """Spend a change that is alone in its batch, in one step. None if it does not fit."""
        counter = cls(change, state, now)
        if counter.refuses() or counter.lead > USUAL_SKEW:
            return None
        counter.spend(change.amount)
        return *counter.stored(), counter.read_standing()

    def read_standing(self) -> tuple[int, int]:
        """What remains, and the time of the reset: if nothing does, when there will be one unit."""
        capacity = self.change.capacity
        if self.used < capacity:
            return capacity - self.used, self.resets_at()
        return 0, self.fits_at(capacity - 1) if capacity else self.resets_at()

    def refuses(self) -> bool:
        """Whether the change's amount is more than there is room for."""
        amount = self.change.amount
        return amount > 0 and self.used + amount > self.change.capacity

    @property
    @abstractmethod
    def stamp(self) -> int:
        """Where a charge made now is kept, for its settlement to quote."""

    @property
    def lead(self) -> int:
        """How far the clock that wrote the state is ahead of `now`, as after a step back."""
        return self.stamp - self.now

    @abstractmethod
    def move_back(self, milliseconds: int) -> None:
        """Make it as if everything had happened this much earlier."""

    @abstractmethod
    def spend(self, units: int) -> None: ...

    @abstractmethod
    def settle(self, units: int, stamp: int) -> bool:
        """Change an earlier charge by so many units, and say whether that changed the state.

        If the charge has faded, nothing is given back, but more is still owed: a call that outlasts
        its period is not free.
        """

    @abstractmethod
    def stored(self) -> Stored: ...

    @abstractmethod
    def fits_at(self, room: int) -> int:
        """The first time at which at most `room` units are used, which is less than now are."""

    def admits_at(self) -> int:
        """The first time at which it no longer refuses an amount that can fit."""
        return self.fits_at(self.change.capacity - self.change.amount)

    @abstractmethod
    def resets_at(self) -> int:
        """What `RateLimit-Reset` counts down to while units are left."""
