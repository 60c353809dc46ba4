"""Whole scenarios: a configuration, and the steps to play on it.

Most requests come from one client to one path with no time between them, so that refusals, bans
and refunds really happen.
"""

from random import Random

from .configurations import RATES, jobs, limiters, view_limits, views
from .templates import built, draw, pick, some_of, sometimes

CLIENT = "198.51.100.7"
PREFLIGHT = {"origin": "https://app.example.com", "access-control-request-method": "POST"}
LINES = [
    *["GET /a"] * 8,
    *["POST /a"] * 3,
    *["GET /b", "POST /b", "GET /u/1", "GET /u/1", "GET /u/2", "GET /a?free"],
    *["GET /none", "DELETE /a", "HEAD /a", "OPTIONS /a", "OPTIONS /a"],
]
SENDERS = [
    *[(CLIENT, {})] * 14,
    *[("192.0.2.2", {})] * 3,
    *((peer, {}) for peer in ("2001:db8::1", "2001:db8::2", f"::ffff:{CLIENT}", None)),
    ("10.0.0.1", {"x-forwarded-for": f"192.0.2.2, {CLIENT}"}),
    ("10.0.0.1", {"forwarded": 'for="[2001:db8::1]"'}),
    (CLIENT, {"x-forwarded-for": "192.0.2.2"}),
]
USERS = [None] * 5 + ["ann"] * 4 + ["bob", "eve"]
CONTROLS = [
    *(("block", {"address": each}) for each in (CLIENT, "192.0.2.0/24", "2001:db8::1")),
    *(("allow", {"address": each}) for each in (CLIENT, "192.0.2.2")),
    ("block", {"key": "ann"}),
    ("allow", {"key": "ann"}),
    *(("override", {"limit": rate}) for rate in ("1/minute", "6/minute", "2/hour")),
    *(("override", {"limit": "5/minute", "key": key}) for key in (CLIENT, "ann")),
    *[("remove", {})] * 2,
    ("list", {}),
]


def make_request(line, sender, user):
    peer, forwarding = sender
    of_user = {"x-user": user, "authorization": f"Bearer {user}"} if user else {}
    of_method = PREFLIGHT if line.startswith("OPTIONS") and user != "ann" else {}
    return {"line": line, "peer": peer, "headers": {**forwarding, **of_user, **of_method}}


REQUEST = built(make_request, pick(*LINES), pick(*SENDERS), pick(*USERS))
WAIT = pick(*[0] * 14, 0.001, 0.4, 1, 1, 7, 7, 31, 60, 121, -3)
PAUSE = pick(*[0] * 8, 0.001, 0.6, 2, 25)
STATUS = pick(200, 200, 200, 401, 401, 302, 500)
BARE_KEYS = ["ann", "ann", CLIENT, CLIENT, 7, ("ann", 7), "", "2001:db8::1"]
KEY = pick(*["the request"] * 8, *BARE_KEYS)
COST = pick(*[None] * 8, 0, 1, 2, 1000)
RULE = pick(0, 0, 1, 2, 3, 4, 5)
RULES = pick(
    *[0, 0, 0, 0, 1, 1, 2, 2, 3, 4, 5],
    *[[0], [0, 1], [1, 2], [(0, "ann")], [(0, "ann", 2), (1, 7)], [(0, "ann"), (0, "bob")]],
    [(1, "ann"), (1, "ann")],
)
DECISION = pick(0, 0, 0, 1, 1, 2, 5)
TIMES = pick(1, 1, 1, 1, 2, 4)
BY_SECOND = sometimes(6)
CHARGE = {
    "rules": RULES,
    "key": pick(*[None] * 6, *BARE_KEYS),
    "cost": COST,
    "caught": sometimes(4),
}

OF_EVERY_STEP = {"wait": WAIT, "async": sometimes(2), "read": sometimes(4)}
OF_A_CALL = {"by second": BY_SECOND, "request": REQUEST, "key": KEY}
FIELDS = {
    "decide": {
        "times": TIMES,
        "by second": BY_SECOND,
        "request": REQUEST,
        "within": pick(*[None] * 6, 0, 1),
        "pause": PAUSE,
        "status": pick(None, None, 200, 200, 401, 500),
    },
    "hit": {
        **OF_A_CALL,
        "times": TIMES,
        "rules": RULES,
        "cost": COST,
        "within": pick(None, None, None, 0, 0, 1),
    },
    "peek": {**OF_A_CALL, "rules": pick(None, RULES), "cost": COST},
    "reset": {**OF_A_CALL, "rules": RULES},
    "clear": {"by second": BY_SECOND},
    "finish": {"decision": DECISION, "status": STATUS},
    "settle": {
        "decision": DECISION,
        "cost": pick(0, 0, 0, 1, 2, 4),
        "rule": pick(*[None] * 5, 0, 1, 2, 3),
    },
    "release": {"decision": DECISION},
    "renew": {"decision": DECISION},
    "read": {"decision": DECISION},
    "control": {
        "by second": sometimes(2),
        "control": pick(*CONTROLS),
        "rule": RULE,
        "for": pick(5, 45, 600),
    },
    "outage": {"down": pick(True, True, False)},
    "switch": {"enabled": pick(False, True, True, True)},
    "preview": {"request": REQUEST},
    "request": {
        "times": TIMES,
        "request": REQUEST,
        "body": pick(*[b'{"amount": 1}'] * 5, b"{}", b"{"),
        "pause": PAUSE,
        "middleware": pick(*[None] * 9, "answers", "charges"),
        "turned away": pick(None, None, None, None, 302, 401),
        "charge": pick(None, None, None, CHARGE),
        "true cost": pick(*[None] * 9, 0, 2),
        "status": STATUS,
        "holds on": sometimes(3),  # Its slots are not released.
    },
}


def steps(count, **weights):
    names = [name for name, weight in weights.items() for _ in range(weight)]
    return some_of(
        pick(*({"do": name, **OF_EVERY_STEP, **FIELDS[name]} for name in names)), [count]
    )


def common_fields(limiter):
    return {
        "store": pick("dict", "dict", "memory"),
        "observer": pick("keeps", "reads", None),
        "limiter": limiter,
        # The second limiter has options of its own, or with None those of the first.
        "second": {"limiter": pick(None, limiter), "shares store": pick(True, True, True, False)},
        "jobs": jobs(),
    }


WITHOUT_VIEWS = common_fields(limiters([None, *RATES, "2 at once"], [0, 1, 1, 2, 3]))
WITH_VIEWS = {
    **common_fields(limiters([None] * 4 + ["9/minute"] * 3 + RATES, [0, 0, 0, 1, 2])),
    "views": views(),
    "group": view_limits("group", [0, 1, 1]),
    "per_view": pick(None, None, None, "2/minute", "3/hour", "2 at once", "@plan"),
}
SIDE_STEPS = {"hit": 3, "settle": 2, "control": 3, "outage": 2, "reset": 1, "switch": 1}
CALL_STEPS = {"peek": 3, "finish": 4, "release": 4, "renew": 3, "read": 1, "clear": 1}
CALLS = {
    **WITHOUT_VIEWS,
    "steps": steps(40, **{**SIDE_STEPS, **CALL_STEPS, "decide": 20, "hit": 12, "settle": 7}),
}
VISITS = {**WITH_VIEWS, "steps": steps(20, request=30, preview=3, release=2, renew=3, **SIDE_STEPS)}
REQUESTS = {
    "steps": steps(15, request=35, **SIDE_STEPS),
    "wrapped": sometimes(6),  # The second limiter stands further out, in a middleware.
}
MIDDLEWARE = {**WITHOUT_VIEWS, **REQUESTS, "streams": sometimes(2)}
FRAMEWORK = {**WITH_VIEWS, **REQUESTS, "handles 429": sometimes(4)}
RUN_OF_HITS = {
    "do": "hit",
    **OF_EVERY_STEP,
    **FIELDS["hit"],
    **{"rules": 0, "key": "ann", "within": None, "by second": False},
    **{"times": pick(30, 70), "wait": pick(0.001, 0.4, 1), "cost": pick(None, None, 2)},
}
LONG_LOGS = {
    **WITHOUT_VIEWS,
    "jobs": [
        {"limit": "150/minute", "algorithm": "sliding-log", "name": f"job{n}"} for n in (0, 1)
    ],
    "steps": some_of(pick(RUN_OF_HITS, {"do": "settle", **OF_EVERY_STEP, **FIELDS["settle"]}), [8]),
}
TEMPLATES = {
    "calls": CALLS,
    "long logs": LONG_LOGS,
    "visits": VISITS,
    "wsgi": MIDDLEWARE,
    "asgi": MIDDLEWARE,
}


def is_playable(step, scenario):
    """Only a limiter with `controls=True` takes controls."""
    if step["do"] != "control":
        return True
    limiter = (step["by second"] and scenario["second"]["limiter"]) or scenario["limiter"]
    return limiter["options"]["controls"]


def generate(kind, seed):
    scenario = draw(TEMPLATES.get(kind, FRAMEWORK), Random(f"{kind} {seed}"))
    playable = [step for step in scenario["steps"] if is_playable(step, scenario)]
    repeated = [step for step in playable for _ in range(step.pop("times", 1))]
    return {"kind": kind, **scenario, "steps": repeated}
