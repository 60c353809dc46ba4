"""The day of totals and clients behind a dashboard."""

import random
import zlib

import pytest
from flask import Flask

from throttle_core import ConfigError, MemoryStore, RequestInfo, Rule, StoreError, header
from throttle_core.serving import list_verdicts
from throttle_flask import Throttle, exempt, limit, login_attempt
from throttle_monitor import Totals, _figures, _format, activity, top

from .traffic import A, B, C, WatchedStore, counts, light, rows, send


def busy(found, start):
    """The points that have requests, by their minutes after the start."""
    return {(at - start) // 60: each for at, each in found.series.items() if each != Totals()}


def test_it_adds_up_the_workers_by_the_minute_and_by_rule(worker, publish, store_url, clock):
    store, start = MemoryStore() if store_url == "memory://" else store_url, clock()
    rules = [
        Rule("2/hour", name="login", path="/login", ban="1h"),
        Rule("1/hour", name="trial", path="/search", dry_run=True),
    ]
    options = {"limit": "99/hour", "rules": rules, "store": store, "blocklist": C}
    one, two = (worker(**options, safelist="192.0.2.1") for _ in "12")
    send(one, A, 3, "/login")
    send(two, A, 2, "/login")
    clock.advance(120)
    send(two, B, 4, "/search")
    send(one, C, 2)
    send(one, "192.0.2.1", 7)
    publish()
    found = activity(one, since="15m")
    assert (found.step, [*found.series]) == (60, [*range(int(start) - 780, int(start) + 121, 60)])
    assert busy(found, start) == {0: Totals(2, 3), 2: Totals(4, 2, 3)}
    assert (found.total, found.outages) == (Totals(6, 5, 3), [])
    assert found.rules == {
        None: Totals(0, 2),
        "login": Totals(2, 3),
        "trial": Totals(4, 0, 3),
        "default": Totals(4),
    }
    assert (found.clients, found.clients_since) == (top(one, since="15m"), start - 780)
    assert [(row.client, row.banned_until) for row in found.banned] == [(A, start + 3600)]
    only = activity(two, since="24h", rule=" trial")
    assert (only.step, len(only.series), busy(only, start)) == (900, 97, {0: Totals(4, 0, 3)})
    assert (only.rules, only.banned) == ({"trial": only.total}, [])
    assert [row.client for row in only.clients] == [B]


def test_a_day_is_exact_at_every_span_and_then_forgotten(worker, publish, clock):
    limiter, chance, times = worker(limit="1/second"), random.Random(0), []
    for _ in range(80):
        clock.advance(chance.randrange(1, 2400))
        send(limiter, A, 3)
        times.append(clock())
        publish()
    assert times[-1] - times[0] > 25 * 3600
    for since in 900, 3600, 7200, 7201, 86_400:
        found = activity(limiter, since=since)
        assert min(found.series) <= clock() - since < min(found.series) + found.step
        for at, totals in found.series.items():
            number = sum(at <= time < at + found.step for time in times)
            assert totals == Totals(number, 2 * number)
        assert found.rules == {"default": found.total}
        # An hour whose last request came before the span is left out.
        least, most = (
            sum(t >= each for t in times) for each in (clock() - since, found.clients_since)
        )
        assert 3 * least <= found.clients[0].requests <= 3 * most
    clock.advance(25 * 3600)
    found = activity(limiter, since="24h")
    assert (found.total, found.rules, found.clients) == (Totals(), {}, [])


def test_a_request_with_limits_on_the_site_and_the_view_counts_once(worker, publish):
    options = worker(limit="99/hour").options
    app = Flask("shop")
    limiter = Throttle(app, **{n: options[n] for n in ("limit", "clock", "monitor")}).limiter
    app.get("/export")(limit("2/hour", name="export")(lambda: "done"))
    app.get("/health", endpoint="health")(exempt(lambda: "up"))
    for path in ["/export"] * 5 + ["/health"]:
        app.test_client().get(path)
    publish()
    found = activity(limiter)
    assert (found.total, found.rules["export"]) == (Totals(2, 3), Totals(2, 3))


@pytest.mark.parametrize("of_the_site", [None, "99/hour"])
def test_a_login_counts_once(worker, publish, of_the_site):
    options, app = worker().options, Flask("shop")
    throttle = Throttle(app, limit=of_the_site, **{n: options[n] for n in ("clock", "monitor")})
    app.get("/")(lambda: login_attempt("ann") and "Wrong password")
    for _ in range(7):
        app.test_client().get("/")
    publish()
    assert activity(throttle.limiter).total == Totals(5, 2)


def test_a_joined_call_counts_as_its_request_until_that_is_answered(worker, publish):
    limiter, rule = worker(limit="99/hour"), Rule("1/hour", name="export")
    first, second = send(limiter, A, 2)
    assert [bool(limiter.hit(rule, within=each)) for each in (first, second)] == [True, False]
    publish()
    assert activity(limiter).total == Totals(1, 1)
    limiter.finish(first, 200)
    limiter.hit(rule, within=first)
    publish()
    assert activity(limiter).total == Totals(1, 2)


@pytest.mark.parametrize(("policy", "allowed"), [("allow", 3), ("local", 2), ("deny", 0)])
def test_an_outage_of_hours_is_marked_once_it_ends(worker, publish, clock, policy, allowed):
    store, start = WatchedStore(), clock()
    limiter = worker(limit="2/minute", store=store, on_store_error=policy)
    store.fail()
    for _ in range(2):
        send(limiter, A, 3)
        publish()
        clock.advance(7200)
    with pytest.raises(StoreError):
        activity(limiter)
    store.recover()
    send(limiter, A)
    publish()
    found, down = activity(limiter, since="24h"), Totals(allowed, 3 - allowed, degraded=3)
    assert busy(found, start) == {0: down, 120: down, 240: Totals(1)}
    assert found.rules == {"default": found.total}
    assert found.outages == [start, start + 7200]
    assert activity(limiter, since="24h", rule="idle").outages == found.outages


def test_a_store_that_reads_but_cannot_write_loses_no_count(worker, publish):
    class Full(WatchedStore):
        is_full = False

        def apply(self, batch):
            if self.is_full:
                raise StoreError("out of memory", full=True)
            return super().apply(batch)

    send(limiter := worker(limit="9/hour", store=(store := Full())), A)
    publish()
    store.is_full = True
    send(limiter, A, 2)
    for _ in range(5):
        publish()
    store.is_full = False
    publish()
    assert (activity(limiter).total, counts(limiter)) == (Totals(3, degraded=2), {A: 3})


def test_a_quiet_client_stays_banned_until_an_operator_lifts_it(worker, publish, clock):
    def banned():
        return {row.client for row in activity(limiter, since="15m").banned}

    rules = [
        Rule("1/hour", name="ip", ban="1d"),
        Rule("1/hour", name="key", key=header("k"), ban="2d"),
    ]
    limiter, keys = worker(rules=rules), {"ip": "2001:db8::1", "key": "sk-secret"}
    for rule, key in [*keys.items()] * 2:
        digest = limiter.hit(rule, key).quotas[0].client
    publish()
    clock.advance(5 * 3600)
    assert [row.client for row in activity(limiter, since="15m").banned] == [
        digest,
        "2001:db8::/64",
    ]
    for rule, key in keys.items():
        limiter.reset(rule, key)
        limiter.controls.record("unban", rule, key, by="ann")
    assert banned() == set()
    assert [row.banned_until for row in top(limiter, since="24h")] == [None, None]
    clock.advance(1)
    send(limiter, "2001:db8::2", 2)
    publish()
    assert banned() == {"2001:db8::/64"}
    clock.advance(3600)
    limiter.reset("ip", "2001:db8::2")  # With no record, its next request tells.
    send(limiter, "2001:db8::2")
    publish()
    assert banned() == set()


def test_the_totals_stay_exact_in_a_flood_of_clients_and_of_rules(worker, publish):
    limiter, rule = worker(), Rule("1/hour", name="busy")
    for number in range(1200):
        limiter.hit(rule, light(number))
        if number % 3 == 0:
            limiter.hit(Rule("1/hour", name=f"{number}" + "r" * 200), A)
    publish()
    found = activity(limiter)
    assert (found.total, found.rules["busy"], len(found.rules)) == (Totals(1600), Totals(1200), 299)


def test_the_busiest_figures_fit_a_shared_value(worker):
    chance, figures = random.Random(0), _figures.Figures()
    for name in [*map(str, range(299)), None]:
        figures.rules[name] = [chance.randrange(10**6) for _ in range(_figures.LENGTH)]
    page = _format.encode_figures(7, figures)
    assert worker().shared("page").swap(None, page, 1)
    kept = _format.decode_figures(7, page).rules
    assert (None in kept, len(kept) > 100, kept) == (True, True, figures.rules)


def test_the_stored_figures_and_their_damage(worker, publish, clock):
    """Workers of two releases share these bytes during a deploy, so they must never change."""
    clock.advance(60)
    send(limiter := worker(rules=Rule("1/hour", name="r")), A, 3)
    publish()
    figures = bytes(16) + bytes.fromhex("00000003 00000002") + bytes(8 + 58 * 16)
    page, hour = limiter.shared("top/1/totals/4/0"), bytes.fromhex("000000000007a120")
    whole = hour + b"\xff" + figures + b"\x01" + figures + b"r"
    assert zlib.decompress(page.get()) == whole
    assert zlib.decompress(limiter.shared("top/1/clients/4/0").get()).startswith(hour)
    for damaged in b"junk", zlib.compress(whole[:-9]), zlib.compress(hour + bytes(10**7)):
        assert page.swap(page.get(), damaged, "1m")
        assert activity(limiter).total == Totals()


WRITTEN_BY_0_3 = {
    "top/1/0": ("0000000001c9c3800001"),
    "top/1/0/0": (
        "789c63606060603c79b881013b6086d24ce87cc75b972a58800c205d02d2ccc8cd5d646460ac67a0"
        "676868ac6789c40400b9ac0c25"
    ),
}


def test_what_0_3_stored_opens_and_is_added_to(worker, publish, clock):
    limiter = worker(rules=Rule("9/hour", name="r"))
    for name, value in WRITTEN_BY_0_3.items():
        assert limiter.shared(name).swap(None, bytes.fromhex(value), "16m")
    assert rows(limiter) == [("r", A, A, 3, 2, clock() + 3600)]
    send(limiter, A)
    publish()
    assert activity(limiter, since="15m").clients[0].requests == 4


def test_the_verdicts_agree_with_the_quotas(worker, clock):
    chance, limiter = random.Random(0), worker(monitor=None)
    rules = [
        Rule("2/minute; 5/hour", name="two rates", ban=["10s", "30s"]),
        Rule("3/minute", name="trial", dry_run=True, ban="20s"),
        Rule("4/minute; 30 at once", name="slots", show_key=True),
    ]
    seen = set()
    for _ in range(300):
        clock.advance(chance.choice([0, 1, 9]))
        asked = [each.on(chance.choice("ab")) for each in rules if chance.random() < 0.7]
        asked += [rules[-1].on("c")] * chance.randrange(2)
        decision = limiter.hit(asked or rules, RequestInfo(remote_addr=A))
        expected = {}
        for q in decision.quotas:
            earlier = expected.get((q.rule, q.client), [False] * 3)[2]
            figures = earlier or q.refused, q.dry_run, q.banned_until
            expected[q.rule, q.client] = q.rule, q.client, *figures
        assert list_verdicts(decision) == [*expected.values()]
        seen |= {(v.refused, v.dry_run, bool(v.banned_until)) for v in list_verdicts(decision)}
    assert len(seen) >= 5


@pytest.mark.parametrize("options", [{"since": "25h"}, {"rule": 7}])
def test_an_argument_that_cannot_be_used(worker, options):
    with pytest.raises(ConfigError, match=f"{min(options)}="):
        activity(worker(), **options)
