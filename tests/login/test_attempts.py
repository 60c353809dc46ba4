"""What an attempt counts, whom it waits for, and what an operator can do about it."""

import logging
import pickle

import pytest

from throttle_core import ConfigError, everyone

from ..support.redis_servers import RedisServer
from ..support.stores import FlakyStore
from .doors import ELSEWHERE, HOME

DAY = 24 * 3600
SMALL = {"pair": "3/15m", "address": "5/15m", "account": "7/hour"}


def test_the_defaults(open_door):
    rules = open_door().site.login_rules
    assert {rule.name: rule.rates for rule in rules} == {
        "login:pair": ((5, 900),),
        "login:address": ((30, 900),),
        "login:account": ((100, 3600),),
    }


def test_five_failures_refuse_even_the_right_password_until_the_wait_is_over(make_door, clock):
    door = make_door()
    assert door.count_guesses() == 5
    refusal = door.begin().result
    assert (refusal.rule, refusal.retry_after, door.waited) == ("login:pair", 900, 0)
    assert (door.right(), door.right("bob"), door.right(address=ELSEWHERE)) == (429, 200, 200)
    clock.advance(900)
    assert door.right() == 200


def test_success_clears_the_pair_and_leaves_other_failures_counted(make_door, clock):
    door = make_door()
    for attempt in [door.wrong, door.wrong, door.right]:
        attempt()
        clock.advance(1)
    counters = ("login:pair", ("ann", HOME)), ("login:address", HOME), ("login:account", "ann")
    assert [door.used(*each) for each in counters] == [0, 2, 2]
    assert [door.wrong(), door.right()] == [401, 200]
    assert door.count_guesses() == 5


def test_success_clears_every_rate_of_the_pair(make_door, clock):
    door = make_door(login={"pair": "2/minute; 4/day"})
    assert door.count_guesses() == 2
    clock.advance(3600)
    assert (door.wrong(), door.right()) == (401, 200)
    assert [quota.used for quota in door.limiter.peek("login:pair", ("ann", HOME)).quotas] == [0, 0]


def test_an_address_and_an_account_have_limits_of_their_own(make_door):
    door = make_door(login=SMALL)
    assert [door.wrong(f"user{n}") for n in range(6)] == [401] * 5 + [429]
    assert [door.wrong("bob", f"192.0.2.{n}") for n in range(8)] == [401] * 7 + [429]


def test_strangers_cannot_lock_an_address_out_for_30_days_after_a_success(make_door, clock):
    door = make_door(login=SMALL)

    def lock_out():
        for n in range(7):
            door.wrong("ann", f"192.0.2.{n}")
            door.wrong(f"user{n}", HOME)

    door.right()
    for _ in range(2):
        clock.advance(30 * DAY - 1)
        lock_out()
        assert (door.right(address=ELSEWHERE), door.right("bob"), door.right()) == (429, 429, 200)
    assert door.count_guesses() == 3
    clock.advance(30 * DAY)
    lock_out()
    assert door.right() == 429


def test_successes_under_the_same_name_do_not_buy_endless_guesses(make_door):
    """The guesser's user name may be the victim's e-mail address."""
    door, guesses = make_door(login=SMALL), []
    assert door.right() == door.right(address=ELSEWHERE) == 200
    for _ in range(10):
        guesses += [door.wrong(address=ELSEWHERE) for _ in range(2)]
        door.right(address=ELSEWHERE)
    assert (guesses.count(401), door.right(), door.right(address="192.0.2.1")) == (7, 200, 200)
    door.limiter.reset("login:account", ("ann", ELSEWHERE))
    assert door.right(address=ELSEWHERE) == 200


SPELLINGS = ["ANN.SMITH", " ann.smith\r\n", "ａnn.smith", "ann.smıth", "ánn.\u200bsmith"]  # noqa: RUF001


def test_every_spelling_of_a_name_counts_together(open_door):
    door = open_door()
    assert [door.wrong(name) for name in [*SPELLINGS, "ann.smith"]] == [401] * 5 + [429]


@pytest.mark.parametrize("ignored", "\x01\u0345\u034f\u0488\u0640\u0903\u180a\ufc5e\ufe0f\ufe73")
def test_what_a_collation_ignores_makes_no_new_name(open_door, ignored):
    door = open_door()
    assert [door.wrong(f"an{ignored * n}n") for n in range(6)] == [401] * 5 + [429]


def test_digits_of_any_script_are_the_same_and_other_names_stay_apart(open_door):
    door = open_door(login={"pair": "1/15m"})
    assert {door.wrong(name) for name in ["ann3", "ann.3", "ann4", "анна", "李", "王"]} == {401}
    assert door.wrong("ann\u0663") == 429


def test_a_name_that_is_missing_empty_or_enormous_counts_as_the_empty_name(make_door):
    door = make_door()
    names = [None, "", " \t", "a" + "\u0301\u0316" * 500_000, "b" * 1001, ""]
    assert [door.wrong(name) for name in names] == [401] * 5 + [429]


@pytest.mark.parametrize("name", [7, ["ann"], {"$ne": 1}, "\ud800\x00\n}{"])
def test_whatever_json_holds_is_a_name(make_door, name):
    assert make_door().count_guesses(name) == 5


def test_the_owner_of_another_spelling_clears_only_her_own_failures(make_door, clock):
    door = make_door(login={"account": "8/hour"})
    for name in ["ann", "Ann", "ann", "Ann"]:
        door.wrong(name)
        clock.advance(1)
    assert [door.right("Ann") for _ in range(3)] == [200] * 3
    assert door.count_guesses("ann") == 3
    assert door.used("login:account", "ann") == 7  # Her address is not familiar to "ann".


def test_two_successes_together_clear_a_failure_only_once(make_door):
    door = make_door()
    assert [door.wrong(name) for name in ("Ann", "ann", "ann")] == [401] * 3
    first, second = door.begin("Ann"), door.begin("Ann")
    first.attempt.succeed()
    assert (first.answer(True), second.answer(True)) == (200, 200)
    assert door.used("login:pair", ("ann", HOME)) == 2


@pytest.mark.parametrize(
    ("others", "rule"),
    [
        ([("ann", HOME)] * 3, "login:pair"),
        ([(f"user{n}", HOME) for n in range(5)], "login:address"),
        ([("ann", f"192.0.2.{n}") for n in range(7)], "login:account"),
    ],
)
@pytest.mark.parametrize("are_right", [True, False])
def test_an_attempt_waits_for_those_in_flight(make_door, others, rule, are_right):
    door = make_door(login=SMALL)
    in_flight = [door.begin(*each) for each in others]
    door.meanwhile = lambda: in_flight.pop().answer(are_right)
    result = door.begin().result
    if are_right:
        assert (result.allowed, len(in_flight)) == (True, len(others) - 1)
    else:
        assert (result.allowed, result.rule, in_flight) == (False, rule, [])


def test_an_attempt_does_not_wait_if_failures_alone_fill_another_limit(open_door):
    door = open_door(login=SMALL)
    for n in range(4):
        door.wrong(f"user{n}")
    door.begin("bob")
    for n in range(7):
        door.wrong("ann", f"192.0.2.{n}")
    assert (door.right(), door.waited) == (429, 0)


def test_the_wait_for_an_attempt_that_never_ends_is_bounded(open_door, clock):
    door = open_door(login={"pair": "1/15m"})
    door.begin()
    assert (door.right(), round(door.waited)) == (429, 10)
    clock.advance(10)
    assert (door.right(), round(door.waited)) == (429, 10)


def test_fail_ends_the_flight_and_so_does_the_same_requests_next_attempt(open_door):
    door = open_door(login={"pair": "1/15m"})
    door.begin().attempt.fail()
    assert not door.begin().result
    assert not door.begin("bob").attempt.start()
    assert door.waited == 0


def test_a_worker_sees_at_once_that_another_has_made_room(open_door):
    shared = {"store": FlakyStore(), "namespace": "shop", "login": {"pair": "1/15m"}}
    one, other = open_door(**shared), open_door(**shared)
    in_flight = one.begin()
    assert not other.limiter.hit("login:pair", ("ann", HOME))  # The refusal is now cached.
    other.meanwhile = lambda: in_flight.answer(True)
    assert (other.right(), other.waited) == (200, 0.05)


def test_it_works_across_the_shards_of_a_cluster(open_door, shared_cluster):
    url = f"redis+cluster://127.0.0.1:{shared_cluster[0].port}?timeout=10"
    door = open_door(store=url, login={"pair": "3/15m", "account": "4/hour"})
    assert (door.wrong(), door.right()) == (401, 200)
    assert (door.count_guesses(address=ELSEWHERE), door.count_guesses()) == (3, 3)
    assert not door.begin().result.degraded


@pytest.mark.parametrize("policy", [None, "allow", "local"])
def test_attempts_are_counted_locally_while_the_store_is_down(open_door, policy):
    door = open_door(store=(store := FlakyStore()), on_store_error=policy)
    assert door.count_guesses("bob") == 5
    store.fail()
    assert [door.wrong(), door.wrong(), door.right(), door.right("bob")] == [401, 401, 200, 429]
    in_flight = [door.begin() for _ in range(5)]
    door.meanwhile = lambda: [each.answer(True) for each in in_flight]
    assert (door.right(), door.waited) == (200, 0.05)
    assert door.count_guesses() == 5


def test_a_limiter_that_fails_closed_refuses_logins(open_door):
    door = open_door(store=(store := FlakyStore()), on_store_error="deny")
    store.fail()
    assert (door.right(), door.waited) == (503, 0)


def test_a_full_redis_does_not_open_the_login(open_door):
    with RedisServer("maxmemory 1") as redis:
        door = open_door(store=redis.url + "?timeout=10")
        assert [door.wrong(), door.right(), door.count_guesses(), door.waited] == [401, 200, 5, 0]


def test_the_option_changes_and_drops_limits(open_door):
    door = open_door(login={" Pair ": "2 per 10 minutes", "account": None})
    assert [rule.name for rule in door.site.login_rules] == ["login:pair", "login:address"]
    assert door.count_guesses() == 2
    assert {door.wrong(address=f"192.0.2.{n}") for n in range(120)} == {401}
    door = open_door(login=dict.fromkeys(SMALL))
    assert {attempt() for attempt in [door.wrong] * 40 + [door.right]} == {401, 200}


def test_with_no_limit_on_the_pair_no_address_is_familiar(open_door):
    door = open_door(login={**SMALL, "pair": None})
    assert (door.right(), door.count_guesses()) == (200, 5)


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("5/minute", "use a dict"),
        (False, "use a dict"),
        ({"acount": "5/minute"}, "account"),
        ({"pair": "5 pre minute"}, r"login\['pair'\]"),
        ({"pair": "2 at once"}, "use a rate like"),
        ({"pair": lambda request: "5/minute"}, "use a rate like"),
    ],
)
def test_a_bad_option_names_the_fix(open_door, option, message):
    with pytest.raises(ConfigError, match=message):
        open_door(login=option)


@pytest.mark.parametrize("key", [None, everyone, lambda request: request.path])
def test_reset_and_overrides_take_bare_keys_whatever_the_limiters_key(make_door, key):
    door = make_door(login=SMALL, controls=True, key=key, algorithm="fixed-window")
    assert (door.count_guesses(), door.count_guesses("bob")) == (3, 2)
    assert door.right("cy", ELSEWHERE) == 200
    door.limiter.reset("login:address", HOME)
    door.limiter.reset("login:pair", ("ann", HOME))
    assert door.count_guesses() == 3
    door.limiter.controls.override("login:pair", "50/15m", key=("ann", HOME), duration="1h")
    door.limiter.controls.override("login:address", "50/15m", key=HOME, duration="1h")
    assert door.count_guesses() == 1
    door.limiter.reset("login:account", "ann")
    door.limiter.controls.override("login:account", "9/hour", duration="1h")
    assert (door.count_guesses(), door.waited) == (9, 0)


def test_an_operator_may_spell_a_key_in_any_way(open_door):
    door = open_door(controls=True)
    assert door.count_guesses("ann", "2001:db8::1") == door.used("login:account", " ANN") == 5
    door.limiter.reset("login:pair", ("Ann", "2001:DB8::2"))
    door.limiter.controls.override("login:account", "7/hour", key="Ann", duration="1h")
    assert door.count_guesses("ann", "2001:db8::1") == 2
    with pytest.raises(TypeError, match="not NoneType"):
        door.limiter.reset("login:account", None)
    with pytest.raises(ConfigError, match="name and an address"):
        door.limiter.reset("login:pair", "ann")


def test_an_ipv6_client_is_counted_by_its_network(open_door):
    door = open_door()
    assert [door.wrong(address=f"2001:db8::{n}") for n in range(6)] == [401] * 5 + [429]
    assert door.used("login:address", "2001:db8::ffff") == 5


def test_the_lists_and_the_switch_apply(open_door):
    door = open_door(store=(store := FlakyStore()), safelist=HOME, blocklist=ELSEWHERE)
    assert {attempt() for attempt in [door.wrong] * 6 + [door.right]} == {401, 200}
    assert door.right(address=ELSEWHERE) == 403
    door.limiter.enabled = False
    assert (door.right(address=ELSEWHERE), store.calls) == (200, 0)


def test_a_name_reaches_the_store_the_log_and_monitors_only_as_a_digest(
    open_door, shared_redis, caplog
):
    caplog.set_level(logging.DEBUG)
    seen, name = [], "typed-my-password-here"
    door = open_door(
        store=shared_redis.url + "?timeout=10",
        on_decision=seen.append,
        log_refusals=True,
        controls=True,
    )
    door.limiter.controls.override("login:account", "50/hour", key=name, duration="1h")
    assert (door.wrong(name), door.right(name), door.count_guesses(name)) == (401, 200, 5)
    stored = {key: shared_redis.admin.dump(key) for key in shared_redis.admin.keys("*")}
    assert any(b"familiar" in key for key in stored)
    assert name.encode() not in pickle.dumps(stored)
    assert 'rule="login:pair"' in caplog.text
    quotas = [quota for decision in seen for quota in decision.all_quotas]
    assert name not in caplog.text + str([quota.client for quota in quotas])
    assert {quota.rule for quota in quotas} == {"login:pair", "login:address", "login:account"}
    assert [each.allowed for each in seen] == [True] * 7 + [False]
