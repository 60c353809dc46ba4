"""When each request gets its slot: the ASGI middleware on the fake clock, and every store."""

import asyncio
from asyncio import gather
from concurrent.futures import ThreadPoolExecutor
from secrets import token_hex

import pytest

from throttle_asgi import ThrottleMiddleware
from throttle_core import Limiter, Request, Rule, everyone, header
from throttle_core.serving import Waiter

from ..outbound.helpers import now, on_fake_time
from ..support.asgi_calls import Caller
from ..support.lines import count_waiters, wait_for_waiters
from ..support.sites import CLIENT, WsgiSite
from ..support.stores import FlakyStore


def rule(limit="1 at once", max_delay="10s", **options):
    return Rule(limit, max_delay=max_delay, **{"name": "busy", "key": everyone, **options})


@pytest.fixture
def store():
    return FlakyStore()


@pytest.fixture
def make_worker(clock, store):
    """Each has a limiter of its own on one store, as the processes of a server have."""

    async def app(scope, receive, send):
        started = now()
        await asyncio.sleep(float(scope["path"][1:]))
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"%f" % started})

    return lambda *rules, **options: ThrottleMiddleware(
        app, rules=rules, store=store, clock=clock, **options
    )


async def ask(worker, lasts=0, after=0, user="ann", hangs_up_after=None):
    """When the app started, or else the status with the time at which it came."""
    await asyncio.sleep(after)
    caller = Caller(worker, f"/{lasts}", headers=[(b"x-user", user.encode())])
    if hangs_up_after is not None:
        asyncio.get_running_loop().call_later(hangs_up_after, caller.hang_up)
    status = await caller.run()
    assert "throttle.decision" in caller.scope
    return float(caller.body) if status == 200 else (status, now())


def remaining(worker):
    return [quota.remaining for quota in worker.limiter.peek("busy", "*").quotas]


@on_fake_time
async def test_waiters_are_served_in_order_and_at_once(make_worker):
    worker = make_worker(rule("2 at once"))
    times = await gather(*(ask(worker, lasts) for lasts in (0.23, 0.57, 0.11, 0.31, 0.07, 0)))
    assert times == [0, 0, 0.23, 0.34, 0.57, 0.64]
    assert (remaining(worker), count_waiters(worker.limiter)) == ([2], 0)


@on_fake_time
async def test_only_the_first_waiter_polls(make_worker, store):
    worker = make_worker(rule())
    replies = gather(ask(worker, 5), *(ask(worker) for _ in range(10)))
    await asyncio.sleep(1.05)
    before = store.calls
    await asyncio.sleep(1)
    assert store.calls - before == 10
    assert await replies == [0] + [5] * 10


@on_fake_time
async def test_a_slot_of_another_process_is_polled_for(make_worker):
    here, there = make_worker(rule()), make_worker(rule())
    assert await gather(ask(there, 0.25), ask(here)) == [0, 0.3]


@pytest.mark.parametrize("waiters", [1, 10])
@on_fake_time
async def test_a_newcomer_passes_nobody_and_tells_the_first_of_a_free_slot(make_worker, waiters):
    here, there = make_worker(rule()), make_worker(rule())
    line = [ask(here, 1) for _ in range(waiters)]
    _, first, *_, newcomer = await gather(ask(there, 0.22), *line, ask(here, after=0.25))
    assert (first, newcomer) == (0.25, 1.25 if waiters == 1 else (429, 0.25))


@on_fake_time
async def test_cheap_requests_do_not_starve_a_costly_one(make_worker):
    worker = make_worker(rule("2 at once", cost=lambda request: len(request.headers["x-user"])))
    calls = (ask(worker, 1, n / 10, user) for n, user in enumerate(["a", "bb", "c", "ddd"]))
    assert await gather(*calls) == [0, 1, 2, (429, 0.3)]


@on_fake_time
async def test_a_release_during_the_first_attempt_is_not_missed(make_worker, store):
    async def answer_slowly(batch):
        outcome = store.apply(batch)
        await asyncio.sleep(0 if outcome.admitted else 0.02)
        return outcome

    store.aapply, worker = answer_slowly, make_worker(rule())
    assert await gather(ask(worker, 0.01), ask(worker)) == [0, 0.02]


@on_fake_time
async def test_a_wait_ends_after_max_delay_and_leaks_nothing(make_worker):
    worker = make_worker(rule(max_delay=2.05), Rule("9/hour", name="hourly"))
    times = await gather(ask(worker, 3), ask(worker), ask(worker), ask(worker, after=1))
    assert times == [0, (429, 2.05), (429, 2.05), 3]
    assert remaining(worker) == [1]
    assert worker.limiter.peek("hourly", "203.0.113.9").remaining == 7


@on_fake_time
async def test_a_waiter_spends_nothing_until_it_is_admitted(make_worker):
    worker = make_worker(rule(), Rule("9/hour", name="hourly", key=everyone))
    replies = gather(*(ask(worker, 1) for _ in range(3)))
    for left in 8, 7, 6:
        await asyncio.sleep(0.5)
        assert worker.limiter.peek("hourly", "*").remaining == left
        await asyncio.sleep(0.5)
    assert await replies == [0, 1, 2]


@pytest.mark.parametrize("has_line", [False, True])
@on_fake_time
async def test_a_rate_refuses_at_once_and_starts_its_ban(make_worker, has_line):
    worker = make_worker(rule(), Rule("1/hour", name="hourly", key=header("X-User"), ban="1d"))
    line = [ask(worker, user="bob")] if has_line else []
    assert (await gather(ask(worker, 5), *line, ask(worker, after=1)))[-1] == (429, 1)
    assert worker.limiter.peek("hourly", "ann").reason == "banned"


@on_fake_time
async def test_a_rate_that_runs_out_meanwhile_ends_the_wait(make_worker):
    worker = make_worker(rule(), Rule("2/hour", name="hourly"))
    assert await gather(*(ask(worker, 1) for _ in range(3))) == [0, 1, (429, 1)]


@on_fake_time
async def test_a_concurrency_limit_with_no_max_delay_refuses_at_once(make_worker):
    worker = make_worker(rule(), Rule("1 at once", name="own", key=header("X-User")))
    assert await gather(ask(worker, 1), ask(worker), ask(worker, user="bob")) == [0, (429, 0), 1]


@pytest.mark.parametrize(("max_delay", "third"), [(8, 8), (7, (429, 1))])
@on_fake_time
async def test_one_max_delay_covers_both_waits(make_worker, max_delay, third):
    """After 1 s the second request has the slot, and the third's turn is known to come at 8 s."""
    worker = make_worker(rule("1 at once; 15/minute", max_delay, burst=1))
    assert await gather(ask(worker, 1), ask(worker), ask(worker)) == [0, 4, third]


@on_fake_time
async def test_a_busy_client_holds_up_nobody_else(make_worker):
    worker = make_worker(rule("2 at once"), rule(name="own", key=header("X-User")))
    users = ["ann", "bob", "ann", "cat", "dan"]
    lasts = [5, 1, 0, 1, 0]
    times = await gather(
        *(ask(worker, each, 0, who) for each, who in zip(lasts, users, strict=True))
    )
    assert times == [0, 0, 5, 1, 2]


@on_fake_time
async def test_a_waiter_that_changes_lines_keeps_its_place(make_worker):
    """Ann's second request waits for her own slot, loses the shared one to Dan, and beats Eve."""
    worker = make_worker(rule("2 at once"), rule(name="own", key=header("X-User")))
    calls = [("bob", 1), ("cat", 9), ("ann", 3), ("ann", 1), ("dan", 1), ("eve", 1)]
    assert await gather(*(ask(worker, n, 0, who) for who, n in calls)) == [0, 0, 1, 5, 4, 6]


@on_fake_time
async def test_ten_may_wait_for_each_slot(make_worker):
    worker = make_worker(rule("2 at once"))
    times = await gather(*(ask(worker, 0.5) for _ in range(24)))
    assert times == [n // 2 / 2 for n in range(22)] + [(429, 0)] * 2


@pytest.mark.parametrize("gone", [1, 2])
@on_fake_time
async def test_a_client_that_hangs_up_leaves_the_queue(make_worker, gone):
    worker = make_worker(rule())
    calls = (ask(worker, 1, hangs_up_after=0.25 if n == gone else None) for n in range(4))
    times = await gather(*calls)
    assert (times.pop(gone), times, remaining(worker)) == ((499, 0.25), [0, 1, 2], [1])
    await asyncio.sleep(0)
    assert len(asyncio.all_tasks()) <= 2  # This test, and the one that times it.


@pytest.mark.parametrize("turns", range(12))
@on_fake_time
async def test_a_waiter_that_is_cancelled_as_it_is_woken_passes_the_slot_on(make_worker, turns):
    worker = make_worker(rule())
    held = worker.limiter.hit("busy", "*")
    first, second = (asyncio.create_task(ask(worker, 1)) for _ in range(2))
    await asyncio.sleep(0.25)
    worker.limiter.release(held)
    for _ in range(turns):
        await asyncio.sleep(0)
    first.cancel()
    assert (await second, remaining(worker), count_waiters(worker.limiter)) == (0.25, [1], 0)


@pytest.mark.parametrize(
    ("policy", "times"), [(None, [0, 1, 2]), ("allow", [0] * 3), ("deny", [(503, 0)] * 3)]
)
@on_fake_time
async def test_during_an_outage(make_worker, store, policy, times):
    worker = make_worker(rule(on_store_error=policy), Rule("1/hour", name="fails open"))
    store.fail()
    assert await gather(*(ask(worker, 1) for _ in range(3))) == times


@on_fake_time
async def test_an_outage_that_begins_during_the_wait(make_worker, store):
    worker = make_worker(rule())
    asyncio.get_running_loop().call_later(0.25, store.fail)
    assert await gather(ask(worker, 5), ask(worker, 1), ask(worker, 1)) == [0, 0.3, 1.3]


@on_fake_time
async def test_callbacks_run_once_and_a_request_is_reported_once(make_worker):
    keys, seen = [], []
    busy = rule(max_delay=1.5, key=lambda request: keys.append(1) or "all")
    worker = make_worker(busy, on_decision=lambda each: seen.append((each.allowed, now())))
    await gather(*(ask(worker, 1) for _ in range(3)))
    assert (len(keys), seen) == (3, [(True, 0), (True, 1), (False, 1.5)])


@on_fake_time
async def test_a_dry_run_makes_nobody_wait(make_worker):
    worker = make_worker(rule(dry_run=True))
    assert await gather(ask(worker, 1), ask(worker, 1)) == [0, 0]


def test_hit_never_waits():
    limiter = Limiter(rules=rule(max_delay="1h"))
    first, second = limiter.hit("busy", "*"), limiter.hit("busy", "*")
    assert (first.allowed, first.delay, second.allowed, second.retry_after) == (True, 0, False, 1)


def test_decide_neither_waits_nor_reads_a_clock(monkeypatch):
    monkeypatch.setattr("throttle_core._base.lines.monotonic", lambda: 1 / 0)
    limiter = Limiter(rules=rule(max_delay="1h"), store="memory://", clock=lambda: 1 / 0)
    request = Request("GET", "/", CLIENT)
    assert [limiter.decide(request, at).allowed for at in (0, 59, 60)] == [True, False, True]


def test_threads_in_every_store_where_one_may_wait_for_each_slot(store_url, clock, monkeypatch):
    monkeypatch.setattr(Waiter, "POLL", 3600)  # So only a release can end a wait.
    rules = [rule("2 at once", "1m", cost=2), Rule("9/hour", name="hourly")]
    site = WsgiSite(rules=rules, store=store_url, clock=clock, namespace=token_hex(6))
    site.view = lambda decision: (200, [("X-Left", str(decision.remaining))])
    held = site.limiter.hit("busy", "*")
    with ThreadPoolExecutor(2) as threads:
        replies = []
        for count in 1, 2:
            replies.append(threads.submit(site.get))
            wait_for_waiters(site.limiter, count)
        refusal = site.get()
        site.limiter.release(held)
        assert [each.result(20).headers["X-Left"] for each in replies] == ["8", "7"]
    assert (refusal.status, refusal.retry_after, refusal.figures) == (429, 1, (2, 0, 1))
    assert site.limiter.peek("hourly", CLIENT).remaining == 7
    assert site.limiter.hit("busy", "*")
    site.close()
