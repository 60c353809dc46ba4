"""The speed and memory of `throttle replay`, start-up included, on made-up logs."""

import json
import re
import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path

from examples.make_access_log import lines
from tests.support.processes import program

from .tables import print_table


def run() -> None:
    print_table(
        ["Replay", "Clients", "Lines a second", "Peak memory"],
        [_replay(100_000), _replay(1_000_000), _replay(50_000, padding=8000)],
    )


def _replay(count: int, padding: int = 0) -> list[str]:
    with tempfile.NamedTemporaryFile("w") as log:
        for line in islice(lines(hours=count, readers=5000, addresses=20_000), count):
            log.write(line.replace(" HTTP/", "x" * padding + " HTTP/"))
        log.flush()
        command = [program("throttle"), "replay", log.name, "--limit", "10/minute", "--json"]
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            megabytes = 0.0
            # Not getrusage(), which would count this process's memory, as it was at the fork.
            while process.poll() is None:
                status = Path(f"/proc/{process.pid}/status").read_text()
                if peak := re.search(r"VmHWM:\s+(\d+)", status):
                    megabytes = int(peak[1]) / 1024
                time.sleep(0.05)
            rate = count / (time.perf_counter() - started)
            result = json.load(process.stdout)
    if (result["requests"], result["skipped"]) != (count, 0):
        raise SystemExit(f"The replay read {result['requests']} of {count} lines")
    figures = [f"{result['clients']:,}", f"{rate:,.0f}", f"{megabytes:.0f} MB"]
    return [f"{count:,} lines" + " of 8 KB" * bool(padding), *figures]
