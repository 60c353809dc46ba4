"""A web console for a limiter: see who is being refused, look a client up, and act."""

from ._mounting import django_urls, mount
from ._server import ConsoleServer

__all__ = ["ConsoleServer", "django_urls", "mount"]
