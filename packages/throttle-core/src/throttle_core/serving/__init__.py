"""Helpers for stores, adapters and monitors.

See docs/extending.md.
The core has no event loop and no thread of its own: each of these is handed the means.
"""

from .._base.checks import read_signature
from .._base.lines import Line, Lines, Waiter
from .._base.processes import PerProcess
from .._base.rates import choose_timeout
from .._wrapping import OPTION_VARIABLES, LimiterHolder
from ._keeper import Keeper
from ._loops import apply_or_undo, find_loop, require_loop
from ._monitoring import Verdict, is_further_check, list_verdicts, list_view_rules
from ._owed import OwedReleases

__all__ = [
    "OPTION_VARIABLES",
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
    "find_loop",
    "is_further_check",
    "list_verdicts",
    "list_view_rules",
    "read_signature",
    "require_loop",
]
