"""The facts of one call. A decision shows them, and a receipt settles them."""

from dataclasses import dataclass

from .._clients.keys import Key
from .._counting.advance import Tally
from .._http.request import RequestInfo
from .._planning.plan import Plan
from .._stores.fail_safe import FailSafeStore


@dataclass(slots=True, eq=False)
class Verdict:
    plan: Plan
    asked: RequestInfo | Key
    now: int
    store: FailSafeStore
    tally: Tally | None
    """None if nothing was counted."""
    allowed: bool
    degraded: bool = False
