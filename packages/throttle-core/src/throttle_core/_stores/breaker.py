"""The circuit breaker, and what the log says of an outage. It reads no clock."""

from collections import deque

from .._base.errors import StoreError, log, without_passwords
from .._base.processes import make_lock

_FAILURES_TO_OPEN = 3
_PROBE_EVERY = 1000
_REMIND_EVERY = 30_000
_OUTAGES_LOGGED_IN_THAT_TIME = 3


class Breaker:
    """Opens after three failures in a row, and then lets one probe through a second.

    Calls that were on their way together fail as one: a single broken connection is no outage.
    Times are compared by distance, so a clock that jumps back cannot hold it open.
    """

    def __init__(self, store_url: str) -> None:
        self._store_url = store_url
        self._lock = make_lock()
        self.round = 0
        """Read it before a call, and pass it to `failed`."""
        self._failures = 0
        self._probed_at = 0
        self._pause = _PROBE_EVERY
        self._has_timed_out = False
        self._down_since = 0
        self._logged_at: int | None = None
        self._part_logged_at = float("-inf")
        self._outages_logged: deque[int] = deque(maxlen=_OUTAGES_LOGGED_IN_THAT_TIME)

    @property
    def is_open(self) -> bool:
        return self._failures >= _FAILURES_TO_OPEN

    @property
    def is_stalled(self) -> bool:
        """Whether it is open for a store that keeps its callers waiting."""
        return self.is_open and self._has_timed_out

    @property
    def is_healthy(self) -> bool:
        """Whether the last call succeeded."""
        return not self._failures

    def lets_through(self, now: int) -> bool:
        if self._failures >= _FAILURES_TO_OPEN:
            with self._lock.get():
                if abs(now - self._probed_at) < self._pause:
                    return False
                self._probed_at = now
        return True

    def succeeded(self, now: int) -> None:
        if not self._failures:
            return
        with self._lock.get():
            was_logged = self._logged_at is not None
            self._failures, self._logged_at = 0, None
        if was_logged:
            # A warning too, or the default log level would show outages that never end.
            log.warning("The rate-limit store is back after %d s.", self._seconds_down(now))

    def failed(self, error: Exception, now: int, its_round: int) -> None:
        if not isinstance(error, StoreError):
            error = StoreError(f"{type(error).__name__}: {error}")
        if error.partial:
            self._log_partial_failure(error, now)
            return
        with self._lock.get():
            if its_round != self.round:
                return
            self.round += 1
            self._failures += 1
            # Or with a long timeout the next probe would be due as soon as this one had failed.
            self._pause = max(_PROBE_EVERY, round(2000 * error.waited))
            self._has_timed_out = error.waited > 0
            if self._failures == 1:
                self._down_since = now
            if self._failures <= _FAILURES_TO_OPEN:
                self._probed_at = now
            first = self._logged_at is None
            if not self._time_to_log(now):
                return
            self._logged_at = now
        cause = self.describe(error)
        if first:
            log.warning("The rate-limit store is down, so on_store_error applies: %s", cause)
        else:
            seconds = self._seconds_down(now)
            log.warning("The rate-limit store is still down after %d s: %s", seconds, cause)

    def _log_partial_failure(self, error: StoreError, now: int) -> None:
        with self._lock.get():
            if abs(now - self._part_logged_at) < _REMIND_EVERY:
                return
            self._part_logged_at = now
        log.warning(
            "Part of the rate-limit store is down, so on_store_error applies to some clients: %s",
            self.describe(error),
        )

    def _time_to_log(self, now: int) -> bool:
        if self._logged_at is not None:
            return abs(now - self._logged_at) >= _REMIND_EVERY
        # A store that fails every other call must not write two lines for each.
        recent = self._outages_logged
        if len(recent) == recent.maxlen and abs(now - recent[0]) < _REMIND_EVERY:
            return False
        recent.append(now)
        return True

    def _seconds_down(self, now: int) -> int:
        return max(now - self._down_since, 0) // 1000

    def describe(self, error: Exception) -> str:
        """In one line, with no password."""
        message = (
            str(error) if isinstance(error, StoreError) else f"{type(error).__name__}: {error}"
        )
        return repr(without_passwords(message, self._store_url))[1:-1]
