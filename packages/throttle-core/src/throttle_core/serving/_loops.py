"""Async calls: finding their event loop, and finishing those whose caller is cancelled."""

import sys
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any

from .._base.errors import ConfigError
from .._counting.advance import Outcome
from .._counting.batch import Batch


def find_loop() -> Any:
    """Return the asyncio loop that is running in this thread, or None, as under Trio."""
    try:  # The core does not import asyncio, and no loop can be running unless somebody has.
        return sys.modules["asyncio"].get_running_loop()
    except (KeyError, RuntimeError):
        return None


def require_loop(store: str) -> Any:
    """Return the running asyncio loop, for a store whose async calls cannot do without one.

    Args:
        store: The store's name for the error's message, such as "Redis".

    Raises:
        ConfigError: No asyncio loop is running, as under Trio.
    """
    if (loop := find_loop()) is None:
        raise ConfigError(
            f"the {store} store's async calls need asyncio, not Trio: serve the app on asyncio, as "
            "with `hypercorn -k asyncio`"
        )
    return loop


async def apply_or_undo(
    loop: Any, apply: Callable[[Batch], Coroutine[Any, Any, Outcome]], batch: Batch
) -> Outcome:
    """Call `apply(batch)` so that a cancellation loses nothing. A store's `aapply` can use this.

    A batch that takes slots runs to its end, and is undone if its caller was cancelled meanwhile:
    that caller would never release them. A batch that settles or releases runs to its end too.

    Args:
        loop: The running asyncio loop.
        apply: The store's own way to apply a batch.
        batch: What `aapply` was given.
    """
    if not any(each.kind == "spend-places" or each.action == "settle" for each in batch.changes):
        return await apply(batch)
    call = start_task(loop, apply(batch))

    async def undo() -> None:
        with suppress(Exception):
            if (refund := (await call).undo()).keys:
                await apply(refund)

    try:
        await wait_for_any([call])
    except BaseException:
        if not loop.is_closed():
            start_task(loop, undo())
        raise
    outcome: Outcome = call.result()
    return outcome


def start_task(loop: Any, work: Coroutine[Any, Any, object]) -> Any:
    """A loop holds a task only weakly, so a timer that is never due holds it until it is done."""
    task = loop.create_task(work)
    anchor = loop.call_later(86_400, task.done)
    task.add_done_callback(lambda _: anchor.cancel())
    return task


async def wait_for_any(tasks: Sequence[Any], at_most: float | None = None) -> None:
    """Cancelling this wait leaves the tasks running."""
    loop = tasks[0].get_loop()
    ended = loop.create_future()

    def end(*_: object) -> None:
        if not ended.done():
            ended.set_result(None)

    for task in tasks:
        task.add_done_callback(end)
    if at_most:
        loop.call_later(at_most, end)
    try:
        await ended
    finally:
        for task in tasks:
            task.remove_done_callback(end)
