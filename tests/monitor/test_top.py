"""What `top` reports."""

import zlib
from datetime import timedelta

import pytest

from throttle_core import ConfigError, MemoryStore, RequestInfo, Rule, everyone, header
from throttle_monitor import Totals, activity, top

from .traffic import A, B, C, WatchedStore, counts, light, rows, send


def test_it_adds_up_the_workers_with_their_refusals_and_bans(worker, publish, store_url, clock):
    store = MemoryStore() if store_url == "memory://" else store_url
    rules = [Rule("3/hour", name="login", path="/login", ban="1h")]
    one, two = (worker(limit="100/hour", rules=rules, store=store) for _ in "12")
    send(one, A, 2, "/login")
    send(two, A, 5, "/login")
    send(one, B, 4)
    send(two, B, 5)
    assert rows(one) == []  # No request waits for the store to be told.
    publish()
    banned = ("login", A, A, 7, 4, clock() + 3600)
    assert rows(one) == rows(two) == [("default", B, B, 9, 0, None), banned]
    assert rows(one, refused=True) == rows(one, rule=" login ") == [banned]
    assert rows(one, rule="other") == []
    assert rows(worker(store=store, namespace="elsewhere")) == []


def test_clear_forgets_it_and_no_worker_puts_it_back(worker, publish, store_url):
    store = MemoryStore() if store_url == "memory://" else store_url
    one, two = (worker(limit="100/hour", store=store) for _ in "12")
    send(one, A, 5)
    publish()
    assert one.clear()
    publish()
    assert rows(one) == []
    send(two, B, 2)  # It takes the page that the first had.
    publish()
    send(one, A)
    publish()
    assert counts(one) == {B: 2, A: 1}


def test_a_request_counts_once_for_each_rule_and_is_refused_by_its_own(worker, publish):
    limiter = worker(
        rules=[
            Rule("2/minute; 2/hour; 9/day", name="tight"),
            Rule("9/minute", name="loose"),
            Rule("1/minute", name="trial", dry_run=True, ban="1h"),
        ]
    )
    send(limiter, A, 5)
    limiter.peek("tight", A)
    publish()
    assert rows(limiter) == [
        ("tight", A, A, 5, 3, None),
        ("loose", A, A, 5, 0, None),
        ("trial", A, A, 5, 0, None),
    ]


def test_blocked_requests_have_no_rule_and_safelisted_ones_no_row(worker, publish):
    limiter = worker(limit="9/hour", blocklist=A, safelist=B)
    send(limiter, A, 3)
    send(limiter, B, 3)
    publish()
    assert rows(limiter) == [(None, A, A, 3, 3, None)]


def test_an_ipv6_client_is_shown_as_it_is_counted(worker, publish):
    limiter = worker(limit="9/hour")
    send(limiter, "2001:db8::1")
    send(limiter, "2001:db8::2")
    publish()
    assert rows(limiter) == [("default", "2001:db8::/64", "2001:db8::/64", 2, 0, None)]


def test_a_ban_is_as_last_seen_by_any_worker(worker, publish, clock):
    store = MemoryStore()
    one, two = (worker(rules=Rule("1/hour", name="r", ban="2m"), store=store) for _ in "12")
    send(two, B, 2)
    send(one, A, 2)
    publish()
    assert [row.banned_until for row in top(one)] == [clock() + 120] * 2
    clock.advance(1)
    one.reset("r", A)
    send(two, A)
    publish()
    assert {row.client: row.banned_until for row in top(one)} == {A: None, B: clock() + 119}
    clock.advance(119)
    assert [row.banned_until for row in top(one)] == [None, None]


def test_since_reaches_back_fifteen_minutes_by_the_minute(worker, publish, clock):
    limiter = worker(limit="100/second")
    for _ in range(25):
        send(limiter, A)
        publish()
        clock.advance(60)
    assert counts(limiter) == counts(limiter, since=" 5 Minutes ") == {A: 5}
    assert counts(limiter, since="15m") == counts(limiter, since=900) == {A: 15}
    assert counts(limiter, since=timedelta(minutes=2)) == {A: 2}
    assert counts(limiter, since="59s") == {}
    clock.advance(900)
    assert counts(limiter, since="15m") == {}


@pytest.mark.parametrize("since", ["25h", "soon", "", 0, -1, None, True])
def test_a_since_that_cannot_be_used(worker, since):
    with pytest.raises(ConfigError, match=r'since=.*like "90s".*24 hours'):
        top(worker(), since=since)


def test_a_worker_whose_clock_is_a_little_ahead_is_seen(worker, publish, clock):
    store = MemoryStore()
    clock.advance(59)
    send(worker(limit="9/hour", store=store, clock=lambda: clock() + 2), A)
    publish()
    assert counts(worker(store=store)) == {A: 1}


@pytest.mark.slow
def test_a_hundred_workers_with_full_summaries(worker, publish):
    store = WatchedStore()
    workers = [worker(limit="9/hour", store=store) for _ in range(100)]
    for number, limiter in enumerate(workers):
        send(limiter, A)
        for client in range(99):
            send(limiter, light(100 * number + client))
    while publish.list_threads():  # One that loses every race for a page waits for its next turn.
        publish()
    found = counts(workers[0])
    assert (found.pop(A), set(found.values())) == (100, {1})
    assert counts(workers[0], since="24h")[A] == 100
    assert activity(workers[0]).total == Totals(9909, 91)
    assert len(store.shared) == 9 + 5 + 5


class TestKeys:
    SECRET = "sk-live-4f9a77"

    def test_a_key_is_a_digest_beside_its_last_address(self, worker, publish, clock, caplog):
        store = WatchedStore()
        rule = Rule("2/hour", name="api", key=header("key"))
        limiter = worker(limit="9/hour", rules=rule, store=store, log_refusals=True)
        send(limiter, A, 2, key=self.SECRET)
        send(limiter, B, 1, key=self.SECRET)
        publish()
        limiter.hit("api", self.SECRET)
        limiter.hit("default", self.SECRET)  # This rule takes it for the name of a peer.
        publish()
        digest = limiter.peek("api", self.SECRET).quotas[0].client
        assert rows(limiter, rule="api") == [("api", digest, B, 4, 2, None)]
        assert ("default", digest, None, 1, 0, None) in rows(limiter)
        assert (digest[0], len(digest)) == ("#", 9)
        page = b"".join(zlib.decompress(v[9:]) for v in store.shared.values() if len(v) > 19)
        assert digest.encode() in page
        assert "refused" in caplog.text
        assert self.SECRET not in f"{page} {store.keys_seen} {top(limiter)} {caplog.text}"

    @pytest.mark.parametrize(
        ("key", "shown"),
        [
            ("tenant-7", "tenant-7"),
            (42, "42"),
            (("acme", 7), "acme, 7"),
            ("\x1b[2J[red]é\n\x00", "\x1b[2J[red]é\n\x00"),
            ("half \ud800", "half \\ud800"),
        ],
    )
    def test_a_shown_key(self, worker, publish, key, shown):
        limiter = worker()
        for _ in "12":
            limiter.hit(Rule("9/hour", name="r", show_key=True), key)
        publish()
        assert rows(limiter) == [("r", shown, None, 2, 0, None)]

    def test_long_names_are_cut_and_stay_apart(self, worker, publish):
        limiter, rule = worker(), Rule("9/hour", name="r" * 200, show_key=True)
        for end in "aab":
            limiter.hit(rule, "語" * 3000 + end)
        publish()
        first, second = top(limiter, rule=rule.name)
        assert (first.requests, second.requests) == (2, 1)
        assert first.client.startswith("語" * 36 + "...")

    def test_a_limit_for_everyone_is_one_row(self, worker, publish):
        limiter = worker(rules=Rule("9/hour", name="all", key=everyone))
        send(limiter, A)
        limiter.hit("all", RequestInfo(remote_addr=C))
        publish()
        assert rows(limiter) == [("all", "*", C, 2, 0, None)]
