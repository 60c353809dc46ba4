"""What a pacer takes, and what it says of a mistake."""

from datetime import date

import pytest

from throttle_core import ConfigError, Limiter, Rule
from throttle_outbound import Pacer

from .helpers import is_free, refusal

NAMED = {"name": "vendor"}


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ([], NAMED, "needs rates"),
        (["5/second"], {}, "rates need a name="),
        ([Rule("5/second")], NAMED, "give each Rule of a Pacer a name="),
        ([Rule("5/second", name="vendor"), "9/hour"], NAMED, "have one name"),
        ([Rule("5/second", name="a")], {"burst": 1}, "burst: give options to the Rule"),
        ([Rule(lambda request: "5/second", name="a")], {}, "computes a limit"),
        (["5/fortnight"], NAMED, "cannot read"),
        (["5/second"], {**NAMED, "brust": 1}, "did you mean 'burst'"),
        (["5/second"], {**NAMED, "timeout": 9}, r"give it to acquire\(\)"),
        (["5/second"], {**NAMED, "cost": 6}, "at most the limit, 5"),
        (["5/second"], {**NAMED, "lease": 5}, "3 at once"),
        (["5/second"], {**NAMED, "ban": "1m"}, r"use pause\(\)"),
        (["5/second"], {**NAMED, "key": str}, r"pass a key to acquire\(\)"),
        (["5/second"], {**NAMED, "path": "/a"}, "path= is for incoming requests"),
        (["5/second"], NAMED, 'needs store= or limiter=.*store="memory://"'),
        (["5/second"], {**NAMED, "limiter": "memory://"}, "as store="),
        (["5/second"], {**NAMED, "limiter": Limiter(), "store": "memory://"}, "not both"),
    ],
)
def test_a_bad_pacer(arguments, options, message):
    with pytest.raises(ConfigError, match=message):
        Pacer(*arguments, **options)


@pytest.mark.parametrize(
    ("arguments", "options", "wait"),
    [
        ([" 2 Per Minute "], {}, 60),
        ([2], {"period": "90s"}, 90),
        (["9/second", "2/hour", "5 at once"], {}, 3600),
        ([["2/minute", "5 at once"]], {"lease": 9}, 60),
        (["20/minute; 1 at once"], {"cost": 10}, 60),
        (["6/minute; 3 at once"], {"burst": 2}, 10),
        (["2/day; 3 at once"], {"timezone": "Asia/Tokyo"}, 7 * 3600),
        (["2/month; 3 at once"], {"anchor": date(2026, 3, 16)}, 16 * 3600),
        ([Rule("2/1.5s; 1 at once", name="a"), "9/second"], {}, 2),
    ],
)
def test_ways_to_allow_two_calls(make_pacer, arguments, options, wait):
    pacer = make_pacer(*arguments, **options)
    assert [is_free(pacer), is_free(pacer), refusal(pacer).retry_after] == [True, True, wait]


def test_its_own_limiter_counts_locally_while_the_store_is_down(store):
    pacer = Pacer("1/hour", name="vendor", store=store)
    store.fail()
    assert is_free(pacer)
    assert refusal(pacer).degraded


def test_the_limiters_default_algorithm_is_not_the_pacers():
    pacer = Pacer("1 per 90s", name="vendor", limiter=Limiter(algorithm="calendar"))
    assert [is_free(pacer), is_free(pacer)] == [True, False]


def test_a_dry_run_holds_nothing_up(make_pacer):
    pacer = make_pacer("1/hour", dry_run=True)
    with pacer.acquire(cost=2, timeout=0) as decision:
        assert decision.would_refuse == ("vendor",)


@pytest.mark.parametrize(("options", "largest"), [({}, 10), ({"burst": 3}, 3), ({"burst": 30}, 30)])
def test_a_cost_that_can_never_fit(make_pacer, options, largest):
    pacer = make_pacer("10/second; 2 at once", **options)
    with pytest.raises(ValueError, match=f"can never fit; use at most {largest}"):
        pacer.acquire(cost=largest + 1)
    assert refusal(pacer, cost=largest) is None


def test_a_bad_call_names_its_cause_and_leaves_the_line(make_pacer):
    pacer = make_pacer("10/second")
    for cost in -1, 1.5, "2":
        with pytest.raises(ConfigError, match="use a whole number"):
            refusal(pacer, cost=cost)
    for duration in "soon", float("nan"), True, []:
        with pytest.raises(ConfigError, match=r"timeout=.*use seconds"):
            pacer.acquire(timeout=duration)
        with pytest.raises(ConfigError, match=r"seconds=.*use seconds"):
            pacer.pause(duration)
    with pytest.raises(TypeError, match="a key is text"):
        refusal(pacer, 1.5)
    with pytest.raises(TypeError, match="with parentheses"):
        pacer.acquire(print)
    assert is_free(pacer)


def test_a_generator_cannot_be_decorated(make_pacer):
    def pages():
        yield

    async def apages():
        yield

    for function in pages, apages:
        with pytest.raises(TypeError, match="cannot decorate a generator"):
            make_pacer("1/second").acquire()(function)


def test_max_delay_cannot_bound_the_wait_for_a_slot():
    with pytest.raises(ConfigError, match="drop max_delay=, and pass a timeout="):
        Pacer("2 at once", name="vendor", store="memory://", max_delay="5s")
