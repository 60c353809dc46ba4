"""What a billed plan costs: the time of a `hit`, and its calls to the store."""

from datetime import date
from statistics import median
from time import perf_counter

from tests.support.redis_servers import RedisServer
from throttle_core import Limiter, Rule, from_key

from .tables import print_table

PLAN, ROUNDS, HITS = 10**9, 15, 500
PLAIN = Rule(f"{PLAN}/month", name="plain", algorithm="calendar")
BILLED = Rule(
    from_key(lambda org: PLAN),
    name="billed",
    anchor=from_key(lambda org: date(2026, 1, 20)),
    overage=from_key(lambda org: "20%"),
    notify_at=["80%", "100%"],
)


def run() -> None:
    with RedisServer() as redis:
        urls = "memory://", f"{redis.url}?timeout=10"
        limiters = [Limiter(store=url, on_threshold=lambda quota, percent: None) for url in urls]
        rows = [
            [
                name,
                *(f"{_time_a_hit(limiter, rule):.0f}" for limiter in limiters),
                *(f"{_count_calls(redis, limiters[1], rule, n)}" for n in (1, PLAN * 9 // 10, 1)),
            ]
            for name, rule in [("A plain calendar rule", PLAIN), ("With all of it", BILLED)]
        ]
        limiters[1].close()
    calls = ["Store calls: below 80%", "crossing it", "above it"]
    print_table(["Rule", "Memory, µs", "Redis, µs", *calls], rows)


def _time_a_hit(limiter: Limiter, rule: Rule) -> float:
    times = []
    for _ in range(ROUNDS):
        started = perf_counter()
        for _ in range(HITS):
            limiter.hit(rule, "acme")
        times.append((perf_counter() - started) / HITS * 1e6)
    return median(times)


def _count_calls(redis: RedisServer, limiter: Limiter, rule: Rule, cost: int) -> int:
    """As Redis counts them."""
    redis.admin.config_resetstat()
    limiter.hit(rule, "acme", cost=cost)
    counts = redis.admin.info("commandstats")
    return sum(each["calls"] for name, each in counts.items() if "eval" in name)
