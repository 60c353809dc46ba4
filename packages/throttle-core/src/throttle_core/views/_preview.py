"""What a made-up request would meet, with no app behind it. This is for `throttle explain`."""

from dataclasses import replace
from typing import NamedTuple

from .._checking.decision import Decision
from .._checking.planner import PerView
from .._http.request import Request
from .._limiter import Limiter
from .._stores.protocol import arun
from ._route import Route
from ._site import Site


class Preview(NamedTuple):
    """What `preview` found.

    Attributes:
        route: The route that would serve the request, if any.
        decision: What the limits that could be checked make of the request.
        passed_over: What was not checked, because it reads the framework's own request.
    """

    route: Route | None
    decision: Decision
    passed_over: list[str]


async def preview(site: Site, info: Request, limiter: Limiter) -> Preview:
    """Say what the site's limits and its view's would make of a request. It spends nothing.

    Args:
        site: The app's site.
        info: A made-up request.
        limiter: The site's limiter, or a copy of it with another store.

    Returns:
        The route that would serve the request, the decision, and what could not be checked.
    """
    route, params = site.find_route(info)
    request = replace(info, params=params, other_paths=site.find_other_paths(info))
    engine, now = limiter.engine, round(limiter.clock() * 1000)
    await arun(engine.refresh_controls(now))
    # Limits of one name have one counter, so the first of them tells how that stands.
    by_name = {rule.name: rule for rule in reversed(route.rules() if route else [])}
    plan = engine.planner.for_request(
        request,
        with_site_rules=route is None or not route.exempt,
        view_rules=tuple(reversed(by_name.values())),
        per_view=PerView(tuple(site.per_view_rules(route)), route.replacing_rules)
        if route
        else None,
    )
    decision = plan.prepare(request, now)
    passed_over = [
        "the site's callbacks" if rule is None or rule in limiter.rules else f"rule {rule.name!r}"
        for rule, _ in decision._failures
    ]
    decision._take_error()
    if route and route.other_limits:
        passed_over.append(route.other_limits)
    return Preview(route, await arun(engine.look_up(decision)), [*dict.fromkeys(passed_over)])
