"""Adding one process's counts to its pages in the store."""

import logging
from random import randrange
from typing import NamedTuple

from throttle_core import Limiter

from . import _format as stored
from ._summary import Summary

_log = logging.getLogger("throttle")


class Page(NamedTuple):
    """A page that this process has claimed, and the value that it left there."""

    name: str
    value: bytes | None


class Publisher:
    """Only one thread at a time uses it, and never a request's.

    The counts that it has published are kept in the store alone, so `clear()` forgets them.

    Attributes:
        unsent: For each minute, the counts that the store has not been sent yet.
        is_failing: Whether the last attempt to publish failed.
    """

    def __init__(self, limiter: Limiter) -> None:
        self._limiter = limiter
        self.unsent: dict[int, Summary] = {}
        self._pages: dict[int, Page] = {}
        self.is_failing = False

    def publish(self, summaries: dict[int, Summary]) -> None:
        """Send these counts, and any that are left from before. It raises nothing."""
        for minute, summary in summaries.items():
            self.unsent.setdefault(minute, Summary()).merge(summary)
        try:
            now = self._limiter.clock()
            self.unsent = {m: each for m, each in self.unsent.items() if _is_kept(m, now)}
            self._pages = {m: each for m, each in self._pages.items() if _is_kept(m, now)}
            for minute in sorted(self.unsent, reverse=True):
                self._send(minute, _find_expiry(minute) - now)
        except Exception as error:
            if not self.is_failing:
                _log.warning('The monitor "top" cannot publish, and will keep trying: %s', error)
            self.is_failing = True
        else:
            self.is_failing = False

    def _send(self, minute: int, ttl: float) -> None:
        page = self._pages.get(minute)
        # If the page has changed, the store was cleared, and the page may be another's by now.
        if page is None or self._limiter.shared(page.name).get() != page.value:
            page = self._pages[minute] = self._claim_page(minute, ttl)
        # A swap that raises may still have been made, so its counts are never sent again.
        counts = self.unsent.pop(minute)
        summary = stored.decode_page(minute, page.value)
        summary.merge(counts)
        value = stored.encode_page(minute, summary)
        if self._limiter.shared(page.name).swap(page.value, value, ttl):
            self._pages[minute] = Page(page.name, value)
        else:
            self.unsent[minute] = counts

    def _claim_page(self, minute: int, ttl: float) -> Page:
        index = self._limiter.shared(stored.name_index(minute))
        while (number := stored.decode_index(minute, value := index.get())) < stored.MOST_PAGES:
            if index.swap(value, stored.encode_index(minute, number + 1), ttl):
                break
        else:
            # Processes then share pages, which keeps the size bounded and still counts them all.
            number = randrange(stored.MOST_PAGES)
        name = stored.name_page(minute, number)
        return Page(name, self._limiter.shared(name).get())


def _find_expiry(minute: int) -> int:
    return (minute + 1) * 60 + stored.KEPT_SECONDS


def _is_kept(minute: int, now: float) -> bool:
    """A minute that lies well ahead was counted before the clock stepped back."""
    return (minute - 1) * 60 <= now <= _find_expiry(minute) - 1
