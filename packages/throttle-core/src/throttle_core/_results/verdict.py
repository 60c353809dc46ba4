"""The facts of one call. A decision shows them, and a receipt settles them."""

from dataclasses import dataclass

from .._counting.advance import Tally
from .._http.request import RequestInfo
from .._planning.plan import Plan
from .._stores.fail_safe import FailSafeStore


@dataclass(slots=True, eq=False)
class Verdict:
    plan: Plan
    request: RequestInfo | None
    """None for a bare key."""
    now: int
    store: FailSafeStore
    tally: Tally | None
    """None if nothing was counted."""
    allowed: bool
    degraded: bool = False
    answered: bool = False
    """Its response has begun."""
    shown: Tally | None = None
    """What the headers speak of, where that is more than this call's own counters."""
    within: "Verdict | None" = None

    def is_part_of(self, other: "Verdict") -> bool:
        return self is other or (self.within is not None and self.within.is_part_of(other))
