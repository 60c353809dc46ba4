"""Runs the benchmarks and prints their tables. It needs Linux, two cores, redis-server and wrk."""

import argparse
import logging
import os
import platform
import time
from contextlib import ExitStack
from functools import cache
from importlib.metadata import version
from pathlib import Path

from . import (
    accuracy,
    added_time,
    algorithms,
    at_once,
    billing,
    chart,
    console,
    growth,
    host,
    outage,
    outbound,
    profile,
    queueing,
    replaying,
    servers,
    stores,
)
from .cases import Case, open_cases

PACKAGES = """flask starlette fastapi django djangorestframework redis
flask-limiter limits slowapi throttled-py asgi-ratelimit django-ratelimit"""
ON_ALL_CORES = ("host", "at-once", "queue", "stores", "outbound")


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))

    @cache
    def chosen_cases() -> dict[str, Case]:
        return servers_of_cases.enter_context(open_cases(options.case))

    def time_and_chart() -> None:
        with host.become_a_server():
            added = added_time.run(chosen_cases())
        if options.chart:
            chart.draw(added, options.chart)

    def count_work() -> None:
        with host.become_a_server():
            profile.run(chosen_cases())

    parts = {
        "time": time_and_chart,
        "profile": count_work,
        "host": host.run,
        "servers": lambda: servers.run(other_core=cores[0]),
        "growth": growth.run,
        "algorithms": lambda: algorithms.run(options.traffic),
        "billing": billing.run,
        "at-once": at_once.run,
        "queue": queueing.run,
        "stores": stores.run,
        "outbound": outbound.run,
        "outage": outage.run,
        "console": console.run,
        "replay": replaying.run,
        "accuracy": lambda: accuracy.run(options.log or ["examples/access.log"]),
    }
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; or all")
    parser.add_argument("--case", default="", help="only the cases with this in their name")
    parser.add_argument("--log", action="append", help="an access log for the accuracy part")
    parser.add_argument("--chart", type=Path, help="where to draw the time part, as .svg or .png")
    parser.add_argument("--traffic", type=Path, help="where to draw the algorithms part")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no part is named {min(unknown)}")

    logging.getLogger("throttle").setLevel(logging.ERROR)
    versions = ", ".join(f"{name} {version(name)}" for name in PACKAGES.split())
    print(f"Python {platform.python_version()}, {versions}")
    with ExitStack() as servers_of_cases:
        for name in options.parts or parts:
            # Redis and the servers inherit this.
            os.sched_setaffinity(0, cores if name in ON_ALL_CORES else cores[-1:])
            started = time.monotonic()
            parts[name]()
            print(f"\nThe part {name} took {time.monotonic() - started:.0f} s.")


main()
