"""What the conformance suite asks of a store: random histories, and single probes."""

import os
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from hypothesis import strategies as st

from .._base.errors import StoreError
from .._base.rates import MAX_LIMIT, MAX_PERIOD, MAX_SLOTS
from .._counting.advance import ALGORITHMS, AT_ONCE, Outcome, advance, build_settlement
from .._counting.batch import Batch, Change, batch_of
from .._counting.counter import MAX_COUNT
from .._counting.sliding_window import SlidingWindow
from .._stores.protocol import Store

START = 1_800_000_000_000
MINUTE = 60_000


@dataclass(frozen=True)
class _Rule:
    algorithm: str
    rates: list[tuple[int, int]]
    ban: int
    dry_run: bool
    has_slots: bool
    max_delay: int


@dataclass(frozen=True)
class _Step:
    wait: float
    """In periods of the first rule."""
    action: str
    clients: list[int | None]
    """For each rule, whose counter it charges; None if it does not apply."""
    cost: int


@dataclass(frozen=True)
class History:
    rules: list[_Rule]
    steps: list[_Step]


def _histories(limits: st.SearchStrategy[int], costs: st.SearchStrategy[int]) -> "_Histories":
    periods = st.sampled_from([MINUTE, 2 * MINUTE, MAX_PERIOD]) | st.integers(MINUTE, MAX_PERIOD)
    rates = st.lists(st.tuples(limits, periods), min_size=1, max_size=2, unique_by=lambda r: r[1])
    rule = st.builds(
        _Rule,
        st.sampled_from(list(ALGORITHMS)),
        rates,
        st.sampled_from([0, MINUTE]),
        st.sampled_from([False] * 3 + [True]),
        st.sampled_from([False] * 2 + [True]),
        st.sampled_from([0, MINUTE]),
    )
    step = st.builds(
        _Step,
        st.sampled_from([0, 0, 0.01, 0.5, 1, 2]) | st.floats(0, 1.5),
        st.sampled_from(["spend", "spend", "spend", "check", "settle", "unban"]),
        st.lists(st.sampled_from([0, 0, 1, None]), min_size=3, max_size=3),
        costs,
    )
    return st.builds(
        History, st.lists(rule, min_size=1, max_size=3), st.lists(step, min_size=8, max_size=30)
    )


_Histories = st.SearchStrategy[History]
_SMALL = _histories(st.integers(1, 6), st.integers(0, 4))
_HUGE = _histories(
    st.integers(MAX_LIMIT // 2, MAX_LIMIT),
    st.integers(MAX_LIMIT // 100, MAX_LIMIT // 2) | st.just(MAX_COUNT),
)
_MIDDLING = _histories(st.integers(250, 600), st.integers(0, 260))
HISTORIES = _SMALL | _MIDDLING | _HUGE


def play(history: History, store: Store, prefix: str) -> None:
    expected: dict[str, bytes] = {}
    unsettled: list[Outcome] = []
    now = START
    for step in history.steps:
        now += round(step.wait * history.rules[0].rates[0][1])
        if step.action == "settle" and unsettled:
            batch = _settling(unsettled.pop(step.cost % len(unsettled)), step.cost, now)
        else:
            batch = _asking(history.rules, step, prefix, now)
        if not batch.keys:
            continue
        right = advance(batch, [expected.get(key) for key in batch.keys])
        outcome = store.apply(batch)
        assert (outcome.admitted, list(outcome.writes)) == (right.admitted, right.writes), (
            "apply() disagrees with the core's arithmetic: it must pass `advance` the states last "
            f"written, in the order of batch.keys.\n{batch}\nwanted {right}\ngot {outcome}"
        )
        lasting = {key: state for key, state, ttl in right.writes if ttl >= MINUTE // 2}
        _check_kept(store, lasting, now)
        expected.update(lasting)
        # These might expire in real time while `now` stands still, so both sides forget them.
        if brief := [key for key, _, _ in right.writes if key not in lasting]:
            store.delete(brief)
            expected = {key: state for key, state in expected.items() if key not in brief}
        unsettled.append(right)


def _check_kept(store: Store, lasting: dict[str, bytes], now: int) -> None:
    if lasting:
        kept = dict(zip(lasting, store.get(list(lasting), now), strict=True))
        assert kept == lasting, (
            f"apply() did not store the outcome's writes as they are.\nwanted {lasting}\ngot {kept}"
        )


def _asking(rules: list[_Rule], step: _Step, prefix: str, now: int) -> Batch:
    changes: dict[str, Change] = {}
    for number, (rule, client) in enumerate(zip(rules, step.clients, strict=False)):
        if client is None:
            continue
        name, key = f"rule{number}", f"{prefix}{{{client}}}:rule{number}"
        if rule.ban:
            changes[f"{key}:ban"] = Change(
                "unban" if step.action == "unban" else "ban", name, rule.ban, dry_run=rule.dry_run
            )
        action = "check" if step.action == "check" else "spend"
        for limit, period in rule.rates:
            changes[f"{key}:{period}"] = Change(
                ALGORITHMS[rule.algorithm].kind(action),
                name,
                period,
                limit,
                step.cost,
                dry_run=rule.dry_run,
                burst=limit // 2 * number if rule.algorithm == "token-bucket" else 0,
                ends=partial(_next_multiple, period) if rule.algorithm == "calendar" else None,
                max_delay=rule.max_delay if rule.algorithm == "token-bucket" else 0,
            )
        if rule.has_slots:
            slots = min(limit, MAX_SLOTS)
            changes[f"{key}:places"] = Change(
                AT_ONCE.kind(action), name, period, slots, min(step.cost, 2), dry_run=rule.dry_run
            )
    return batch_of(changes, now)


def _next_multiple(period: int, now: int) -> int:
    return now - now % period + period


def _settling(outcome: Outcome, cost: int, now: int) -> Batch:
    changes = {
        key: build_settlement(counter, cost) for key, counter in outcome._find_charged().items()
    }
    return batch_of(changes, now)


_RAISED = 255


def in_a_child(count: Callable[[], int]) -> Callable[[], int]:
    """Starts counting in a fork, and returns a function that waits for the result."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if not child:
        try:
            os._exit(count())
        finally:
            os._exit(_RAISED)

    def result() -> int:
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert 0 <= status < _RAISED, "The store raised in a forked process, alone or in a race."
        return status

    return result


class _SlowToRead(list[Change]):
    """Gives other threads time to cut in between a store's read and its write."""

    def __iter__(self) -> Iterator[Change]:
        time.sleep(0.0002)
        return super().__iter__()


class FailsWhenRead(list[Change]):
    def __iter__(self) -> Iterator[Change]:
        raise StoreError("a failure that the conformance suite made")


def assert_store_error(name: str, call: Callable[[], object]) -> None:
    try:
        result = call()
    except StoreError:
        return
    except Exception as error:
        result = error
    raise AssertionError(f"A failure in {name}() must raise StoreError, and it gave {result!r}.")


def contended(key: str, limit: int) -> Batch:
    return Batch([key], _SlowToRead([Change("spend", "race", MINUTE, limit, 1)]), START)


def assert_exact(admitted: int, limit: int, racers: str) -> None:
    assert admitted == limit, (
        f"The store is not atomic: racing {racers} got {admitted} past a limit of {limit}. Nothing "
        "may write a batch's keys between its read and its writes."
    )


def spending(key: str, cost: int = 1, now: int = START) -> Batch:
    return Batch([key], [Change("spend", "rule", MINUTE, 100, cost)], now)


def units_used(store: Store, key: str) -> int:
    (state,) = store.get([key], START)
    return SlidingWindow(Change("check", "rule", MINUTE), state, START).used
