"""What an endpoint calls."""

from collections.abc import Coroutine, Sequence
from typing import Any

from starlette.requests import HTTPConnection

from throttle_core import Decision, Limiter
from throttle_core.views import Asked, PlacedLimit, Rules

from ._refusal import raise_if_refused
from ._visit import visit_of


def charge(
    request: HTTPConnection, rule: Rules, key: Asked = None, *, cost: int | None = None
) -> Coroutine[Any, Any, Decision]:
    """`hit`, as part of this request or WebSocket. Await it; it raises `Refused`."""
    visit = visit_of(request)

    async def charging() -> Decision:
        decision = await visit.acharge(visit.describe(request), rule, key, cost)
        return raise_if_refused(decision, request)

    return visit.must_await(charging())


def get_limiter(request: HTTPConnection) -> Limiter:
    return visit_of(request).site.limiter


def get_decision(request: HTTPConnection) -> Decision:
    """This request's. `settle` reaches an endpoint's limit through it by `rule=`."""
    return visit_of(request).decision


async def check(connection: HTTPConnection, limits: Sequence[PlacedLimit]) -> Decision:
    visit = visit_of(connection)
    return raise_if_refused(await visit.acheck(visit.describe(connection), limits), connection)
