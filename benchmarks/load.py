"""A second of load from wrk, on a server that the benchmark has started."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from tests.support.processes import program

from .calling import BROWSER_HEADERS

_MILLISECONDS = {"us": 0.001, "ms": 1, "s": 1000}


class Load(NamedTuple):
    rate: float
    """Requests a second."""
    slow: float
    """The 99th percentile, in milliseconds."""


def send_load(url: str, *, core: int | None = None, proxied: bool = False) -> Load:
    """From 32 connections. If `proxied`, the requests are those of 20,000 users behind a proxy."""
    command = [program("wrk"), "-t1", "-c32", "-d1s", "--latency"]
    command += [f"-H{name}: {value}" for name, value in BROWSER_HEADERS.items()]
    if proxied:
        command += ["--script", str(Path(__file__).with_name("clients.lua"))]
    if core is not None:
        command = ["taskset", "-c", str(core), *command]
    output = subprocess.check_output([*command, url], text=True)
    found = re.search(r"99%\s+([\d.]+)(\w+).*Requests/sec:\s+(\S+)", output, re.DOTALL)
    if found is None or "Non-2xx" in output:
        raise SystemExit(output)
    return Load(float(found[3]), float(found[1]) * _MILLISECONDS[found[2]])


def check_log(log: str) -> None:
    """A limiter that failed open, or whose workers counted apart, would look fast."""
    if "store is down" in log or "counts alone" in log:
        raise SystemExit(log)
