"""Under and over the limit, and the window sliding."""

import pytest

from throttle_core import Rule

from ..support.sites import OTHER


def test_requests_pass_up_to_the_limit_and_then_get_429(make_site):
    site = make_site(limit=3, period=60)
    replies = [site.get() for _ in range(4)]
    assert [reply.status for reply in replies] == [200, 200, 200, 429]
    assert [reply.figures for reply in replies] == [(3, 2, 60), (3, 1, 60), (3, 0, 60), (3, 0, 60)]
    assert [reply.retry_after for reply in replies] == [None, None, None, 60]
    assert len(site.reached) == 3


def test_clients_count_apart_and_paths_together(make_site):
    site = make_site(limit="1/minute")
    assert [site.get("/a").status, site.get("/b").status] == [200, 429]
    assert site.get("/a", ip=OTHER).status == 200


def test_a_retry_passes_at_retry_after_and_not_a_second_sooner(make_site, clock):
    site = make_site(limit="5/minute")
    site.statuses(5)
    clock.advance(59)
    assert site.get().retry_after == 1
    clock.advance(1)
    # One unit is free now, and the rest return gradually.
    assert site.statuses(2) == [200, 429]
    clock.advance(30)
    assert site.statuses(3) == [200, 200, 429]


def test_cloudflares_example_comes_to_49_and_a_half(make_site, clock):
    site = make_site(limit="50/minute")
    site.statuses(42)
    clock.advance(75)
    site.statuses(17)
    assert site.get().figures == (50, 1, 45)  # 18 + 42 * 45/60 = 49.5
    assert site.statuses(2) == [200, 429]


def test_a_window_opens_at_the_first_request_and_is_forgotten_when_unused(make_site, clock):
    site = make_site(limit="10/minute")
    clock.advance(17)
    assert site.get().figures == (10, 9, 60)
    clock.advance(20)
    assert site.get().figures == (10, 8, 40)
    clock.advance(71)
    assert site.get().figures == (10, 9, 60)


def test_a_refused_request_spends_nothing(make_site, clock):
    site = make_site(limit="2/second; 4/hour")
    assert site.statuses(6) == [200, 200, 429, 429, 429, 429]
    clock.advance(2)
    assert site.statuses(2) == [200, 200]
    assert site.get().retry_after == 3598


def test_a_clock_that_is_behind_gains_nothing(make_site, clock):
    site = make_site(limit="2/minute")
    site.statuses(2)
    clock.advance(-1)
    assert site.get().retry_after == 61


def test_a_new_limit_keeps_the_counts_and_a_new_name_or_period_does_not(make_site, open_site):
    first = make_site(rules=[Rule("3/minute", name="api")])
    first.statuses(3)
    shared = first.limiter.options["namespace"]

    def remaining(rule, namespace=shared):
        return (
            open_site(rules=[rule], store=first.limiter.store, namespace=namespace).get().figures[1]
        )

    assert remaining(Rule("10/minute", name="api")) == 6
    assert remaining(Rule("10/minute", name="other")) == 9
    assert remaining(Rule("10/hour", name="api")) == 9
    assert remaining(Rule("10/minute", name="api"), shared + "2") == 9


def test_a_live_limiter_can_be_switched_off_and_on(make_site):
    site = make_site(limit="1/minute", blocklist="/private")
    site.get()
    site.limiter.enabled = False
    assert (site.get().status, site.get().figures, site.get("/private").status) == (200, None, 200)
    assert site.reached[-1].reason == "unlimited"
    site.limiter.enabled = True
    assert site.get().status == 429


@pytest.mark.parametrize(("limit", "wait"), [("1/ms", 1), ("1/366 days", 366 * 86400)])
def test_the_shortest_and_longest_period(make_site, limit, wait):
    site = make_site(limit=limit)
    assert [site.get().retry_after, site.get().retry_after] == [None, wait]
