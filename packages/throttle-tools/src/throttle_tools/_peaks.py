"""Each client's busiest period, measured with the limiter's own window."""

import math
from functools import lru_cache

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

    def summary(self) -> dict[str, int]:
        peaks = sorted(peak for peak, _ in self._clients.values())
        thousandths = {"median": 500, "p99": 990, "p999": 999, "most": 1000}
        return {
            name: peaks[math.ceil(share * len(peaks) / 1000) - 1]
            for name, share in thousandths.items()
        }


@lru_cache(maxsize=4096)
def _one_request(period: int, limit: int) -> tuple[Change]:
    return (Change("spend", "peak", period, limit, 1),)
