"""The share of decisions on an access log that differ from those of an exact sliding log."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Sequence

from throttle_core import Limiter
from throttle_tools._reading.logs import Logs
from throttle_tools._reading.sorting import sort_by_time

from .algorithms import NAMES
from .tables import print_table

MINUTE = 60_000
Algorithm = Callable[[str, int], bool]


def exact_log(limit: int) -> Algorithm:
    admitted: defaultdict[str, deque[int]] = defaultdict(lambda: deque(maxlen=limit))

    def admits(client: str, now: int) -> bool:
        times = admitted[client]
        if passes := len(times) < limit or times[0] <= now - MINUTE:
            times.append(now)
        return passes

    return admits


def ours(limit: int, algorithm: str) -> Algorithm:
    limiter = Limiter(limit=f"{limit}/minute", algorithm=algorithm, store="memory://")
    return lambda client, now: limiter.hit("default", client, now=now / 1000).allowed


def aligned(limit: int) -> Algorithm:
    """A sliding window that starts on the minute."""
    counts: Counter[tuple[str, int]] = Counter()

    def admits(client: str, now: int) -> bool:
        window, elapsed = divmod(now, MINUTE)
        share = counts[client, window - 1] * (MINUTE - elapsed) // MINUTE
        passes = counts[client, window] + share < limit
        counts[client, window] += passes
        return passes

    return admits


def run(logs: Sequence[str]) -> None:
    entries = sort_by_time(Logs(logs, None, ()))
    requests = [(peer or "", round(now * 1000)) for now, peer, *_ in entries]
    rows = []
    for limit in (1, 5, 10, 20):
        algorithms = [exact_log(limit), *(ours(limit, name) for name in NAMES), aligned(limit)]
        exact, *others = ([admits(*request) for request in requests] for admits in algorithms)
        wrong = [sum(a != b for a, b in zip(exact, other, strict=True)) for other in others]
        shares = [f"{n / len(requests):.2%}" if n else "none" for n in (exact.count(False), *wrong)]
        rows.append([f"{limit}/minute", *shares])
    columns = ["Refused by an exact log", *NAMES, "Aligned sliding"]
    print_table([f"{len(requests):,} requests", *columns], rows)
