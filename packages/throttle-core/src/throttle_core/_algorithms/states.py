"""What all stored states share. This is format 1, which every later release must read.

A state begins with a tag, which says whose it is, and its expiry. Numbers are big-endian, and times
are signed 64-bit milliseconds. No tag can begin UTF-8 text, and a state with another tag or length
is read as none at all, so a foreign value under our key is simply replaced.

A mark is a state with nothing more: a ban, or what stands where everything was given back.
"""

from struct import Struct

Stored = tuple[bytes, int]
"""A state, and its time to live in milliseconds."""

MAX_COUNT = 10**15
"""Counts stop here, far above any limit and low enough for Lua's doubles to stay exact."""

LARGEST_STATE = 100_000
LASTING_TAG = 0xFB
"""That of the controls, which no store may drop to make room."""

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
