"""The clock that apps use in their tests."""

from datetime import UTC, datetime, timedelta

from throttle_core import Limiter, Rule
from throttle_core.testing import isolated


def test_it_takes_times_and_durations_as_people_write_them():
    limiter, monthly = Limiter(), Rule("1/month", name="plan", algorithm="calendar")
    with isolated(limiter, start=datetime(2027, 1, 25, tzinfo=UTC)) as clock:
        waits = []
        for step in "2d", timedelta(days=1), -86_400:
            clock.advance(step)
            waits.append(limiter.peek(monthly, "ann").reset / 86_400)
    assert waits == [5, 4, 5]
