"""Plays requests through `throttle_core.views`, as a framework package would."""

from functools import partial

from throttle_core.views import (
    PlacedLimit,
    Route,
    Site,
    ViewLimit,
    Visit,
    describe_request,
    preview,
    status_of,
)

from .building import build_request, limit_arguments, with_callbacks
from .calls import Calls


def build_limits(specs, name):
    return [
        PlacedLimit(ViewLimit(*limit_arguments(spec)), f"{name}.{number}", name)
        for number, spec in enumerate(specs)
    ]


def build_route(view, group):
    name = view["name"]
    return Route(
        name,
        [view["path"]],
        limits=build_limits(view["limits"], name),
        group_limits=build_limits(group if view["in group"] else [], f"{name}@group"),
        exempt=view["exempt"],
    )


class Shop(Site):
    def __init__(self, options, routes):
        super().__init__(options)
        self.by_path = {route.paths[0]: route for route in routes}

    def list_routes(self):
        return self.by_path.values()

    def find_route(self, request):
        if request.path.startswith("/u/"):
            return self.by_path["/u/{id}"], {"id": int(request.path.removeprefix("/u/"))}
        return self.by_path.get(request.path), {}


class TimedVisit(Visit):
    def __init__(self, site, stage):
        super().__init__(site)
        self.stage = stage

    def sleep(self, seconds):
        self.stage.wait(seconds)

    async def asleep(self, seconds):
        self.stage.wait(seconds)


class Visits(Calls):
    def __init__(self, stage, scenario):
        super().__init__(stage, scenario)
        self.views = {view["name"]: view for view in scenario["views"]}
        routes = [build_route(view, scenario["group"]) for view in scenario["views"]]
        options = {"limiter": self.limiter, "per_view": with_callbacks(scenario["per_view"])}
        self.site = Shop(options, routes)
        self.view_limit_names = sorted({rule.name for rule in self.site.rules()})
        stage.record("rules", self.view_limit_names)

    def preview(self, step):
        found = self.stage.run(preview(self.site, build_request(step["request"]), self.limiter))
        self.stage.record("route", found.route and found.route.name)
        self.stage.record("preview", found.decision)
        self.stage.record("passed over", len(found.passed_over))

    def request(self, step):
        info, visit = build_request(step["request"]), TimedVisit(self.site, self.stage)
        route, params = self.site.find_route(info)
        request = describe_request(
            info,
            method=info.method,
            path=info.path,
            peer=info.remote_addr,
            query=info.query,
            raw={"HTTP_" + k.upper().replace("-", "_"): v for k, v in info.headers.items()},
            params=params,
        )
        status = self._serve(step, visit, request, route)
        self.stage.wait(step["pause"])
        is_due = visit.is_due(status)
        self.stage.record("leave", is_due)
        if is_due:
            status = self._check(step, visit, "leave", request, route) or status
        self.call(step, visit, "finish", status)
        if step["read"]:
            self.stage.record("the visit's decision", visit.decision)
        if not step["holds on"]:
            self.call(step, visit, "release")

    def _serve(self, step, visit, request, route):
        """Make the calls up to the end of the view, and return the status of the response."""
        check = partial(self._check, step, visit)
        if step["middleware"] == "charges" and (
            refused := check("charge", request, self.jobs[0], None, None)
        ):
            return refused
        if step["middleware"] == "answers" or route is None:
            return 418 if route else 404
        if refused := check("enter", request, route):
            return refused
        gate = self.views[route.name]["gate"]
        if gate is not None and (refused := check("check", request, route.limits[:gate])):
            return refused
        if gate is not None and step["turned away"]:
            return step["turned away"]
        if route.limits[gate:] and (refused := check("check", request, route.limits[gate:])):
            return refused
        if charge := step["charge"]:
            rules = self.rules(self.limiter, charge["rules"])
            refused = check("charge", request, rules, charge["key"], charge["cost"])
            if refused and not charge["caught"]:
                return refused
            visit.refusal = None
        return step["status"]

    def _check(self, step, visit, name, *arguments):
        """Return the status of a refusal or of an error, or None if the request may go on."""
        self.stage.wait(step["pause"])
        decision = self.stage.call(step["async"], visit, name, *arguments)
        if decision is None:
            return 500
        self.keep(step, self.limiter, decision)
        if decision:
            return None
        visit.refusal = decision
        return status_of(decision)[0]
