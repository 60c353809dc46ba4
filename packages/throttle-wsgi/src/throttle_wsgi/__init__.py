"""The rate limiter in front of a WSGI app."""

from ._middleware import ThrottleMiddleware

__all__ = ["ThrottleMiddleware"]
