"""A batch as the arguments of apply.lua, and its reply as states."""

from functools import lru_cache
from hashlib import sha1
from importlib.resources import files
from struct import Struct

from throttle_core import Batch, Change

from ._steps import command

_SOURCE = files(__package__).joinpath("apply.lua").read_bytes()
BY_HASH = b"EVALSHA", sha1(_SOURCE, usedforsecurity=False).hexdigest().encode()
IN_FULL = b"EVAL", _SOURCE

_KINDS = {"spend": 0, "check": 1, "settle": 2, "ban": 3, "unban": 4}
_CHANGE = Struct("<BBHdddd")
_END = Struct("<d2s")


def script_call(how: tuple[bytes, bytes], batch: Batch) -> bytes:
    return _up_to_the_time(how, tuple(batch.keys), tuple(batch.changes)) + _END.pack(
        batch.now, b"\r\n"
    )


@lru_cache(maxsize=2048)
def _up_to_the_time(
    how: tuple[bytes, bytes], keys: tuple[str, ...], changes: tuple[Change, ...]
) -> bytes:
    """The time comes last, since all the rest is the same for a client's next request."""
    rules: dict[str, int] = {}
    packed = b"".join(
        _CHANGE.pack(
            _KINDS[change.kind],
            change.dry_run,
            rules.setdefault(change.rule, len(rules)),
            change.period,
            change.limit,
            change.amount,
            change.window,
        )
        for change in changes
    )
    return command(*how, b"%d" % len(keys), *map(str.encode, keys), packed + bytes(8))[: -_END.size]


def states_in(reply: bytes) -> list[bytes | None]:
    states = []
    start = 0
    while start < len(reply):
        end = start + 1 + reply[start]
        states.append(reply[start + 1 : end] or None)
        start = end
    return states
