"""The places that a request holds, by its first call and those that joined it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from threading import Lock

from .._counting.advance import Tally
from .._counting.batch import Batch, Change, doing
from .._stores.steps import Steps
from .verdict import Verdict


@dataclass(slots=True, eq=False)
class _Lease:
    verdict: Verdict
    key: str
    change: Change
    expires: int
    is_renewing: bool = False


class Leases:
    """Each is given back once, whichever threads or tasks ask, and even while it is renewed."""

    def __init__(self) -> None:
        self._lock = Lock()
        self._held: list[_Lease] = []

    def add(self, verdict: Verdict) -> None:
        charges = verdict.tally.charges() if verdict.tally else {}
        with self._lock:
            self._held += [
                _Lease(verdict, key, counter.change, counter.stamp)
                for key, counter in charges.items()
                if counter.change.at_once and counter.change.amount
            ]

    def shortest(self, verdict: Verdict) -> int | None:
        return min((lease.change.period for lease in self._of(verdict)), default=None)

    def release(self, verdict: Verdict, now: int) -> Steps[bool]:
        with self._lock:
            leases = self._of(verdict)
            self._held = [lease for lease in self._held if lease not in leases]
            # Only whoever is renewing one will know its expiry, so that one is left to them.
            idle = [lease for lease in leases if not lease.is_renewing]
        given_back = yield from self._settle(idle, -1, now)
        return bool(leases) and given_back

    def renew(self, verdict: Verdict, now: int) -> Steps[bool]:
        with self._lock:
            leases = self._of(verdict)
            idle = [lease for lease in leases if not lease.is_renewing]
            for lease in idle:
                lease.is_renewing = True
        try:
            renewed = yield from self._settle(idle, +1, now)
        finally:
            with self._lock:
                for lease in idle:
                    lease.is_renewing = False
                released = [lease for lease in idle if lease not in self._held]
        yield from self._settle(released, -1, now)
        return bool(leases) and renewed

    def _of(self, verdict: Verdict) -> list[_Lease]:
        return [lease for lease in self._held if lease.verdict.is_part_of(verdict)]

    def _settle(self, leases: Sequence[_Lease], sign: int, now: int) -> Steps[bool]:
        """One call to the store for each that took places. True if all were still held."""
        live = [lease for lease in leases if not _has_lapsed(lease, now)]
        settled = 0
        for verdict in dict.fromkeys(lease.verdict for lease in live):
            own = [lease for lease in live if lease.verdict is verdict]
            changes = [_settlement(lease, sign) for lease in own]
            batch = Batch([lease.key for lease in own], changes, now)
            tally = yield from verdict.amend(batch)
            settled += _note(own, tally) if tally else 0
        return settled == len(leases)


def _has_lapsed(lease: _Lease, now: int) -> bool:
    if 0 < lease.expires <= now:
        lease.verdict.store.warn_once(
            f"A request outlasted the lease of rule {lease.change.rule!r} and lost its place, so "
            "more ran at once than the rule allows. Raise its lease=."
        )
    return lease.expires <= now


def _settlement(lease: _Lease, sign: int) -> Change:
    change = doing("settle", lease.change)
    return replace(change, amount=sign * change.amount, window=lease.expires)


def _note(leases: Sequence[_Lease], tally: Tally) -> int:
    """How many were found. One that was not, as after a reset, is never looked for again."""
    found = {key for key, _, _ in tally.writes}
    for lease, counter in zip(leases, tally.counters, strict=True):
        lease.expires = getattr(counter, "stamp", 0) if lease.key in found else 0
    return len(found)
