"""Telling the app, once, that a client has used a share of its plan.

What has been reported is kept in the store, under a key that each of the rule's batches reads
beside the count. So a call sees what is due with no further call, and a compare-and-swap decides
which worker reports it. What one call fails to claim is still due at the client's next.

The state is the tag, the expiry (the period's end), and then `included` and the percentage of each
report.
"""

from collections.abc import Callable, Container
from struct import Struct

from .._base.checks import not_awaitable, optional_callback
from .._base.errors import log
from .._counting.advance import Outcome
from .._counting.batch import Batch, Change
from .._counting.counter import HEAD, REPORTS_TAG, Counter, expiry_of
from .._counting.fixed_window import CalendarWindow
from .._http.headers import Quota
from .._http.identity import PREFLIGHT
from .._stores.guard import GuardedStore
from .._stores.protocol import Steps
from .charges import Charge
from .decision import Decision

OnThreshold = Callable[[Quota, int], object]

_REPORT = Struct(">qH")
_MOST_REPORTS = 900  # The latest are kept. Redis's script reads a state of at most 10,009 bytes.
_MOST_TRIES = 10
_NEARLY_ALL = 80

_Report = tuple[int, int]


class Thresholds:
    """One limiter's `on_threshold`."""

    def __init__(self, on_threshold: OnThreshold | None, store: GuardedStore) -> None:
        self._function = optional_callback("on_threshold", on_threshold, "quota", "percent")
        self._store = store

    def report(self, call: Decision, outcome: Outcome, among: Container[str]) -> Steps[None]:
        """Report what is due, by an outcome of the call whose states are fresh for these keys."""
        for (charge, keys), (_, identity) in zip(call._list_keys(), call._parts, strict=True):
            if not charge.notifies or keys[-1] not in among or identity.startswith(PREFLIGHT):
                continue
            at = outcome.batch.keys.index(keys[-1])
            counter, state = outcome._list_counters()[at], outcome.before[at - 1]
            assert isinstance(counter, Counter)
            reached = _list_reached(charge, counter, is_refusal=not call._allowed)
            for _, percent in (yield from self._claim(reached, keys[-2], state, counter)):
                self._tell(call._list_quotas(outcome)[keys[-1]], percent)

    def _claim(
        self, reached: list[_Report], key: str, state: bytes | None, counter: Counter
    ) -> Steps[list[_Report]]:
        """Those that nobody has reported in this period. From now on they count as reported."""
        end, now = counter.stamp, counter.now
        for _ in range(_MOST_TRIES if reached else 0):
            made = _read_reports(state, end)
            if not (due := [each for each in reached if each not in made]):
                break
            if self._function is None:  # It is left for a process that has one.
                self._store.warn_once(
                    f"A client has reached a threshold of rule {counter.change.rule!r}, and this "
                    "limiter has no on_threshold= to tell."
                )
                break
            kept = [*made, *due][-_MOST_REPORTS:]
            new = HEAD.pack(REPORTS_TAG, end) + b"".join(_REPORT.pack(*each) for each in kept)
            swap = Change("swap", "", end - now + CalendarWindow.grace, swap=(state, new))
            if (outcome := (yield from self._store.amend(Batch([key], [swap], now)))) is None:
                break
            if outcome.admitted:
                return due
            if (state := outcome.before[0]) and _is_ours(state) and expiry_of(state) > end:
                break  # The next period has begun meanwhile, and its reports must stand.
        return []

    def _tell(self, quota: Quota, percent: int) -> None:
        try:
            not_awaitable("on_threshold", self._function and self._function(quota, percent))
        except Exception:
            log.exception(
                "on_threshold raised for %r at %d%% of rule %r, and is not called again for that.",
                quota.client,
                percent,
                quota.rule,
            )


def _list_reached(charge: Charge, counter: Counter, is_refusal: bool) -> list[_Report]:
    included, change = charge.rates[0].limit, counter.change
    # A client with costly requests is refused before it uses the last unit. But a single huge
    # request says nothing of its plan.
    has_run_out = (
        is_refusal
        and counter.refuses()
        and change.amount <= change.capacity
        and 100 * counter.used >= _NEARLY_ALL * included
    )
    return [
        (included, percent)
        for percent in charge.rule.parsed.thresholds
        if 0 < percent * included <= 100 * counter.used or (has_run_out and percent == 100)
    ]


def _is_ours(state: bytes) -> bool:
    return state[0] == REPORTS_TAG and len(state) % _REPORT.size == HEAD.size


def _read_reports(state: bytes | None, end: int) -> list[_Report]:
    if state and _is_ours(state) and expiry_of(state) == end:
        return [*_REPORT.iter_unpack(state[HEAD.size :])]
    return []
