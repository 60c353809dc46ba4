"""The rate limiter in front of an ASGI app."""

from ._middleware import ThrottleMiddleware

__all__ = ["ThrottleMiddleware"]
