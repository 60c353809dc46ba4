"""A place is held for as long as its endpoint runs, and a `def` endpoint cannot be cancelled.

asyncio's cancellation returns at once and leaves the thread running. AnyIO's waits for the thread.
So a request that may hold places is given a task of its own, where the one becomes the other.
"""

import asyncio
import inspect
from collections.abc import Awaitable, Sequence

import anyio
from starlette.types import Scope

from throttle_core.views import Route

from ._visit import FastAPIVisit


def may_outlive_its_task(visit: FastAPIVisit, route: Route | None, scope: Scope) -> bool:
    """`route` is None where nothing of its own made it worth looking up."""
    if visit.decision.lease is not None:
        route = route or visit.route_of(scope)
    elif route is None or not route.may_take_places:
        return False
    # Also a class, or what is mounted: either may have sync code inside.
    return bool(visit.loop and route and not inspect.iscoroutinefunction(route.view))


async def run_apart(rest: Awaitable[None], visits: Sequence[FastAPIVisit]) -> None:
    scope = anyio.CancelScope()

    async def in_scope() -> None:
        with scope:
            await rest

    task = asyncio.ensure_future(in_scope())
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        scope.cancel()
        for visit in visits:
            visit.abandoned = task
        raise
