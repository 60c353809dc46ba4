"""The same traffic under each algorithm, and the bytes that a client takes."""

import gc
import tracemalloc
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from tests.support.redis_servers import RedisServer
from throttle_core import Limiter

from .calling import addresses
from .tables import print_table

NAMES = ["sliding-window", "sliding-log", "token-bucket", "fixed-window", "calendar"]
START = 1_800_000_000  # On the hour.
CLIENTS = addresses(2000)
# One request; a burst at each side of a minute from it; a rest; and twice the limit, evenly.
TRAFFIC = [20, *range(66, 96), *range(190, 310, 3)]


def run(chart: Path | None) -> None:
    cases = [(name, 1) for name in NAMES]
    cases[2:2] = [("sliding-log", 10), ("sliding-log", 64)]
    with RedisServer() as redis:
        rows = [
            [name, f"{requests}", *(f"{each:,.0f}" for each in _bytes(redis, name, requests))]
            for name, requests in cases
        ]
    print_table(["Algorithm", "Requests", "State", "In process", "In Redis"], rows)
    if chart:
        _draw(chart)


def _bytes(redis: RedisServer, algorithm: str, requests: int) -> tuple[float, float, float]:
    def visit(limiter: Limiter) -> None:
        for client in CLIENTS:
            for number in range(requests):
                limiter.hit("default", client, now=START + number / 1000)

    shared = Limiter(limit="100/day", algorithm=algorithm, store=redis.url)
    shared.hit("default", "192.0.2.1")
    redis.admin.flushall()
    before = redis.admin.info("memory")["used_memory"]
    visit(shared)
    in_redis = redis.admin.info("memory")["used_memory"] - before
    shared.close()

    local = Limiter(limit="100/day", algorithm=algorithm, store="memory://")
    visit(local)  # To fill the caches that do not grow with the clients.
    local.clear()
    tracemalloc.start()
    visit(local)
    gc.collect()
    in_process = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    state = redis.admin.strlen(redis.admin.randomkey())
    return state, in_process / len(CLIENTS), in_redis / len(CLIENTS)


def _draw(path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.subplots()
    labels = []
    for row, name in enumerate(NAMES):
        limiter = Limiter(limit="10/minute", algorithm=name, store="memory://")
        passed = [time for time in TRAFFIC if limiter.hit("default", "a", now=START + time)]
        refused = sorted(set(TRAFFIC) - set(passed))
        axes.vlines(passed, row - 0.32, row + 0.32, colors="#0b7285", label="allowed")
        axes.vlines(refused, row - 0.1, row + 0.1, colors="#e8590c", label="refused")
        labels.append(f"{name} ({len(passed)})")
    axes.set_yticks(range(len(NAMES)), labels)
    axes.set_xticks(range(0, 301, 60), [f"12:0{minute}" for minute in range(6)])
    axes.grid(axis="x", color="#dee2e6")
    axes.invert_yaxis()
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    axes.set_title(f"{len(TRAFFIC)} requests under 10/minute", loc="left", fontsize=10)
    figure.legend(handles=axes.collections[:2], loc="upper right", ncols=2, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "throttle"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
