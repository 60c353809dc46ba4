"""A plan in a real store: processes that race through it, and a month that 0.3 began."""

import json
import subprocess
import sys
from collections import Counter
from datetime import date
from secrets import token_hex

import pytest

from throttle_core import Limiter, Rule, from_key

from ..support.releases import run_in_0_3

RACE = """
import asyncio, json, sys
from throttle_core import Limiter, Rule, from_key

told = []
limiter = Limiter(
    rules=Rule(
        from_key(lambda org: 10), name="plan", algorithm="calendar", key=lambda request: "",
        overage="20%", notify_at=["80%", "100%"], on_store_error="deny",
    ),
    store=sys.argv[1],
    namespace=sys.argv[2],
    clock=lambda: 18e8,
    on_threshold=lambda quota, percent: told.append(f"{quota.key} at {percent}"),
)
customers = [f"org{number}" for number in range(20) for _ in range(5)]

async def hit_all():
    decisions = await asyncio.gather(*(limiter.ahit("plan", org) for org in customers))
    await limiter.aclose()
    return decisions

limiter.peek("plan", "connect")
print(flush=True)
input()
if sys.argv[3] == "async":
    decisions = asyncio.run(hit_all())
else:
    decisions = [limiter.hit("plan", org) for org in customers]
assert not any(decision.degraded for decision in decisions)
print(json.dumps(told + [org for org, passed in zip(customers, decisions) if passed]))
"""
on_real_stores = pytest.mark.parametrize(
    "store_url", ["redis", "postgres", "sqlite"], indirect=True
)


@pytest.mark.slow
@on_real_stores
def test_processes_race_across_both_thresholds_and_into_the_overage(store_url):
    patient = store_url + "?timeout=10" * store_url.startswith("sqlite")
    command, seen = [sys.executable, "-c", RACE, patient, token_hex(6)], Counter()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([*command, kind], **pipes) for kind in ("sync", "async") * 2]
    for racer in racers:
        racer.stdout.readline()
    for racer in racers:
        print(file=racer.stdin, flush=True)
    for racer in racers:
        seen.update(json.loads(racer.communicate()[0]))
    each = {"": 12, " at 80": 1, " at 100": 1}
    assert seen == {f"org{n}{what}": count for n in range(20) for what, count in each.items()}


BEGIN = """
import sys
from datetime import date
from throttle_core import Limiter, RequestInfo, Rule
plan = Rule(
    lambda request: "100/month", name="plan", key=lambda request: "acme",
    anchor=lambda request: date(2026, 1, 20),
)
limiter = Limiter(store=sys.argv[1], namespace=sys.argv[2])
decision = limiter.hit(plan, RequestInfo(), cost=85, now=18e8)
assert decision and not decision.degraded
limiter.close()
"""


@pytest.mark.slow
@on_real_stores
def test_a_month_that_0_3_began_is_continued_whole(store_url, tmp_path):
    namespace, told = token_hex(6), []
    run_in_0_3(BEGIN, tmp_path, store_url, namespace)
    plan = Rule(
        from_key(lambda org: 100),
        name="plan",
        anchor=from_key(lambda org: date(2026, 1, 20)),
        overage=10,
        notify_at=["80%", "100%"],
    )
    limiter = Limiter(
        store=store_url,
        namespace=namespace,
        clock=lambda: 18e8 + 86_400,
        on_threshold=lambda quota, percent: told.append((percent, quota.used)),
    )
    assert [limiter.hit(plan, "acme", cost=n).allowed for n in (1, 25, 24, 1)] == [1, 0, 1, 0]
    (quota,) = limiter.peek(plan, "acme").quotas
    assert (quota.used, quota.period_end.date()) == (110, date(2027, 1, 20))
    assert told == [(80, 86), (100, 86)]
    limiter.close()
