"""The speed and memory of `throttle replay`, start-up included, on made-up logs."""

import json
import os
import subprocess
import tempfile
import time
from itertools import islice

from examples.make_access_log import lines
from tests.support.processes import program

from .tables import print_table, verdict


def run() -> None:
    print_table(
        ["Replay", "Clients", "Lines a second", "Peak memory", "Target"],
        [_replay(count) for count in (300_000, 3_000_000)],
    )


def _replay(count: int) -> list[str]:
    with tempfile.NamedTemporaryFile("w") as log:
        log.writelines(islice(lines(hours=count, readers=5000, addresses=20_000), count))
        log.flush()
        command = [program("throttle"), "replay", log.name, "--limit", "10/minute", "--json"]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            result = json.load(process.stdout)
            rate = count / (time.perf_counter() - started)
            usage = os.wait4(process.pid, 0)[2]
    if (result["requests"], result["skipped"]) != (count, 0):
        raise SystemExit(f"The replay read {result['requests']} of {count} lines")
    figures = [f"{result['clients']:,}", f"{rate:,.0f}", f"{usage.ru_maxrss / 1024:.0f} MB"]
    return [f"{count:,} lines", *figures, verdict("50,000", rate >= 50_000)]
