"""What an adapter needs to queue a request and keep its slots. See docs/writing-an-adapter.md.

The core has no event loop and no thread of its own: each of these is handed the means.
"""

from .._base.checks import read_signature
from .._base.processes import PerProcess
from .._base.rates import choose_timeout
from .._wrapping import LimiterHolder
from ._inbox import Inbox
from ._keeper import Keeper, apply_or_undo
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
