"""Adding one process's counts to the store, on the recorder's thread."""

import logging
from dataclasses import dataclass, field
from random import randrange
from typing import Generic, NamedTuple

from throttle_core import Limiter

from . import _format as stored
from ._figures import Figures
from ._format import Counts, Series
from ._summary import Summary

_MOST_TRIES = 8
_log = logging.getLogger("throttle")


@dataclass(slots=True)
class Minute:
    """What a process has counted in one minute, since it last published."""

    clients: Summary = field(default_factory=Summary)
    totals: dict[str | None, list[int]] = field(default_factory=dict)
    """A figure of each kind for each rule, named as in `Figures`."""


class Publisher:
    """The counts that it has published are kept in the store alone, so `clear()` forgets them.

    Attributes:
        is_failing: Whether the last attempt to publish failed.
    """

    def __init__(self, limiter: Limiter) -> None:
        self._limiter = limiter
        self._minutes = Outbox(limiter, stored.MINUTES)
        self._hours = Outbox(limiter, stored.HOURS)
        self._totals = Outbox(limiter, stored.TOTALS)
        self._outboxes = self._minutes, self._hours, self._totals
        self.is_failing = False

    def has_unsent(self) -> bool:
        return any(each.unsent or each.doubtful for each in self._outboxes)

    def publish(self, minutes: dict[int, Minute]) -> None:
        """Send these counts, and any that are left from before. It raises nothing."""
        for minute, counts in minutes.items():
            figures = Figures()
            for rule, totals in counts.totals.items():
                figures.add_minute(minute, rule, totals)
            self._minutes.add(minute, counts.clients)
            self._hours.add(minute // 60, counts.clients)
            self._totals.add(minute // 60, figures)
        try:
            now = self._limiter.clock()
            for outbox in self._outboxes:
                outbox.forget_expired(now)
            for outbox in self._outboxes:
                outbox.send(now)
        except Exception as error:
            if not self.is_failing:
                _log.warning('The monitor "top" cannot publish, and will keep trying: %s', error)
            self.is_failing = True
        else:
            self.is_failing = False


class Page(NamedTuple):
    """A page, and the value that this process last saw or left there."""

    name: str
    value: bytes | None


class Outbox(Generic[Counts]):
    """Sends the counts of one series.

    Attributes:
        unsent: For each period, the counts that the store has not been sent yet.
        doubtful: Counts whose swap raised, and so may have been made, with the page before it.
    """

    def __init__(self, limiter: Limiter, series: Series[Counts]) -> None:
        self._limiter = limiter
        self._series: Series[Counts] = series
        self.unsent: dict[int, Counts] = {}
        self.doubtful: dict[int, tuple[Page, Counts]] = {}
        self._own_pages: dict[int, Page] = {}

    def add(self, period: int, counts: Counts) -> None:
        self.unsent.setdefault(period, type(counts)()).merge(counts)

    def forget_expired(self, now: float) -> None:
        """A period that lies well ahead was counted before the clock stepped back."""
        for by_period in self.unsent, self.doubtful, self._own_pages:
            for period in list(by_period):
                start, end = period * self._series.seconds, self._series.find_expiry(period)
                if not start - 60 <= now <= end - 1:
                    del by_period[period]

    def send(self, now: float) -> None:
        for period, (page, counts) in list(self.doubtful.items()):
            # A store that is full still reads, and the record of that outage must not be lost.
            if self._is_unchanged(page):
                self.add(period, counts)
            del self.doubtful[period]
        for period in sorted(self.unsent, reverse=True):
            for _ in range(_MOST_TRIES):  # A process that is exiting has no next turn.
                if self._try_to_send(period, self._series.find_expiry(period) - now):
                    break

    def _try_to_send(self, period: int, ttl: float) -> bool:
        page, is_own = self._own_pages.get(period), True
        # If the page has changed, others share it by now, or the store was cleared.
        if page is None or not self._is_unchanged(page):
            self._own_pages.pop(period, None)
            page, is_own = self._claim_page(period, ttl)
        whole, counts = self._series.decode(period, page.value), self.unsent.pop(period)
        whole.merge(counts)
        value = self._series.encode(period, whole)
        self.doubtful[period] = page, counts
        is_sent = self._limiter.shared(page.name).swap(page.value, value, ttl)
        del self.doubtful[period]
        if not is_sent:
            self.unsent[period] = counts
        if is_own:
            self._own_pages[period] = Page(page.name, value)
        return is_sent

    def _claim_page(self, period: int, ttl: float) -> tuple[Page, bool]:
        """A new page, or else one to share, and whether it is new."""
        index, most = self._limiter.shared(self._series.name_index(period)), self._series.most_pages
        while (number := stored.decode_index(period, value := index.get())) < most:
            if index.swap(value, stored.encode_index(period, number + 1), ttl):
                break
        name = self._series.name_page(period, number if number < most else randrange(most))
        return Page(name, self._limiter.shared(name).get()), number < most

    def _is_unchanged(self, page: Page) -> bool:
        return self._limiter.shared(page.name).get() == page.value
