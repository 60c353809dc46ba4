"""What the core does for any store that fails, and how it spares a shared one in a flood."""

import pytest

from throttle_core import Rule, everyone, header

from ..support.sites import CLIENT, OTHER
from ..support.stores import FlakyStore


@pytest.fixture
def store():
    return FlakyStore()


@pytest.fixture
def site_with(open_site, store):
    return lambda **options: open_site(**{"limit": "2/minute", "store": store, **options})


def test_allow_passes_with_no_count(site_with, store):
    site = site_with()
    store.fail()
    assert (site.statuses(3), site.get().figures) == ([200, 200, 200], None)
    assert (site.reached[0].reason, site.reached[0].degraded) == ("store_error", True)


def test_deny_gives_503(site_with, store):
    site = site_with(on_store_error="deny", safelist="/health")
    store.fail()
    reply = site.get()
    assert (reply.status, reply.retry_after, reply.figures) == (503, 1, None)
    assert site.get("/health").status == 200


def test_local_keeps_limiting_and_hands_back(site_with, store, clock):
    site = site_with(on_store_error="local")
    store.fail()
    assert [site.get().figures for _ in range(2)] == [(2, 1, 60), (2, 0, 60)]
    assert (site.get().status, site.reached[0].degraded) == (429, True)
    store.recover()
    clock.advance(1)
    assert (site.get().figures, site.reached[-1].degraded) == ((2, 1, 60), False)
    store.fail()
    assert site.get().status == 429  # A second outage is no fresh quota.


def test_local_counts_are_refunded_and_reset(site_with, store):
    rule = Rule("1/minute", name="login", count_if=lambda status: status == 401)
    site = site_with(limit=None, rules=[rule], on_store_error="local")
    store.fail()
    assert site.statuses(2) == [200, 200]
    site.view = lambda decision: 401
    assert site.statuses(2) == [401, 429]
    assert site.call("reset", "login", CLIENT) is False
    assert site.get().status == 401


def test_the_strictest_matching_rule_wins_and_a_dry_run_has_no_say(site_with, store):
    site = site_with(
        rules=[
            Rule("9/minute", path="/login", key=everyone, on_store_error="deny"),
            Rule("1/minute", path="/search", on_store_error="local"),
            Rule("1/minute", dry_run=True, on_store_error="deny"),
        ]
    )
    store.fail()
    statuses = [site.statuses(2, path=path) for path in ("/login", "/search", "/")]
    assert statuses == [[503, 503], [200, 429], [200, 200]]


def test_hit_and_peek_follow_the_policy_and_the_others_return_false(site_with, store):
    site = site_with(on_store_error="deny")
    charged = site.call("hit", "default", CLIENT)
    store.fail()
    assert site.call("refund", charged) is False
    assert site.call("reset", "default", CLIENT) is False
    assert site.call("clear") is False
    for call in ("hit", "peek"):
        assert site.call(call, "default", CLIENT).response.status == 503


def test_the_breaker_opens_after_three_failures_and_probes_once_a_second(site_with, store, clock):
    site = site_with()
    store.fail()
    calls = []
    for wait in (0, 0.999, 0.001, 1, -3600):
        clock.advance(wait)
        site.statuses(5)
        calls.append(store.calls)
    assert calls == [3, 3, 4, 5, 6]
    store.recover()
    clock.advance(1)
    assert site.statuses(3) == [200, 200, 429]


def test_slow_probes_leave_time_between_them(site_with, store, clock):
    site = site_with()
    store.fail(waited=5)
    site.statuses(3)
    for _ in range(20):
        clock.advance(1)
        site.get()
    assert store.calls == 3 + 2


def test_the_log_says_down_still_down_and_back(site_with, store, clock, caplog):
    site = site_with()
    store.fail("redis://ann:hunter2@cache said\nhunter2 is wrong")
    for _ in range(13):
        site.get()
        clock.advance(5)
    store.recover()
    site.statuses(2)
    cause = r"redis://ann:***@cache said\n*** is wrong"
    assert caplog.messages == [
        f"The rate-limit store is down, so on_store_error applies: {cause}",
        f"The rate-limit store is still down after 30 s: {cause}",
        f"The rate-limit store is still down after 60 s: {cause}",
        "The rate-limit store is back after 65 s.",
    ]


def test_a_store_that_flaps_does_not_flood_the_log(site_with, store, caplog):
    site = site_with(limit="99/minute")
    for _ in range(20):
        store.fail()
        site.get()
        store.recover()
        site.get()
    assert len(caplog.messages) == 6


def test_a_refusal_is_repeated_for_a_second_without_a_call(site_with, store, clock):
    site = site_with()
    site.statuses(2)
    clock.advance(0.5)
    waits = []
    for _ in range(5):
        waits.append((site.get().retry_after, store.calls))
        clock.advance(0.25)
    assert waits == [(60, 3), (60, 3), (59, 3), (59, 3), (59, 4)]


def test_what_would_fit_is_never_refused_from_memory(site_with, clock):
    site = site_with(limit=None, rules=[Rule("10/500ms", cost=lambda r: int(r.query))])
    assert [site.get(query=cost).status for cost in "8525"] == [200, 429, 200, 429]
    assert site.get(query="5").figures[1] == 0
    clock.advance(0.9)
    assert site.get(query="5").status == 200


def test_a_flood_is_spared_though_others_spend_a_shared_counter(site_with, store):
    site = site_with(rules=[Rule("99/minute", key=everyone)])
    site.statuses(3)
    site.get(ip=OTHER)
    assert (site.get().status, store.calls) == (429, 4)


@pytest.mark.parametrize("relief", ["refund", "reset", "clear"])
def test_a_remembered_refusal_yields_at_once(site_with, relief):
    site = site_with()
    assert site.statuses(3) == [200, 200, 429]
    arguments = {"refund": [site.reached[0]], "reset": ["default", CLIENT], "clear": []}[relief]
    site.call(relief, *arguments)
    assert site.get().status == 200


def test_a_refusal_that_was_on_its_way_during_a_reset_is_not_remembered(site_with, store):
    site = site_with()
    site.statuses(2)

    def overtaken(batch):
        del store.apply
        outcome = store.apply(batch)
        site.limiter.reset("default", CLIENT)
        return outcome

    store.apply = overtaken
    assert site.statuses(2) == [429, 200]


def test_a_shared_store_is_handed_only_digests(site_with, store):
    site_with(rules=[Rule("5/minute", key=header("X-Key"))]).get(headers={"X-Key": "s3cret"})
    assert len(store.keys_seen) == 2
    assert not [key for key in store.keys_seen if "s3cret" in key or CLIENT in key]


def test_only_the_local_rules_count_in_an_outage(site_with, store):
    rules = [Rule("1/minute", name="lenient"), Rule("5/minute", name="own", on_store_error="local")]
    site = site_with(limit=None, rules=rules)
    store.fail()
    assert site.statuses(8).count(200) == 5
    assert site.call("peek", rules, CLIENT).rule == "own"
    assert site.call("refund", site.reached[0], rule="lenient") is False


@pytest.mark.parametrize("error", [OSError("no disk"), KeyError("no disk"), MemoryError("no disk")])
def test_any_exception_of_a_stores_is_an_outage(site_with, store, caplog, error):
    site = site_with()
    charged = site.call("hit", "default", CLIENT)
    store.error = error
    store.close = lambda: store.get([], 0)
    assert site.get().status == 200
    assert [site.call("refund", charged), site.call("clear"), site.call("close")] == [
        False,
        False,
        None,
    ]
    assert f"{type(error).__name__}: " in caplog.text


def test_a_refund_that_meets_an_outage_is_lost(site_with, store, clock):
    site = site_with(limit=None, rules=Rule("2/hour", count_if=lambda status: status == 401))
    site.view = lambda decision: store.fail() or 200
    site.get()
    store.recover()
    assert site.call("peek", "all", CLIENT).remaining == 1
