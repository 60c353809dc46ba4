"""Each client's busiest period, measured with the limiter's own window."""

from bisect import bisect_left
from collections import Counter
from functools import lru_cache
from itertools import accumulate

from throttle_core import Batch, Change, advance


class Peaks:
    """A client's peak is the lowest limit for this period that would never have refused it."""

    def __init__(self, period: float) -> None:
        self.period = period
        self._period_ms = round(period * 1000)
        self._clients: dict[str, tuple[int, bytes | None]] = {}

    def count(self, client: str, now_ms: int) -> None:
        peak, state = self._clients.get(client) or (1, None)
        while True:
            batch = Batch((client,), _one_request(self._period_ms, peak), now_ms)
            if writes := advance(batch, (state,)).writes:
                self._clients[client] = peak, writes[0][1]
                return
            peak += 1

    def summary(self) -> dict[str, float]:
        return percentiles(Counter(peak for peak, _ in self._clients.values()))


def percentiles(counts: Counter[float]) -> dict[str, float]:
    values = sorted(counts)
    up_to = list(accumulate(counts[value] for value in values))
    thousandths = {"median": 500, "p99": 990, "p999": 999, "most": 1000}
    return {
        name: values[bisect_left(up_to, share * up_to[-1] / 1000)]
        for name, share in thousandths.items()
    }


@lru_cache(maxsize=4096)
def _one_request(period: int, limit: int) -> tuple[Change]:
    return (Change("spend", "peak", period, limit, 1),)
