"""How much of a vendor's rate waiting workers use, and what the vendor sees of them."""

import time
from concurrent.futures import Executor, ProcessPoolExecutor
from multiprocessing import get_context
from statistics import mean
from typing import Any

from tests.outbound.vendor import Vendor, most_within, work
from tests.support.redis_servers import RedisServer

from .tables import print_table

_VENDORS_RATE = 50
_LIBRARIES = ["httpx", "httpx-async", "requests"]
_CALLERS, _CALLS = 4, 25
_COLUMNS = [
    "Pacer",
    "Share of 50 a second",
    "Most let through in a second",
    "Most that arrived in a second",
    "Most at once",
]
_PACERS: list[tuple[str, dict[str, Any]]] = [
    ("50/second; 8 at once", {}),
    ("50/second; 8 at once", {"burst": 1}),
    ("48/second; 8 at once", {"burst": 2}),
]


def run() -> None:
    with ProcessPoolExecutor(len(_LIBRARIES), get_context("spawn")) as processes:
        print_table(
            _COLUMNS,
            (_measure(processes, rates, options) for rates, options in _PACERS),
        )


def _measure(processes: Executor, rates: str, options: dict[str, Any]) -> list[str]:
    with RedisServer() as redis, Vendor() as vendor:
        arguments = f"{vendor.url}/?work=0.02", redis.url, rates
        load = {"callers": _CALLERS, "calls": _CALLS, "start": time.time() + 1.5}
        jobs = [processes.submit(work, each, *arguments, **load, **options) for each in _LIBRARIES]
        turns = [turn for job in jobs for turn in job.result()]
    # Calls may come in one burst a second, so whole seconds' worth are compared. The first is left
    # out: it also opens the connections, and being late would flatter the rate.
    times = sorted(vendor.arrivals)[_VENDORS_RATE:]
    seconds = mean(times[-_VENDORS_RATE:]) - mean(times[:_VENDORS_RATE])
    share = (len(times) - _VENDORS_RATE) / seconds / _VENDORS_RATE
    label = f'`"{rates}"' + "".join(f", {name}={value}" for name, value in options.items()) + "`"
    most = most_within(1, turns), most_within(1, vendor.arrivals), vendor.most_at_once
    return [label, f"{share:.1%}", *map(str, most)]
