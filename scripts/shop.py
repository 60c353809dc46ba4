"""A made-up shop and its visitors, so that the demo and the screenshot have something to show."""

import logging
import time
from collections.abc import Iterator
from math import sin
from random import Random

from flask import Flask

from throttle_core import Rule, bearer, from_key, header
from throttle_flask import Throttle, limit
from throttle_monitor import activity

PLANS = {"acme": 1000, "globex": 5000, "initech": 20000}
PAST_MINUTES = 16

logging.getLogger("throttle").setLevel(logging.ERROR)  # Or the dry run would fill the terminal.


def find_plan(customer: str) -> int:
    return PLANS[customer]


app = Flask(__name__)
throttle = Throttle(
    app,
    limit="300/minute",
    rules=[
        Rule("5/minute", path="POST /login", ban="1h", name="login"),
        Rule("40/minute", path="/api/*", key=bearer(), name="api"),
        Rule("8/minute", path="/search", dry_run=True, name="stricter-search"),
        Rule(
            from_key(find_plan),
            path="/api/*",
            key=header("X-Customer"),
            algorithm="calendar",
            overage="20%",
            show_key=True,
            name="plan",
        ),
    ],
    monitor="top",
    controls=True,
)


@app.get("/search")
@limit("30/minute", name="search")
def search() -> str:
    return "Nothing found\n"


@app.get("/")
@app.get("/api/orders")
@app.post("/login")
def answer() -> str:
    return "Hello\n"


def list_requests(second: int, start: int) -> Iterator[tuple[str, str, dict[str, str]]]:
    """The method, path and headers of each request of one second. The demo began at `start`."""
    random, minute = Random(second - start), (second - start) / 60
    visits = [
        (
            "GET",
            random.choice(["/", "/", "/search"]),
            f"198.51.100.{int(random.expovariate(0.1)) + 2}",
        )
        for _ in range(round(random.gauss(5.5 + sin(minute / 2), 1)))
    ]
    if minute > -7:  # A scraper arrives, and then its neighbour.
        visits += [("GET", "/search", "203.0.113.66")] * round(
            random.uniform(1, min(minute + 9, 5))
        )
    if minute > -3 and random.random() < 0.9:
        visits.append(("GET", "/search", "203.0.113.67"))
    if -11 < minute < -9 and random.random() < 0.5:
        visits.append(("POST", "/login", random.choice(["192.0.2.201", "2001:db8:7:1::9"])))
    for method, path, address in visits:
        yield method, path, {"X-Forwarded-For": address}
    for number, (customer, share) in enumerate(zip(PLANS, (1.15, 0.6, 0.3), strict=True)):
        for _ in range(int(share + random.random())):
            machine = int(random.random() < 0.4)  # Each customer has two, with a token for each.
            headers = {"Authorization": f"Bearer sk-{customer}-{machine}", "X-Customer": customer}
            headers["X-Forwarded-For"] = f"192.0.2.{10 * number + 10 + machine}"
            yield "GET", "/api/orders", headers


def replay_past(start: int) -> None:
    """Send the app the requests of the minutes before `start`, and wait until they show."""
    limiter, client, sent = throttle.limiter, app.test_client(), 0
    for second in range((start // 60 - PAST_MINUTES + 1) * 60, start):
        limiter.clock = lambda now=second: now
        for method, path, headers in list_requests(second, start):
            client.open(path, method=method, headers=headers)
            sent += 1
    for _ in range(100):
        total = activity(limiter, since="1h").total
        if total.allowed + total.refused >= sent:
            break
        time.sleep(0.1)
