"""What a package for a framework that is built on Starlette needs, as `throttle-fastapi` does.

An app needs none of this. Subclass `StarletteSite`, and pass that to `set_up` in your `Throttle`.
"""

from ._endpoints import find_connection, put_limit_on, wrap_endpoint
from ._errors import SocketRefused
from ._routing import Node, build_node
from ._site import StarletteSite
from ._throttle import set_up
from ._visit import find_current_connection, get_visit

__all__ = [
    "Node",
    "SocketRefused",
    "StarletteSite",
    "build_node",
    "find_connection",
    "find_current_connection",
    "get_visit",
    "put_limit_on",
    "set_up",
    "wrap_endpoint",
]
