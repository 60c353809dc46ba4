"""What an endpoint, a dependency or a piece of middleware calls while it serves a request."""

from collections.abc import Coroutine
from inspect import iscoroutinefunction, isfunction
from typing import Any

from starlette.requests import HTTPConnection

from throttle_core import Decision, Limiter
from throttle_core.views import Asked, Rules

from ._visit import get_visit


def charge(
    request: HTTPConnection, rule: Rules, key: Asked = None, *, cost: int | None = None
) -> Coroutine[Any, Any, Decision]:
    """Charge a rule as part of this request or WebSocket. The call must be awaited.

    From a `def` endpoint, use `anyio.from_thread.run(charge, request, rule)`.

    Args:
        request: The `Request` or `WebSocket`.
        rule: A named `Rule`, the name of one, or a list of those, as for `Limiter.hit`.
        key: Whom to charge. With none, the request's client is charged.
        cost: The units to charge, in place of the rule's own cost.

    Returns:
        The decision, which can be settled.

    Raises:
        Refused: The rule refused. If the endpoint does not catch it, the client gets a 429.
    """
    visit = get_visit(request)
    if isfunction(endpoint := request.scope.get("endpoint")) and not iscoroutinefunction(endpoint):
        visit.holds_a_thread = True  # The endpoint's thread waits for this call.

    async def charging() -> Decision:
        decision = await visit.acharge(visit.describe(request), rule, key, cost)
        if not decision.allowed:
            raise visit.build_refusal(decision, request.scope)
        return decision

    return visit.must_await(charging())


def peek(
    request: HTTPConnection, rule: Rules, key: Asked = None, *, cost: int | None = None
) -> Coroutine[Any, Any, Decision]:
    """Say whether the same `charge` would pass, and what remains. The call must be awaited.

    It spends nothing, raises no refusal, and leaves the response's headers as they are. The
    arguments are those of `charge`.
    """
    visit = get_visit(request)
    return visit.must_await(visit.apeek(visit.describe(request), rule, key, cost))


def get_limiter(request: HTTPConnection) -> Limiter:
    """Return the limiter of the app that serves a request, for calls such as `areset`."""
    return get_visit(request).site.limiter


def get_decision(request: HTTPConnection) -> Decision:
    """Return a request's decision, which the endpoint's limits have joined.

    To settle an endpoint's limit, pass this decision and the limit's name as `rule=` to `asettle`.

    Raises:
        ConfigError: The site's limits have not been checked yet, as in middleware.
    """
    visit = get_visit(request)
    return visit.get_decision(visit.describe(request))
