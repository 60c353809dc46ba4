"""Each row of docs/migrating.md, run on the other limiter and on throttle. See .ci/peers.sh."""

import time

import pytest

from ..support.processes import free_port


@pytest.fixture(autouse=True)
def clock(clock, monkeypatch):
    """The other limiters take no clock, so this one stands in for the system's."""
    monkeypatch.setattr(time, "time", clock)
    return clock


@pytest.fixture
def redis_url(shared_redis):
    shared_redis.admin.flushall()
    return shared_redis.url


@pytest.fixture
def dead_redis_url():
    return f"redis://127.0.0.1:{free_port()}/0"
