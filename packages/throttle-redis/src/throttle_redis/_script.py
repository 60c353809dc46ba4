"""A batch as the arguments of apply.lua, and its reply as states."""

from hashlib import sha1
from importlib.resources import files
from struct import Struct

from throttle_core import Batch

from ._steps import command

_SOURCE = files(__package__).joinpath("apply.lua").read_bytes()
BY_HASH = b"EVALSHA", sha1(_SOURCE, usedforsecurity=False).hexdigest().encode()
IN_FULL = b"EVAL", _SOURCE

_KINDS = {"spend": 0, "check": 1, "settle": 2, "ban": 3, "unban": 4}
_pack_time = Struct("<d").pack
_pack_change = Struct("<BBHdddd").pack


def script_call(how: tuple[bytes, bytes], batch: Batch) -> bytes:
    packed = _pack_time(batch.now)
    rules: dict[str, int] = {}
    for change in batch.changes:
        packed += _pack_change(
            _KINDS[change.kind],
            change.dry_run,
            rules.setdefault(change.rule, len(rules)),
            change.period,
            change.limit,
            change.amount,
            change.window,
        )
    return command(*how, b"%d" % len(batch.keys), *map(str.encode, batch.keys), packed)


def states_in(reply: bytes) -> list[bytes | None]:
    states = []
    start = 0
    while start < len(reply):
        end = start + 1 + reply[start]
        states.append(reply[start + 1 : end] or None)
        start = end
    return states
