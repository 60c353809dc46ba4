"""States as bytes. This is stored format version 1: every later release must read it.

    counts   0xC1, then expiry, current, previous      expiry = the window's start + two periods
    mark     0xF5, then expiry                         a ban, or counts that were all given back

Numbers are big-endian signed 64-bit, except that two counts below 256 take one unsigned byte each,
which saves most clients 16 bytes of Redis's memory.

Neither tag can begin UTF-8 text, and whatever has another tag or length is read as no state at
all, so a foreign value under our key is simply replaced.
"""

from struct import Struct

COUNTS_TAG = 0xC1
MARK_TAG = 0xF5

SMALL_COUNTS = Struct(">BqBB")
LARGE_COUNTS = Struct(">Bqqq")
COUNTS_BY_SIZE = {layout.size: layout for layout in (SMALL_COUNTS, LARGE_COUNTS)}
_MARK = Struct(">Bq")

unpack_expiry = Struct(">xq").unpack_from


def mark(until: int) -> bytes:
    return _MARK.pack(MARK_TAG, until)


def banned_until(state: bytes | None, now: int) -> int:
    """When the ban in this state ends, or `now` if there is none."""
    if state is None or len(state) != _MARK.size or state[0] != MARK_TAG:
        return now
    until: int = unpack_expiry(state)[0]
    return max(until, now)
