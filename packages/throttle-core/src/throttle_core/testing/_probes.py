"""The batches that the conformance tests send, and their ways of looking at the result."""

import os
import time
import warnings
from collections.abc import Callable, Iterator

from .._algorithms.sliding_window import SlidingWindow
from .._counting.batch import Batch, Change
from .._errors import StoreError
from .._stores.protocol import Store
from ._histories import MINUTE, START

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
