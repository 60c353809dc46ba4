"""Waiting for a server's lock. `lockf` has no timeout, so a caller tries again after each pause."""

import asyncio
import sys
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from throttle_core.serving import find_loop

if TYPE_CHECKING:
    from ._database import Database, Work

TIMEOUT = 1.0
_TIMEOUT_WHILE_STUCK = 0.01


def run(database: "Database", work: "Work", name: bytes, argument: object) -> Any:
    pauses = None
    while True:
        try:
            return database.attempt(work, name, argument, TIMEOUT)
        except BlockingIOError:
            pauses = pauses or _list_pauses(database)
        time.sleep(next(pauses))


async def arun(database: "Database", work: "Work", name: bytes, argument: object) -> Any:
    pauses = _list_pauses(database)
    while True:
        try:
            return database.attempt(work, name, argument, 0)
        except BlockingIOError:
            pass
        await sleep(next(pauses))


async def sleep(seconds: float) -> None:
    if find_loop() is not None:
        return await asyncio.sleep(seconds)
    trio = sys.modules["trio"]
    # Shielded, or a request that is cancelled would not release its slot.
    with trio.CancelScope(shield=True):
        await trio.sleep(seconds)


def _list_pauses(database: "Database") -> Iterator[float]:
    """The seconds to wait before each further attempt. They add up to the timeout.

    Only these count, so a caller whose own event loop was held up does not time out.

    Raises:
        StoreError: After the last.
    """
    timeout, waited, pause = _TIMEOUT_WHILE_STUCK if database.is_stuck else TIMEOUT, 0.0, 0.00002
    yield from (0, 0)  # A call takes less time than a sleep does.
    while waited < timeout:
        yield pause
        waited, pause = waited + pause, min(2 * pause, 0.002)
    raise database.report_timeout(timeout)
