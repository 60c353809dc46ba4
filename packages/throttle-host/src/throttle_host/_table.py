"""The states in a server's LMDB file. Each function here runs inside one transaction.

A key is two bytes that scatter the clients, the limiter's name, and the limiter's own key. So any
run of keys is a fair sample of them all. A value is the state's weight, when it was written, when
it expires, and the state. Those times are the system's monotonic clock, which all processes share
and which no limiter's `clock=` can move.
"""

from binascii import crc_hqx
from collections.abc import Sequence
from itertools import chain, islice
from os import urandom
from struct import Struct
from typing import Any

from throttle_core import Batch, Outcome, advance

_HEAD = Struct("<Bfd")
_SHORTEST_LIFE = 1000  # As in Redis: a state outlives a very short period.
_NEVER_EVICTED = 4
_SAMPLE = 256
_CLEARED_AT_A_TIME = 5000

Transaction = Any


def encode_key(limiter: bytes, key: str) -> bytes:
    """One client's keys stay together, so that a request usually changes only one page."""
    encoded = key.encode()
    return crc_hqx(encoded.partition(b"}")[0], 0).to_bytes(2) + limiter + encoded


def encode_value(state: bytes, time_to_live: float, weight: int, clock: float) -> bytes:
    return _HEAD.pack(weight, clock, clock + max(time_to_live, _SHORTEST_LIFE) / 1000) + state


def apply(txn: Transaction, clock: float, limiter: bytes, batch: Batch) -> Outcome:
    keys, states = {}, []
    for key in batch.keys:
        keys[key] = encode_key(limiter, key)
        states.append(_read(txn.get(keys[key]), clock))
    outcome = advance(batch, states)
    for write in outcome.writes:
        key, state, time_to_live = write
        txn.put(keys[key], encode_value(state, time_to_live, outcome.weigh(write), clock))
    return outcome


def get(txn: Transaction, clock: float, limiter: bytes, keys: Sequence[str]) -> list[bytes | None]:
    return [_read(txn.get(encode_key(limiter, key)), clock) for key in keys]


def delete(txn: Transaction, clock: float, limiter: bytes, keys: Sequence[str]) -> None:
    for key in keys:
        txn.delete(encode_key(limiter, key))


def clear(txn: Transaction, clock: float, limiter: bytes, part: tuple[str, bytes]) -> bytes | None:
    """Delete the keys with a prefix, among a few from a start. Return the next start, if any."""
    wanted, cursor = limiter + part[0].encode(), txn.cursor()
    if not cursor.set_range(part[1]):
        return None
    keys: list[bytes] = list(islice(cursor.iternext(values=False), _CLEARED_AT_A_TIME))
    for key in keys:
        if key.startswith(wanted, 2):
            txn.delete(key)
    return keys[-1] if len(keys) == _CLEARED_AT_A_TIME else None


def thin(txn: Transaction, clock: float, is_full: bool) -> bool:
    """Drop what has expired from a sample and, if full, enough to make a quarter of it.

    As in the memory store, the oldest of the lighter half go. Returns whether any was still live.
    """
    cursor = txn.cursor()
    onwards = cursor.iternext() if cursor.set_range(urandom(2)) else ()
    sample = dict(islice(chain(onwards, txn.cursor().iternext()), _SAMPLE))
    dropped, live = [], []
    for key, value in sample.items():
        weight, written, expires = _HEAD.unpack_from(value)
        if expires <= clock:
            dropped.append(key)
        elif is_full and weight < _NEVER_EVICTED:
            live.append((written, weight, key))
    evicted = []
    if live:
        heaviest = sorted(weight for _, weight, _ in live)[(len(live) - 1) // 2]
        evicted = [key for _, weight, key in sorted(live) if weight <= heaviest]
        del evicted[max(len(sample) // 4 + 1 - len(dropped), 0) :]
    for key in dropped + evicted:
        txn.delete(key)
    return bool(evicted)


def _read(value: bytes | None, clock: float) -> bytes | None:
    return value[_HEAD.size :] if value and _HEAD.unpack_from(value)[2] > clock else None
