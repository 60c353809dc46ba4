"""Rate limits for a Flask app, its blueprints and its views."""

from ._limit import charge, exempt, get_decision, get_limiter, limit, peek
from ._login import login_attempt
from ._throttle import Throttle
from ._visit import Refused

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
