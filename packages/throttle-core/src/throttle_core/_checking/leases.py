"""The slots that a request holds. Each is released once, whoever asks, even while it is renewed."""

from dataclasses import dataclass, replace
from functools import partial

from .._counting.advance import Outcome
from .._counting.batch import Batch, Change, with_action
from .._stores.guard import GuardedStore
from .._stores.protocol import Steps, do_all
from .decision import Decision

_MOST_IN_DOUBT = 10


@dataclass(slots=True, eq=False)
class _Lease:
    store: GuardedStore
    is_local: bool
    """It was taken during an outage, in this process's own counts."""
    key: str
    change: Change
    expiries: list[int]
    """Its own, and then those that it may have, from renewals that got no answer."""
    is_renewing: bool = False
    is_released: bool = False


def list_leases(call: Decision) -> list[_Lease]:
    if call._outcome is None or not any(change.at_once for change in call._batch.changes):
        return []
    return [
        _Lease(call._store, call._degraded, key, counter.change, [counter.stamp])
        for key, counter in call._outcome._find_charged().items()
        if counter.change.at_once and counter.change.amount
    ]


def release(decision: Decision, now: int) -> Steps[bool]:
    leases: list[_Lease] = []
    idle = []
    for call in decision._list_calls():
        with call._store.lock.get():
            for lease in call._leases:
                lease.is_released = True
                leases.append(lease)
                # Only whoever is renewing one will know its expiry, so that one is left to them.
                idle += [] if lease.is_renewing else [lease]
            call._leases = ()
    released = yield from do_all([_release(lease, now) for lease in idle])
    return bool(leases) and released


def renew(decision: Decision, now: int) -> Steps[bool]:
    leases = [lease for call in decision._list_calls() for lease in call._leases]
    claimed = [lease for lease in leases if _claim(lease)]
    try:
        renewed = yield from do_all(_renew(lease, now) for lease in claimed)
    finally:
        left_to_us = [lease for lease in claimed if _hand_back(lease)]
    yield from do_all([_release(lease, now) for lease in left_to_us])
    return bool(leases) and renewed


def _claim(lease: _Lease) -> bool:
    with lease.store.lock.get():
        is_ours = not (lease.is_renewing or lease.is_released)
        lease.is_renewing |= is_ours
    return is_ours


def _hand_back(lease: _Lease) -> bool:
    """Returns whether somebody has asked for its release meanwhile."""
    with lease.store.lock.get():
        lease.is_renewing = False
        return lease.is_released


def _renew(lease: _Lease, now: int) -> Steps[bool]:
    """False if the slot is lost, or the store is down."""
    lease.expiries = [expiry for expiry in lease.expiries if expiry > now]
    while lease.expiries:
        expiry = lease.expiries[-1]
        renewed = max(now + lease.change.period, expiry)
        # Before the call: one that times out or is cancelled may have been made all the same.
        lease.expiries[1:] = [*lease.expiries[1:][-_MOST_IN_DOUBT:], renewed]
        if (outcome := (yield from _settle(lease, lease.change.amount, expiry, now))) is None:
            return False
        if outcome.writes:
            lease.expiries = [renewed]
            return True
        del lease.expiries[-2:]
    _warn_of_lost_slot(lease)
    return False


def _release(lease: _Lease, now: int, is_late: bool = False) -> Steps[bool]:
    """False if the slot is lost, or the store is down."""
    lease.expiries = [expiry for expiry in lease.expiries if expiry > now]
    while lease.expiries:
        outcome = yield from _settle(lease, -lease.change.amount, lease.expiries[-1], now)
        if outcome is None or outcome.writes:
            lease.store.lines.get().wake_first(lease.key)
            return outcome is not None
        lease.expiries.pop()
    if not is_late:
        _warn_of_lost_slot(lease)
    return False


def _settle(lease: _Lease, amount: int, expiry: int, now: int) -> Steps[Outcome | None]:
    change = replace(with_action("settle", lease.change), amount=amount, window=expiry)
    batch = Batch([lease.key], [change], now)
    if lease.is_local:
        return lease.store.amend_locally(batch)
    return lease.store.amend(batch, partial(_release, lease, is_late=True) if amount < 0 else None)


def _warn_of_lost_slot(lease: _Lease) -> None:
    lease.store.warn_once(
        f"A request was running under rule {lease.change.rule!r}: its slot expired, so the "
        "concurrency limit may have been exceeded. Unless the store was reset, the request ran for "
        "longer than the rule's lease=, so make the lease longer."
    )
