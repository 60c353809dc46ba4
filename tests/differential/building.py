"""From a scenario's plain data to rules, limiters, requests and callbacks."""

from throttle_core import Limiter, RequestInfo, Response, Rule, bearer, everyone, header, param

PLANS = {None: "2/minute", "ann": "3/minute; 5/hour", "bob": None, "eve": 0}
COSTS = {None: 1, "ann": 2, "bob": 0, "eve": 1000}


def user_of(request):
    return request.headers.get("x-user")


def render_on_the_default(request, decision):
    default = decision.response
    path = request.path if request else "none"
    return Response(default.status, b"sorry: " + default.body, {"X-Path": path})


CALLBACKS = {
    "@user": user_of,
    "@address and path": lambda request: (request.address, request.path),
    "@method": lambda request: request.method,
    "@header": header("X-User"),
    "@bearer": bearer(),
    "@param": param("id"),
    "@everyone": everyone,
    "@plan": lambda request: PLANS[user_of(request)],
    "@number": lambda request: 3 if user_of(request) else 2,
    "@price": lambda request: COSTS[user_of(request)],
    "@is anonymous": lambda request: user_of(request) is None,
    "@is not free": lambda request: request.query != "free",
    "@is bob": lambda request: user_of(request) == "bob",
    "@is eve": lambda request: user_of(request) == "eve",
    "@failed": lambda status: status >= 400,
    "@succeeded": lambda status: status < 300,
    "@text": lambda request, decision: Response(body=f"{decision.rule}: {decision.retry_after}"),
    "@redirect": lambda request, decision: Response(303, headers={"Location": "/wait"}),
    "@on the default": render_on_the_default,
    "@nothing": lambda request, decision: None,
}


def with_callbacks(value):
    if isinstance(value, dict):
        return {name: with_callbacks(each) for name, each in value.items()}
    if isinstance(value, list):
        return [with_callbacks(each) for each in value]
    return CALLBACKS[value] if isinstance(value, str) and value.startswith("@") else value


def build_rule(spec):
    return Rule(**with_callbacks(spec))


def limit_arguments(spec):
    """The positional and keyword arguments of a view's `limit(...)`."""
    options = with_callbacks(spec["rule"])
    if spec["as"] == "rule":
        return [Rule(**options)], {}
    return [options.pop("limit")], options


def build_limiter(spec, **more):
    rules = [build_rule(each) for each in spec["rules"]]
    return Limiter(**with_callbacks(spec["options"]), rules=rules, **more)


def build_request(spec):
    method, target = spec["line"].split()
    path, _, query = target.partition("?")
    return RequestInfo(method, path, spec["peer"], spec["headers"], query)
