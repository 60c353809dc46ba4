"""Helpers for stores, adapters and monitors.

See docs/extending.md.
The core has no event loop and no thread of its own: each of these is handed the means.
"""

from .._base.checks import read_signature
from .._base.lines import Line, Lines, Waiter
from .._base.processes import PerProcess
from .._base.rates import choose_timeout
from .._wrapping import LimiterHolder
from ._keeper import Keeper, apply_or_undo
from ._owed import OwedReleases
from ._verdicts import Verdict, is_further_check, list_verdicts

__all__ = [
    "Keeper",
    "LimiterHolder",
    "Line",
    "Lines",
    "OwedReleases",
    "PerProcess",
    "Verdict",
    "Waiter",
    "apply_or_undo",
    "choose_timeout",
    "is_further_check",
    "list_verdicts",
    "read_signature",
]
