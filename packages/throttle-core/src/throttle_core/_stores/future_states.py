"""Ends the lock-out that follows when the clock steps back.

A state that was written before the step counts as brand new until the clock catches up. So a
process takes such a state as written when it first refused by it. It changes the stored state only
once the client has waited that out, since a server whose clock is merely ahead may be using it.
"""

from .._algorithms.counter import USUAL_SKEW, Counter
from .._counting.advance import DetailedOutcome
from .._counting.batch import Change

_MAX_KEYS = 100_000


class FutureStates:
    def __init__(self) -> None:
        self._leads: dict[str, tuple[int, int]] = {}
        """For each key, the hash of its state and the lead that it had when it was first seen."""

    def find_swaps(self, refusal: DetailedOutcome) -> dict[str, Change]:
        """For each state from the future that refuses, the swap that would bring it back."""
        swaps = {}
        for key, state, counter in zip(
            refusal.batch.keys, refusal.before, refusal.counters, strict=True
        ):
            if not (state and isinstance(counter, Counter) and counter.used and counter.refuses()):
                continue
            seen, lead = self._leads.get(key, (None, 0))
            # Only after a short step can the clock catch up before the client's wait is over.
            holds = seen == hash(state) and (counter.lead > 0 or lead < counter.change.period)
            if (lead := max(counter.lead, lead if holds else 0)) > USUAL_SKEW:
                if len(self._leads) >= _MAX_KEYS:
                    self._leads.clear()
                self._leads[key] = hash(state), lead
                moved = type(counter)(counter.change, state, counter.now)
                moved.move_back(lead)
                new, time_to_live = moved.stored()
                swaps[key] = Change("swap", "", max(time_to_live, 1), swap=(state, new))
        return swaps
