"""What a view calls."""

import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any

from throttle_core import Decision, Limiter
from throttle_core.views import Asked, PlacedLimit, Rules

from ._refusal import raise_if_refused
from ._site import current_site
from ._visit import describe, visit_of


def charge(request: Any, rule: Rules, key: Asked = None, *, cost: int | None = None) -> Decision:
    """`hit`, as part of this request, which is Django's or DRF's. It raises `Refused`."""
    visit = visit_of(request)
    if visit.loop is not None and _is_on_a_loop():
        visit.site.warn("An async view called charge(), which blocks the loop: await acharge().")
    return raise_if_refused(visit.charge(describe(request), rule, key, cost), request)


def acharge(
    request: Any, rule: Rules, key: Asked = None, *, cost: int | None = None
) -> Coroutine[Any, Any, Decision]:
    """`charge`, to be awaited."""
    visit = visit_of(request)

    async def charging() -> Decision:
        if visit.site.calls_the_app(rule):
            return await visit.on_a_thread(lambda: charge(request, rule, key, cost=cost))
        return raise_if_refused(await visit.acharge(describe(request), rule, key, cost), request)

    return visit.must_await(charging())


def get_limiter() -> Limiter:
    return current_site().limiter


def get_decision(request: Any) -> Decision:
    """This request's. `settle` reaches a view's limit through it by `rule=`."""
    return visit_of(request).decision


def check(request: Any, limits: Sequence[PlacedLimit]) -> None:
    visit = visit_of(request)
    raise_if_refused(visit.check(describe(request), limits), request)


async def acheck(request: Any, limits: Sequence[PlacedLimit]) -> None:
    """On a thread only if a callback of the app's will run, as it may use the ORM."""
    visit = visit_of(request)
    rules = [*(rule for placed in limits for rule in placed.rules), *visit.per_view_due]
    if visit.site.calls_the_app(rules):
        await visit.on_a_thread(check, request, limits)
    else:
        raise_if_refused(await visit.acheck(describe(request), limits), request)


def _is_on_a_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False
