"""Real processes, a real store and the real clock. A slow machine can only make calls later."""

import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import pytest

from ..support.redis_servers import RedisServer
from .vendor import most_within, work

pytestmark = pytest.mark.slow

LIBRARIES = ["httpx", "httpx-async", "requests"]


@pytest.fixture(scope="module")
def processes():
    context = get_context("forkserver")
    context.set_forkserver_preload([__name__])  # The HTTP libraries are then imported only once.
    with ProcessPoolExecutor(3, context) as pool:
        yield pool


@pytest.fixture
def run_workers(processes):
    with RedisServer() as redis:

        def run(url, rates, libraries=LIBRARIES, **counts):
            store = redis.url + "?timeout=10"
            jobs = [processes.submit(work, n, url, store, rates, **counts) for n in libraries]
            return [turn for job in jobs for turn in job.result(timeout=60)]

        yield run


def test_workers_keep_to_the_concurrency_limit_together(run_workers, vendor):
    run_workers(vendor.url + "/?work=0.03", "2 at once", callers=4, calls=3)
    assert len(vendor.arrivals) == 36
    assert vendor.most_at_once <= 2


def test_workers_keep_to_the_rate_together(run_workers, vendor):
    start = time.time() + 0.3
    turns = run_workers(vendor.url, "6 per 300 ms; 4 at once", callers=4, calls=3, start=start)
    assert len(vendor.arrivals) == len(turns) == 36
    assert most_within(0.3, turns) <= 6
    assert vendor.most_at_once <= 4
    for number, arrival in enumerate(sorted(vendor.arrivals)):
        assert arrival > start + number // 6 * 0.3 - 0.005


def test_one_workers_429_pauses_the_others(run_workers, vendor):
    with pytest.raises(Exception, match="429"):
        run_workers(
            vendor.url + "/?status=429&Retry-After=1", "99/s", ["requests"], callers=1, calls=1
        )
    run_workers(vendor.url, "99/s", callers=1, calls=1)
    refused, *others = vendor.arrivals
    assert len(others) == 3
    assert min(others) > refused + 0.995
