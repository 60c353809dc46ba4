"""What an adapter needs to queue a request and keep its slots. See docs/writing-an-adapter.md.

The core has no event loop and never sleeps: each of these is handed the means.
"""

from .._processes import PerProcess
from .._signatures import read_signature
from .._stores.timeouts import choose_timeout
from ._async import Keeper, apply_or_undo
from ._blocking import HeldBody, wait
from ._inbox import Inbox

__all__ = [
    "HeldBody",
    "Inbox",
    "Keeper",
    "PerProcess",
    "apply_or_undo",
    "choose_timeout",
    "read_signature",
    "wait",
]
