"""The console with a day of 100 workers: its pages, its data's size, and the cost to a request."""

import math
import random
import tempfile
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate
from statistics import median
from threading import Thread

import httpx

from tests.support.postgres_servers import PostgresServer
from tests.support.redis_servers import RedisServer
from throttle_console import ConsoleServer
from throttle_core import Limiter, RequestInfo, Rule
from throttle_core.testing import FakeClock
from throttle_core.views import Site
from throttle_monitor import _format as stored
from throttle_monitor import activity, top
from throttle_monitor._figures import LENGTH, Figures
from throttle_monitor._publisher import Outbox
from throttle_monitor._summary import Summary, Tally

from .calling import addresses
from .host import become_a_server
from .tables import print_table

WORKERS = 100
RULES = ["default", "api", "login", "search", *(f"view-{number}" for number in range(16))]
_CLIENTS = addresses(20_000)
_POPULARITY = list(accumulate(1 / rank for rank in range(1, len(_CLIENTS) + 1)))
_PAGES = {
    "Overview, 15m": "",
    "Overview, 24h": "?since=24h",
    "Client": f"client?id={_CLIENTS[0]}",
    "Rules, 24h": "rules?since=24h",
    "Controls": "controls",
}
_CONTROLS = 200
_ROWS_OF_A_WORKER, _READS, _ROUNDS = 100, 3, 21


def run() -> None:
    clock = FakeClock(time.time())
    size = sum(len(value) for _, value, _ in _build_day(int(clock() // 60), WORKERS))
    print(f"\nA day of {WORKERS} workers and {len(RULES)} rules takes {size / 1e6:.2f} MB.")
    with (
        become_a_server(),
        RedisServer() as redis,
        PostgresServer() as postgres,
        tempfile.TemporaryDirectory() as folder,
    ):
        stores = {
            "The default": None,
            "SQLite": f"sqlite:///{folder}/limits.db",
            "Redis": redis.url + "?timeout=10",
            "PostgreSQL": postgres.url + "?throttle_timeout=10",
        }
        rules = [Rule("100/minute", name=name) for name in RULES]
        options = {"rules": rules, "clock": clock, "monitor": "top", "controls": True}
        limiters = {name: Limiter(store=url, **options) for name, url in stores.items()}
        print_table(
            ["Reading", "`activity`, 15m", "`activity`, 1h", "`activity`, 24h", "`top`, 24h"],
            ([name, *_time_reads(limiter)] for name, limiter in limiters.items()),
        )
        print_table(
            ["Serving", *_PAGES],
            ([name, *_time_pages(limiter)] for name, limiter in limiters.items()),
        )
    print_table(
        ["A request", "No monitor", '`monitor="top"`', "Added"],
        (["Allowed", *_time_requests(10**9)], ["Refused", *_time_requests(1)]),
    )


def fill_day(limiter: Limiter, workers: int = WORKERS) -> None:
    """Store what so many busy workers publish in the 24 hours up to the limiter's present."""
    now = limiter.clock()
    for name, value, expiry in _build_day(int(now // 60), workers):
        shared = limiter.shared(name)
        shared.swap(shared.get(), value, max(int(expiry - now), 1))


@cache
def _build_day(minute: int, workers: int) -> list[tuple[str, bytes, int]]:
    """Each shared value, and its expiry. Each period has new workers, which publish once."""
    now, chance, values = minute * 60, random.Random(0), []
    limiter = Limiter(store="memory://", clock=lambda: now)
    for series in stored.MINUTES, stored.HOURS, stored.TOTALS:
        for period in range((now - series.kept_for) // series.seconds, now // series.seconds + 1):
            start, end = period * series.seconds, min((period + 1) * series.seconds - 1, now)
            for _ in range(workers):
                build = _build_figures if series is stored.TOTALS else _build_summary
                outbox = Outbox(limiter, series)
                outbox.add(period, build(start, end, now, chance))
                outbox.send(now)
            pages = (series.name_page(period, number) for number in range(series.most_pages))
            for name in series.name_index(period), *pages:
                if value := limiter.shared(name).get():
                    values.append((name, value, series.find_expiry(period)))
    return values


def _build_summary(start: int, end: int, now: int, chance: random.Random) -> Summary:
    """A few heavy clients among many light ones. Some are refused, and some of those banned."""
    summary = Summary()
    for rank in chance.choices(range(len(_CLIENTS)), cum_weights=_POPULARITY, k=_ROWS_OF_A_WORKER):
        rule, client = RULES[rank % len(RULES)], _CLIENTS[rank]
        requests = 1 + chance.randrange(1 + (end - start) // (4 + rank))
        refused = (requests + 1) // 2 if rule == "login" or rank % 7 == 5 else 0
        until = end + 3600 if rule == "login" else 0
        tally = Tally(
            requests, refused, requests, refused, client, until, chance.uniform(start, end)
        )
        summary.ensure_row((rule, client)).add(tally)
    return summary


def _build_figures(start: int, end: int, now: int, chance: random.Random) -> Figures:
    """A daily wave, with an outage of five minutes that began 40 minutes ago."""
    rules = {}
    for rank, rule in enumerate(RULES, 1):
        figures = rules[rule] = []
        for at in range(start, end + 1, 60):
            requests = int((3 + math.sin(at / 86_400 * math.tau) + chance.random()) * 100 / rank)
            refused = 0 if rule == "search" else requests // (2 if rule == "login" else 30)
            would_refuse = requests // 5 if rule == "search" else 0
            figures += requests, refused, would_refuse, requests * (2100 < now - at <= 2400)
        figures += [0] * (LENGTH - len(figures))
    return Figures({None: [*map(sum, zip(*rules.values(), strict=True))], **rules})


def _time_call(call: Callable[[], object]) -> str:
    def measure() -> float:
        started = time.perf_counter()
        call()
        return time.perf_counter() - started

    return f"{1000 * median(measure() for _ in range(_READS)):.0f} ms"


def _time_reads(limiter: Limiter) -> list[str]:
    fill_day(limiter)
    day = activity(limiter, since="24h")
    if not (all(each.allowed for each in day.series.values()) and day.outages and day.banned):
        raise SystemExit("The store does not hold the day")
    reads = [partial(activity, limiter, since=since) for since in ("15m", "1h", "24h")]
    reads.append(partial(top, limiter, since="24h"))
    return [*map(_time_call, reads)]


def _time_pages(limiter: Limiter) -> list[str]:
    """Over HTTP, once the store holds the day. It also gets controls, and so a full history."""

    def get(url: str) -> None:
        if "The store is down" in client.get(url).raise_for_status().text:
            raise SystemExit(f"The page {url!r} could not read the store")

    for address in _CLIENTS[:_CONTROLS]:
        limiter.controls.allow(address, duration="1h", by="benchmark", note="A load test")
    with (
        ConsoleServer(Site({"limiter": limiter})) as server,
        httpx.Client(base_url=server.url, trust_env=False, timeout=60) as client,
    ):
        Thread(target=server.serve_forever, daemon=True).start()
        times = [_time_call(partial(get, url)) for url in _PAGES.values()]
        server.shutdown()
    limiter.close()
    return times


def _time_requests(limit: int) -> list[str]:
    """CPU time of the request's thread, in the memory store."""

    def measure(limiter: Limiter) -> float:
        started = time.thread_time()
        for request in requests:
            limiter.decide(request, limiter.clock())
        return 1e6 * (time.thread_time() - started) / len(requests)

    requests = [RequestInfo(remote_addr=address) for address in _CLIENTS[:200]] * 5
    rule = Rule(f"{limit}/day", name="api")
    limiters = [Limiter(store="memory://", rules=rule, monitor=each) for each in (None, "top")]
    rounds = [[*map(measure, limiters)] for _ in range(_ROUNDS)]
    times = [*map(median, zip(*rounds, strict=True)), median(on - off for off, on in rounds)]
    return [f"{each:.1f} µs" for each in times]
