"""The checkout beside an earlier commit: the same scenario must give the same results in both.

Decisions, headers, return values, `on_decision` calls, the types of exceptions, whole responses
and stored bytes are compared. The text of error messages and log lines is not.

The "release" is the commit that release.py names. It is built from this repository's history, so
pytest runs this file only when it is named.
"""

import os
from itertools import zip_longest
from pprint import pformat

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from throttle_core import Reason

from ..support.processes import ROOT
from .interpreter import imported_files, play
from .release import Release
from .scenarios import generate

SCALE = float(os.environ.get("THROTTLE_SCENARIO_SCALE", "1"))
FRAMEWORKS = {
    "flask": 100,
    "fastapi": 100,
    "django-wsgi": 80,
    "django-asgi": 40,
    "drf-wsgi": 60,
    "drf-asgi": 40,
}
"""How many scenarios each plays. Django is slow under ASGI."""

# What the scenarios have to reach, or the comparison would prove little.
REASONS = {f"reason {reason.value}" for reason in Reason}
OF_CALLS = {"delay", "dry run", "degraded", "control", "refund", "settle", "release", "renew"}
OF_MIDDLEWARE = {f"status {status}" for status in (200, 401, 403, 429, 500, 503)}
OF_FRAMEWORKS = OF_MIDDLEWARE | {f"status {status}" for status in (302, 404, 405, 418)}


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    with Release(tmp_path_factory.mktemp("release")) as release:
        yield release


def first_difference(release, scenario, reached):
    """The first entries of the two traces that differ, or None."""
    release.start(scenario)
    try:
        trace = play(scenario, reached)
    finally:
        released_trace = release.trace()
    return next((pair for pair in zip_longest(trace, released_trace) if pair[0] != pair[1]), None)


def shortened(release, scenario):
    """The scenario without the steps that its difference does not need."""
    for number in reversed(range(len(scenario["steps"]))):
        steps = scenario["steps"]
        shorter = {**scenario, "steps": steps[:number] + steps[number + 1 :]}
        if first_difference(release, shorter, set()):
            scenario = shorter
    return scenario


def compare(release, kind, count):
    """Play `count` scenarios in both versions, and return what they reached."""
    reached = set()

    @settings(max_examples=round(count * SCALE), phases=[Phase.generate])
    @given(st.integers(0, 2**64))
    def both_agree(seed):
        if first_difference(release, scenario := generate(kind, seed), reached):
            scenario = shortened(release, scenario)
            in_checkout, in_release = first_difference(release, scenario, set())
            assert in_checkout == in_release, pformat(scenario, width=100, sort_dicts=False)

    both_agree()
    return reached


def test_each_side_imports_its_own_copy(release, django_ready):
    for files, home in (imported_files(), ROOT / "packages"), (release.files, release.home):
        assert len(files) > 50
        assert [file for file in files if not file.is_relative_to(home.resolve())] == []


def test_the_limiters_calls_agree_and_reach_each_reason(release):
    assert compare(release, "calls", 350) >= REASONS | OF_CALLS


def test_long_sliding_logs_agree(release):
    assert compare(release, "long logs", 15) >= {"reason limited", "refund", "settle"}


def test_visits_agree_and_reach_each_reason(release):
    assert compare(release, "visits", 250) >= REASONS | OF_CALLS | {"leave"}


@pytest.mark.parametrize("kind", ["wsgi", "asgi"])
def test_requests_through_a_middleware_agree_and_reach_each_reason(release, kind):
    assert compare(release, kind, 80) >= REASONS | OF_MIDDLEWARE


@pytest.mark.parametrize("kind", FRAMEWORKS)
def test_requests_through_a_framework_agree_and_reach_each_reason(release, django_ready, kind):
    assert compare(release, kind, FRAMEWORKS[kind]) >= REASONS | OF_FRAMEWORKS
