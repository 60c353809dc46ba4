"""What an adapter needs to queue a request and keep its slots. See docs/writing-an-adapter.md.

The core has no event loop and no thread of its own: each of these is handed the means.
"""

from .._processes import PerProcess
from .._signatures import read_signature
from .._stores.timeouts import choose_timeout
from ._async import apply_or_undo
from ._holder import LimiterHolder
from ._inbox import Inbox
from ._keeper import Keeper
from ._owed import OwedReleases

__all__ = [
    "Inbox",
    "Keeper",
    "LimiterHolder",
    "OwedReleases",
    "PerProcess",
    "apply_or_undo",
    "choose_timeout",
    "read_signature",
]
