"""One rate limit across servers, through Redis or Valkey."""

from ._store import RedisStore

__all__ = ["RedisStore"]
