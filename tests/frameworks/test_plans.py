"""A billed plan on a view, in every framework."""

import asyncio

import pytest

from throttle_core import ConfigError, from_key, header

ACME = {"X-Org": "acme"}


def is_on_the_event_loop():
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def test_a_views_plan_has_overage_thresholds_and_a_bare_key(make_app):
    told, on_the_loop = [], set()

    def find_plan(org):
        on_the_loop.add(is_on_the_event_loop())
        return {"acme": 4}[org]

    def note(quota, percent):
        on_the_loop.add(is_on_the_event_loop())
        told.append((quota.key, percent))

    app = make_app(on_threshold=note)
    options = {"key": header("X-Org"), "overage": "50%", "notify_at": "75%, 100%"}
    app.add("/", app.limit(from_key(find_plan), name="plan", algorithm="calendar", **options))
    assert app.statuses(7, headers=ACME) == [200] * 6 + [429]
    assert told == [("acme", 75), ("acme", 100)]
    # Django's ORM refuses to run on an event loop.
    assert on_the_loop == {type(app).__name__ in ("FastAPI", "Starlette")}
    assert app.limiter.peek("plan", "acme").quotas[0].overage == 2


def test_from_key_cannot_be_one_of_several_rates(make_app):
    with pytest.raises(ConfigError, match="stands alone"):
        make_app().limit(from_key(lambda org: "5/day"), "1/second")
