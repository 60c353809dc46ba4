"""For a request on an asyncio loop, where a task may be cancelled at any `await`."""

from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from .._counting.batch import Batch, Outcome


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
        await wait_for_task(loop, call)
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


async def wait_for_task(loop: Any, task: Any, at_most: float | None = None) -> None:
    """To cancel this wait leaves the task running."""
    ended = loop.create_future()

    def end(*_: object) -> None:
        if not ended.done():
            ended.set_result(None)

    task.add_done_callback(end)
    if at_most:
        loop.call_later(at_most, end)
    await ended
