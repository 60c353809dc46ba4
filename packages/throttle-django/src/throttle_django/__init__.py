"""Rate limits for a Django site and its views. `throttle_django.drf` has throttles for DRF."""

from ._calls import acharge, apeek, charge, get_decision, get_limiter, peek
from ._errors import Refused
from ._limit import exempt, limit
from ._login import LoginGuard, alogin_attempt, login_attempt
from ._middleware import ThrottleMiddleware

__all__ = [
    "LoginGuard",
    "Refused",
    "ThrottleMiddleware",
    "acharge",
    "alogin_attempt",
    "apeek",
    "charge",
    "exempt",
    "get_decision",
    "get_limiter",
    "limit",
    "login_attempt",
    "peek",
]
