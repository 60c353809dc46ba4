"""What a view calls, and what `limit` calls for it."""

from collections.abc import Coroutine, Sequence
from typing import Any

from throttle_core import Decision, Limiter
from throttle_core.serving import find_loop
from throttle_core.views import Asked, PlacedLimit, Rules

from ._refusal import arefuse, refuse
from ._site import get_site
from ._visit import ensure_visit


def charge(request: Any, rule: Rules, key: Asked = None, *, cost: int | None = None) -> Decision:
    """Charge a rule from inside a view, as part of this request.

    Args:
        request: Django's request, or DRF's.
        rule: A `Rule`, a rule's name, or a list of them, which are charged all or none.
        key: Whom to charge. By default, the request's client.
        cost: How many units to charge, instead of the rule's own cost.

    Returns:
        The decision, which can be settled later.

    Raises:
        Refused: The rule refused. If the view does not catch it, the client gets a 429.
    """
    visit = ensure_visit(request)
    if visit.loop is not None and find_loop():
        visit.site.warn("An async view called charge(), which blocks the loop: await acharge().")
    decision = visit.charge(visit.describe(request), rule, key, cost)
    return decision or refuse(request, decision)


def acharge(
    request: Any, rule: Rules, key: Asked = None, *, cost: int | None = None
) -> Coroutine[Any, Any, Decision]:
    """The async version of `charge`. A request that never awaits it fails with `ConfigError`."""
    visit = ensure_visit(request)

    async def run_charge() -> Decision:
        arguments = visit.describe(request), rule, key, cost
        if visit.site.calls_the_app(rule):
            decision = await visit.run_in_thread(visit.charge, *arguments)
        else:
            decision = await visit.acharge(*arguments)
        return decision or await arefuse(request, decision)

    return visit.must_await(run_charge())


def peek(request: Any, rule: Rules, key: Asked = None, *, cost: int | None = None) -> Decision:
    """Say whether the same `charge` would pass, and what remains.

    It spends nothing, raises no refusal, and leaves the response's headers as they are.

    Examples:
        >>> if not peek(request, "exports"):
        ...     return HttpResponse("You have no exports left today.")
    """
    visit = ensure_visit(request)
    if visit.loop is not None and find_loop():
        visit.site.warn("An async view called peek(), which blocks the loop: await apeek().")
    return visit.peek(visit.describe(request), rule, key, cost)


async def apeek(
    request: Any, rule: Rules, key: Asked = None, *, cost: int | None = None
) -> Decision:
    """The async version of `peek`."""
    visit = ensure_visit(request)
    arguments = visit.describe(request), rule, key, cost
    if visit.site.calls_the_app(rule):
        return await visit.run_in_thread(visit.peek, *arguments)
    return await visit.apeek(*arguments)


def get_limiter() -> Limiter:
    """Return the limiter of the THROTTLE setting, for calls such as `reset` and `settle`."""
    return get_site().limiter


def get_decision(request: Any) -> Decision:
    """Return this request's decision, which the view's limits have joined.

    To settle a view's limit, pass this decision and the limit's name as `rule=` to `settle`.

    Args:
        request: Django's request, or DRF's.

    Raises:
        ConfigError: The site's limits have not been checked yet, as in middleware.
    """
    visit = ensure_visit(request)
    return visit.get_decision(visit.describe(request))


def check(request: Any, limits: Sequence[PlacedLimit]) -> None:
    """Charge a view's adjacent limits, or raise `Refused`."""
    visit = ensure_visit(request)
    if not (decision := visit.check(visit.describe(request), limits)):
        refuse(request, decision)


async def acheck(request: Any, limits: Sequence[PlacedLimit]) -> None:
    """The async version of `check`. Callbacks may use the ORM, so they run on a thread."""
    visit = ensure_visit(request)
    rules = [*(rule for placed in limits for rule in placed.rules), *visit.per_view_due]
    if visit.site.calls_the_app(rules):
        await visit.run_in_thread(check, request, limits)
    elif not (decision := await visit.acheck(visit.describe(request), limits)):
        await arefuse(request, decision)
