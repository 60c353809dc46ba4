"""Throttles for Django REST framework, to use in place of those in `rest_framework.throttling`."""

from ._throttles import AnonRateThrottle, ScopedRateThrottle, SimpleRateThrottle, UserRateThrottle

__all__ = ["AnonRateThrottle", "ScopedRateThrottle", "SimpleRateThrottle", "UserRateThrottle"]
