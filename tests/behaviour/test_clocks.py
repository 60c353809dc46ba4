"""Clocks that differ, and a clock that steps back."""

import freezegun
import pytest

from throttle_core import Limiter, Rule

from ..support.sites import CLIENT

ALGORITHMS = ["sliding-window", "sliding-log", "token-bucket", "fixed-window", "calendar"]


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_of_two_callers_two_minutes_apart_the_later_clock_decides(make_site, clock, algorithm):
    site = make_site(limit="6/minute", algorithm=algorithm)
    times = [clock() + second + ahead for second in range(0, 300, 4) for ahead in (120, 0)]
    admitted = sum(bool(site.call("hit", "default", CLIENT, now=now)) for now in times)
    assert 24 <= admitted <= 36


@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("step", [3600, 20])
def test_after_a_step_back_no_wait_is_longer_than_with_a_steady_clock(
    make_site, clock, algorithm, step
):
    site = make_site(limit="2/minute", algorithm=algorithm)
    assert site.statuses(2) == [200, 200]
    steady = site.get().retry_after
    clock.advance(-step)
    assert (site.call("peek", "default", CLIENT).retry_after, site.get().retry_after) == (
        steady,
    ) * 2
    clock.advance(steady - 1)
    assert site.get().retry_after == 1
    clock.advance(1)
    assert site.get().status == 200


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_after_a_step_back_the_reset_is_no_further_off_either(make_site, clock, algorithm):
    site = make_site(limit="3/minute", algorithm=algorithm)
    site.get()
    clock.advance(-3600)
    assert [0 < site.get().figures[2] <= 60 for _ in range(3)] == [True] * 3


def test_after_a_step_back_a_ban_is_not_started_again(make_site, clock):
    site = make_site(rules=Rule("1/minute", ban="2m"))
    site.get()
    clock.advance(-3600)
    assert site.get().retry_after == 120
    clock.advance(120)
    assert site.get().status == 200


def test_the_default_clock_follows_freezegun():
    limiter = Limiter(limit="1/hour")
    with freezegun.freeze_time("2030-01-01") as frozen:
        assert [bool(limiter.hit("default", CLIENT)) for _ in range(2)] == [True, False]
        frozen.tick(7200)
        assert limiter.hit("default", CLIENT)
