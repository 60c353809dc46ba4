"""Waiting a request's turn, and keeping its places until it ends. See docs/writing-an-adapter.md.

The core has no event loop and never sleeps: each of these is handed the means.
"""

from ._blocking import HeldBody, wait
from ._on_a_loop import Keeper, apply_or_undo

__all__ = ["HeldBody", "Keeper", "apply_or_undo", "wait"]
