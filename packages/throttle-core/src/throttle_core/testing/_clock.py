"""A clock for tests."""

from datetime import datetime

from .._base.rates import Duration, parse_duration


class FakeClock:
    """A clock that stands still until it is told to move. Pass it as `Limiter(clock=...)`.

    Examples:
        >>> clock = FakeClock()
        >>> clock.advance(60)
        >>> clock()
        60.0
    """

    def __init__(self, start: float | datetime = 0.0) -> None:
        """Start at this time: a datetime, or seconds since 1970."""
        self._now = start.timestamp() if isinstance(start, datetime) else float(start)

    def __call__(self) -> float:
        return self._now

    def advance(self, seconds: Duration) -> None:
        """Move the clock by seconds, which may be negative, a `timedelta`, or text like "31d"."""
        if not isinstance(seconds, int | float):
            seconds = parse_duration("seconds", seconds) / 1000
        self._now += seconds
