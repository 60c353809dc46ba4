"""Rate limits for a FastAPI app, its routers and its endpoints."""

from throttle_starlette import charge, get_decision, get_limiter, login_attempt, peek

from ._limit import exempt, limit
from ._refusal import Refused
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
