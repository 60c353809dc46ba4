"""The store's operations, as steps."""

import re
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from time import monotonic
from typing import Any

from redis.exceptions import AskError, ClusterCrossSlotError, NoScriptError, TryAgainError

from throttle_core import Batch, Outcome, advance

from ._resp import command
from ._script import BY_HASH, IN_FULL, script_call, states_in, swap_call
from ._steps import LONGEST_CLEANUP, NotSent, Owe, Steps, is_turned_away, is_unsent
from ._topology import Topology

States = list[bytes | None]

_IS_ABOUT_SLOTS = attrgetter("at_once")
_PAUSE_BEFORE_RETRY = 0.1
_DID_NOT_RUN = NotSent, NoScriptError, AskError, TryAgainError  # MOVED is an AskError too.


def apply(topology: Topology, batch: Batch, owe: Owe) -> Steps[States]:
    """Make a batch's changes, and return the states that its keys had before."""
    keys, now, was_sharded = batch.keys, batch.now, topology.is_sharded
    if len(keys) == 1:
        if swap := batch.changes[0].swap:
            packed = swap_call(keys[0], *swap, batch.changes[0].period)
            return [(yield from topology.send(keys[0], packed, now)) or None]
    elif len(shards := topology.shards(keys)) != 1:
        return (yield from _apply_shard_by_shard(topology, batch, shards, owe))
    has_slots = any(map(_IS_ABOUT_SLOTS, batch.changes))
    on_late = partial(_handle_late_reply, owe, batch) if has_slots else None
    try:
        try:
            reply = yield from topology.send(keys[0], script_call(BY_HASH, batch), now, on_late)
        except NoScriptError:
            # Nothing ran, so this is no resend. EVAL also puts the script back in the cache.
            reply = yield from topology.send(keys[0], script_call(IN_FULL, batch), now, on_late)
    except ClusterCrossSlotError:
        if was_sharded:
            raise
        topology.is_sharded = True  # The endpoint has a cluster behind it. Nothing has run.
        return (yield from apply(topology, batch, owe))
    except Exception as error:
        # The limiter itself repeats a release for which no connection could be made.
        if has_slots and is_turned_away(error) and not is_unsent(error):
            _release_later(owe, batch)
        raise
    return states_in(reply)


def get(topology: Topology, keys: Sequence[str], now: int) -> Steps[States]:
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
            cursor, found = yield node, scan, 1, None
            # Our keys are ASCII, so any other under the prefix is not ours to delete.
            yield from delete(topology, [key.decode() for key in found if key.isascii()])


def send_release(topology: Topology, owe: Owe, batch: Batch, until: float) -> Steps[None]:
    """Make a release that is owed. It is owed again only if it is certain not to have run."""
    if monotonic() >= until:
        return
    on_late = partial(_handle_late_reply, owe, batch, until=until)
    try:
        yield from topology.send(batch.keys[0], script_call(IN_FULL, batch), None, on_late)
    except Exception as error:
        if is_turned_away(error) or is_unsent(error):
            yield _PAUSE_BEFORE_RETRY
            owe(batch, until)


def _handle_late_reply(owe: Owe, batch: Batch, reply: Any, until: float | None = None) -> None:
    """Give back the slots that a call would strand, after it has timed out or was cancelled."""
    if isinstance(reply, bytes):
        _release_later(owe, advance(batch, states_in(reply)).undo())
    elif isinstance(reply, _DID_NOT_RUN) or is_turned_away(reply):
        _release_later(owe, batch, until)


def _release_later(owe: Owe, batch: Batch, until: float | None = None) -> None:
    owe(batch, until or monotonic() + LONGEST_CLEANUP)


def _to_each_shard(
    topology: Topology, name: bytes, keys: Sequence[str], now: int | None
) -> Steps[list[tuple[Sequence[str], Any]]]:
    replies, was_sharded = [], topology.is_sharded
    try:
        for shard in topology.shards(keys):
            packed = command(name, *map(str.encode, shard))
            replies.append((shard, (yield from topology.send(shard[0], packed, now))))
    except ClusterCrossSlotError:
        if was_sharded:
            raise
        topology.is_sharded = True
        return (yield from _to_each_shard(topology, name, keys, now))
    return replies


def _apply_shard_by_shard(
    topology: Topology, batch: Batch, shards: Sequence[Sequence[str]], owe: Owe
) -> Steps[States]:
    """Charge each shard in turn, and refund if one refuses. This never admits too many."""
    untried = dict(zip(batch.keys, batch.changes, strict=True))
    before: dict[str, bytes | None] = {}
    charged: list[Outcome] = []
    refused = False
    try:
        for keys in shards:
            changes = [untried.pop(key) for key in keys]
            if refused:
                # Still asked: its wait may be the longest, and it may start a ban.
                changes = [change.as_check() for change in changes]
            part = Batch(keys, changes, batch.now)
            states = yield from apply(topology, part, owe)
            before.update(zip(keys, states, strict=True))
            charged.append(advance(part, states))
            refused = refused or not charged[-1].admitted
    except BaseException as error:
        _release_later(owe, Batch(list(untried), list(untried.values()), batch.now))
        if isinstance(error, Exception):
            yield from _refund(topology, charged, owe)
        else:  # The caller was cancelled, and carries out no more steps.
            for outcome in charged:
                _release_later(owe, outcome.undo())
        raise
    if refused:
        yield from _refund(topology, charged, owe)
    return [before[key] for key in batch.keys]


def _refund(topology: Topology, charged: list[Outcome], owe: Owe) -> Steps[None]:
    refunds = [outcome.undo() for outcome in charged]
    try:
        # A refund that fails leaves a count too high. Raising would let a refused request through.
        with suppress(Exception):
            while refunds:
                yield from apply(topology, refunds.pop(0), owe)
    finally:
        for refund in refunds:
            _release_later(owe, refund)
