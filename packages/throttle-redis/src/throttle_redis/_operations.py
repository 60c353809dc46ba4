"""The store's four operations, as steps."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from redis.exceptions import ClusterCrossSlotError, NoScriptError

from throttle_core import Batch, Outcome, advance

from ._script import BY_HASH, IN_FULL, script_call, states_in, swap_call
from ._steps import Steps, command
from ._topology import Topology


def apply(topology: Topology, batch: Batch) -> Steps[Outcome]:
    if len(batch.keys) == 1 and (swap := (change := batch.changes[0]).swap):
        call = swap_call(batch.keys[0], *swap, change.period)
        return advance(batch, [(yield from topology.send(batch.keys[0], call, batch.now)) or None])
    if len(topology.shards(batch.keys)) == 1:
        try:
            return advance(batch, (yield from _run_script(topology, batch)))
        except ClusterCrossSlotError:
            topology.has_slots = True  # One endpoint that is a cluster behind. Nothing has run.
    return (yield from _apply_shard_by_shard(topology, batch, topology.shards(batch.keys)))


def get(topology: Topology, keys: Sequence[str], now: int) -> Steps[list[bytes | None]]:
    states: dict[str, bytes | None] = {}
    for shard, found in (yield from _to_each_shard(topology, b"MGET", keys, now)):
        states.update(zip(shard, found, strict=True))
    return [states[key] for key in keys]


def delete(topology: Topology, keys: Sequence[str]) -> Steps[None]:
    yield from _to_each_shard(topology, b"DEL", keys, None)


def clear(topology: Topology, prefix: str) -> Steps[None]:
    pattern = (re.sub(r"[\\*?\[\]]", r"\\\g<0>", prefix) + "*").encode()
    for node in (yield from topology.primaries()):
        cursor = None
        while cursor != b"0":
            scan = command(b"SCAN", cursor or b"0", b"MATCH", pattern, b"COUNT", b"1000")
            cursor, found = yield node, scan, 1
            # Our keys are ASCII, so any other under the prefix is not ours to delete.
            yield from delete(topology, [key.decode() for key in found if key.isascii()])


def _to_each_shard(
    topology: Topology, name: bytes, keys: Sequence[str], now: int | None
) -> Steps[list[tuple[Sequence[str], Any]]]:
    replies, had_slots = [], topology.has_slots
    try:
        for shard in topology.shards(keys):
            packed = command(name, *map(str.encode, shard))
            replies.append((shard, (yield from topology.send(shard[0], packed, now))))
    except ClusterCrossSlotError:
        if had_slots:
            raise
        topology.has_slots = True
        return (yield from _to_each_shard(topology, name, keys, now))
    return replies


def _run_script(topology: Topology, batch: Batch) -> Steps[list[bytes | None]]:
    try:
        reply = yield from topology.send(batch.keys[0], script_call(BY_HASH, batch), batch.now)
    except NoScriptError:
        # Nothing ran, so this is no resend. EVAL also puts the script back in the cache.
        reply = yield from topology.send(batch.keys[0], script_call(IN_FULL, batch), batch.now)
    return states_in(reply)


def _apply_shard_by_shard(
    topology: Topology, batch: Batch, shards: Sequence[Sequence[str]]
) -> Steps[Outcome]:
    """Charge each in turn, and refund if one refuses. This never admits too many."""
    change_of = dict(zip(batch.keys, batch.changes, strict=True))
    before: dict[str, bytes | None] = {}
    charged: list[Outcome] = []
    refused = False
    try:
        for keys in shards:
            changes = [change_of[key] for key in keys]
            if refused:
                # Still asked: its wait may be the longest, and it may start a ban.
                changes = [change.as_check() for change in changes]
            part = Batch(keys, changes, batch.now)
            states = yield from _run_script(topology, part)
            before.update(zip(keys, states, strict=True))
            charged.append(advance(part, states))
            refused = refused or not charged[-1].admitted
    except Exception:
        yield from _refund(topology, charged)
        raise
    if refused:
        yield from _refund(topology, charged)
    return advance(batch, [before[key] for key in batch.keys])


def _refund(topology: Topology, charged: list[Outcome]) -> Steps[None]:
    # A refund that fails leaves a count too high. Raising would let a refused request through.
    with suppress(Exception):
        for outcome in charged:
            if (refund := outcome.undo()).keys:
                yield from _run_script(topology, refund)
