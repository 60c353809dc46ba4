"""What a made-up request would meet, with no app behind it. This is for `throttle explain`."""

from typing import NamedTuple

from .._config.rule import Rule
from .._errors import ConfigError
from .._http.request import Request, RequestInfo
from .._limiter import Limiter, engine_of
from .._results.decision import Decision
from .._stores.steps import arun
from ._route import Route
from ._site import Site
from ._visit import may_replace_per_view


class Preview(NamedTuple):
    route: Route | None
    decision: Decision
    passed_over: list[str]
    """What could not be worked out, since a callback needs the framework's own request."""


async def preview(site: Site, info: RequestInfo, limiter: Limiter) -> Preview:
    """It spends nothing. `limiter` is the site's, or a copy with another store."""
    route, params = site.find_route(info)
    request = Request(
        info.method, info.path, info.remote_addr, info.headers, info.query, info.raw, params=params
    )
    engine, is_exempt = engine_of(limiter), route is not None and route.exempt
    planner, passed_over = engine.planner, []
    now = round(limiter.clock() * 1000)
    await arun(engine.refreshing(now))
    try:
        plan = planner.for_lists(request) if is_exempt else planner.for_request(request)
    except Exception:
        plan = planner.without_callbacks(request, (), only_these=is_exempt)
        passed_over.append("the site's callbacks")

    def add(rule: Rule) -> None:
        nonlocal plan
        try:
            plan = planner.adding(plan, request, [rule])
        except ConfigError:
            pass  # Another of the route's limits has this name, and so this counter.
        except Exception:
            passed_over.append(f"rule {rule.name!r}")

    if route and route.other_limits:
        passed_over.append(route.other_limits)
    own = route.rules() if route else []
    for rule in own:
        add(rule)
    if not any(p.rule in own and may_replace_per_view(p.rule, info.method) for p in plan.parts):
        for rule in site.per_view_rules(route):
            add(rule)
    decision = await arun(engine.looking(plan, request, now))
    return Preview(route, decision, passed_over)
