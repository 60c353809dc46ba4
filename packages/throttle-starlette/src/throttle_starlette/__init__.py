"""Rate limits for a Starlette app, its mounts and its endpoints."""

from ._calls import charge, get_decision, get_limiter, peek
from ._errors import Refused
from ._limit import exempt, limit
from ._login import login_attempt
from ._throttle import Throttle

__all__ = [
    "Refused",
    "Throttle",
    "charge",
    "exempt",
    "get_decision",
    "get_limiter",
    "limit",
    "login_attempt",
    "peek",
]
