"""`isolated` and `disabled`, which keep an app's tests away from its real store."""

import asyncio
import os
import re
import subprocess
import sys
import unittest
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import flask
import pytest
from django.conf import settings
from django.test import SimpleTestCase, override_settings

import throttle_django
import throttle_flask
from throttle_core import ConfigError, Limiter, MemoryStore, Rule, StoreError, everyone
from throttle_core.testing import disabled, isolated
from throttle_outbound import Pacer

from ..support.lines import wait_for_waiters
from ..support.processes import ROOT
from ..support.sites import CLIENT, OTHER
from . import apps

SLOT = Rule("1 at once", name="slot")
BANS = Rule("1/hour", name="bans", ban="1d")


class WatchedStore:
    """Stands for a real store. It lists the calls that reach it, and can be down."""

    def __init__(self):
        self.calls, self.is_down, self._inner = [], False, MemoryStore()

    def __getattr__(self, name):
        method = getattr(self._inner, name)

        def call(*arguments):
            self.calls.append(name)
            if self.is_down:
                raise StoreError("it is down", unsent=True)
            return method(*arguments)

        return call


@pytest.fixture
def store():
    return WatchedStore()


@pytest.fixture
def limiter(store, clock):
    return Limiter(limit="1/hour", store=store, clock=clock, controls=True)


def test_every_framework_counts_from_zero_and_then_goes_on(make_app, store):
    app = make_app(limit="9/hour", store=store)
    app.add("/", app.limit("2/minute"))
    assert app.get().status == 200
    store.calls.clear()
    for _ in range(2):
        with isolated(app.limiter) as clock:
            assert app.statuses(3) == [200, 200, 429]
            clock.advance(60)
            assert app.get().status == 200
    with disabled(app.limiter):
        assert app.statuses(10) == [200] * 10
    assert store.calls == []
    assert app.statuses(2) == [200, 429]


def test_a_middleware_cannot_clear_its_real_store(make_site):
    site = make_site(limit="2/hour")
    site.get()
    with isolated(site.limiter):
        assert site.statuses(3) == [200, 200, 429]
        assert site.call("clear")
        assert site.get().status == 200
    with disabled(site.limiter):
        assert site.statuses(3) == [200] * 3
        assert site.call("clear")
    assert site.statuses(2) == [200, 429]


@pytest.mark.parametrize("block", [isolated, disabled])
def test_no_call_reaches_the_store(limiter, store, block):
    value, earlier = limiter.shared("plugin"), limiter.hit([SLOT, "default"], "ann")
    store.calls.clear()
    with block(limiter):
        decision = limiter.hit([SLOT, BANS], "bob")
        for each in decision, earlier:
            limiter.renew(each)
            limiter.refund(each)
            limiter.release(each)
        limiter.peek(BANS, "bob")
        limiter.ban(BANS, "bob", "1h")
        limiter.reset(BANS, "bob")
        limiter.controls.block(CLIENT, duration="1h")
        assert value.swap(None, b"test", "1h")
        assert asyncio.run(limiter.ahit(BANS, "cat"))
        Limiter(**limiter.options).hit(BANS, "dan")
        limiter.store.clear("")
        limiter.clear()
        limiter.close()
    assert store.calls == []


def test_bans_cached_refusals_controls_and_values_do_not_cross(limiter, clock):
    def read():
        reasons = [limiter.hit("default", each).reason for each in (CLIENT, OTHER)]
        return [*reasons, limiter.hit(BANS, "ann").reason, value.get()]

    value = limiter.shared("plugin")
    value.swap(None, b"real", "1h")
    limiter.hit("default", CLIENT)
    limiter.controls.block(OTHER, duration="1h")
    limiter.ban(BANS, "ann", "1h")
    assert read() == ["limited", "blocked", "banned", b"real"]
    with isolated(limiter, start=clock()):
        assert read() == ["ok", "ok", "ok", None]
        limiter.controls.block(CLIENT, duration="1h")
        limiter.ban(BANS, "bob", "1h")
        assert limiter.hit("default", CLIENT).reason == "blocked"
        made_inside = limiter.shared("plugin")
        made_inside.swap(None, b"test", "1h")
    assert read() == ["limited", "blocked", "banned", b"real"]
    assert (made_inside.get(), limiter.hit(BANS, "bob").reason) == (b"real", "ok")


@pytest.mark.parametrize("is_owed", [False, True])
def test_a_real_slot_is_released_only_afterwards(limiter, store, is_owed):
    held = limiter.hit(SLOT, "ann")
    if is_owed:
        store.is_down = True
        assert not limiter.release(held)
        store.is_down = False
    store.calls.clear()
    with isolated(limiter):
        limiter.release(held)
        assert limiter.hit(SLOT, "ann")
    assert store.calls == []
    assert limiter.hit(SLOT, "ann")


def test_a_decision_from_inside_never_reaches_the_store(limiter, store, clock):
    with isolated(limiter, start=clock()):
        decision = limiter.hit([SLOT, "default"], "ann")
    assert (limiter.refund(decision), limiter.release(decision)) == (True, True)
    assert store.calls == []


def test_an_outage_stays_outside(limiter, store):
    store.is_down = True
    assert all(limiter.hit(BANS, "ann").degraded for _ in range(5))
    with isolated(limiter):
        decision = limiter.hit(BANS, "ann")
        assert (decision.allowed, decision.degraded) == (True, False)
    assert limiter.hit(BANS, "ann").reason == "banned"


def test_monitors_are_told_nothing_and_on_decision_is(monkeypatch):
    monitored, observed = [], []
    monkeypatch.setattr("throttle_monitor._recorder.TopMonitor.record", monitored.append)
    limiter = Limiter(limit="1/hour", monitor="top", on_decision=observed.append)
    with isolated(limiter):
        limiter.hit("default", CLIENT)
    assert (len(monitored), len(observed)) == (0, 1)
    limiter.hit("default", CLIENT)
    assert (len(monitored), len(observed)) == (1, 2)


def test_a_pacer_moves_the_clock_and_keeps_an_unsent_pause(limiter, store, clock):
    pacer = Pacer("1/hour; 1 at once", name="vendor", limiter=limiter)
    store.is_down = True
    assert not pacer.pause("10m")
    store.is_down = False
    store.calls.clear()
    with isolated(pacer.limiter) as fake:
        for _ in range(3):
            with pacer.acquire():
                pass
        assert fake() == 7200
        pacer.pause("1d")
    assert store.calls == []
    before = clock()
    with pacer.acquire():
        assert clock() - before == 600


def test_blocks_nest_and_the_inner_one_wins(limiter):
    def hits():
        return [limiter.hit("default", CLIENT).allowed for _ in range(2)]

    with isolated(limiter) as outer:
        assert hits() == [True, False]
        with disabled(limiter):
            assert hits() == [True, True]
            with isolated(limiter) as inner:
                assert hits() == [True, False]
                inner.advance(86_400)
            assert hits() == [True, True]
        assert (hits(), limiter.clock) == ([False, False], outer)
    assert hits() == [True, False]


@pytest.mark.parametrize("block", [isolated, disabled])
@pytest.mark.parametrize("enabled", [False, True])
def test_an_exception_leaves_the_limiter_as_it_was(limiter, block, enabled):
    def fail():
        with block(limiter):
            limiter.enabled, limiter.clock = not enabled, lambda: 5.0
            raise KeyError

    limiter.enabled = enabled
    before = dict(limiter.options), dict(limiter.sources), limiter.store
    with pytest.raises(KeyError):
        fail()
    assert (dict(limiter.options), limiter.sources, limiter.store) == before


@pytest.mark.parametrize("zone", ["America/Los_Angeles", "Asia/Tokyo"])
def test_a_calendar_works_from_the_default_start(limiter, zone):
    rule = Rule("1/month", name="plan", anchor=lambda _: None, timezone=zone)
    with isolated(limiter) as clock:
        charge = rule.on("ann", anchor=date(2026, 3, 15))
        assert limiter.hit(charge)
        clock.advance(limiter.hit(charge).retry_after)
        assert limiter.hit(charge)


def test_anything_but_a_limiter_names_the_fix():
    throttle = throttle_flask.Throttle(flask.Flask("shop"))
    with pytest.raises(ConfigError, match=r"throttle\.limiter"), isolated(throttle):
        pass


def test_the_manuals_tests_pass_with_limits_switched_off_and_no_real_store(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.DOTALL)
    (tmp_path / "test_page.py").write_text("\n".join(blocks))
    env = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "THROTTLE_ENABLED": "false"}
    env["THROTTLE_STORE"] = f"sqlite:///{tmp_path}/real.db"
    for runner, said in ("pytest", "3 passed"), ("unittest", "Ran 1 test"):
        command = [sys.executable, "-m", runner]
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert (done.returncode, said in done.stdout + done.stderr) == (0, True), done
    assert not list(tmp_path.glob("real.db*"))


def test_a_django_test_case_is_isolated(open_app, store):
    app = open_app(apps.Django, store=store)
    app.add("/", app.limit("1/hour"))
    app.configure()

    class Tests(SimpleTestCase):
        def setUp(self):
            self.enterContext(isolated(throttle_django.get_limiter()))

        def test_one(self):
            assert [self.client.get("/").status_code for _ in range(2)] == [200, 429]

        test_two = test_one

    result = unittest.defaultTestLoader.loadTestsFromTestCase(Tests).run(unittest.TestResult())
    assert (result.testsRun, result.errors, result.failures, store.calls) == (2, [], [], [])


@pytest.mark.parametrize(("block", "second"), [(isolated, 429), (disabled, 200)])
def test_an_app_that_is_made_inside_the_block_is_covered(make_app, limiter, store, block, second):
    with block(limiter):
        app = make_app(store=store)
        app.add("/", app.limit("1/hour"))
        assert app.statuses(2) == [200, second]
        assert app.limiter.clear()
    assert store.calls == []
    assert app.statuses(2) == [200, 429]
    assert store.calls


def test_the_outer_block_keeps_an_app_from_the_inner_one(limiter, store):
    def make():
        return throttle_flask.Throttle(flask.Flask("shop"), store=store).limiter

    with isolated(limiter) as clock:
        with disabled(limiter):
            assert not (new := make()).enabled
        assert (new.enabled, new.clock, new.hit(BANS, "ann").allowed) == (True, clock, True)
    assert store.calls == []
    assert make().store is new.store is store


@pytest.mark.parametrize("enabled", [False, True])
@pytest.mark.parametrize("setting", ["THROTTLE", "ROOT_URLCONF", "REST_FRAMEWORK"])
def test_overriding_a_django_setting_stays_isolated(open_app, store, setting, enabled):
    app = open_app(apps.Django, store=store, enabled=enabled)
    app.add("/", app.limit("1/hour"))
    with isolated(first := app.limiter) as clock:
        with override_settings(**{setting: getattr(settings, setting, {})}):
            assert throttle_django.get_limiter() is not first
            assert app.statuses(2) == [200, 429]
            clock.advance(3600)
            assert app.get().status == 200
        assert app.statuses(2) == [200, 429]
    assert store.calls == []
    last = throttle_django.get_limiter()
    assert (last.store, last.enabled) == (store, enabled)


def test_a_test_can_still_switch_django_off_by_its_setting(open_app, store):
    app = open_app(apps.Django, store=store)
    app.add("/", app.limit("1/hour"))
    with isolated(app.limiter), override_settings(THROTTLE={"store": store, "enabled": False}):
        assert app.statuses(2) == [200, 200]


def test_a_request_that_waited_for_a_slot_reports_its_threshold(make_app, store):
    told = []
    busy = SLOT.replace(key=everyone, max_delay="1m")
    plan = Rule("2/month", name="plan", algorithm="calendar", notify_at=["50%"])
    app = make_app(store=store, on_threshold=lambda quota, percent: told.append(percent))
    app.add("/", app.limit(busy, plan))
    for count in 1, 2:
        with isolated(app.limiter), ThreadPoolExecutor(1) as threads:
            held, reply = app.limiter.hit(busy, "*"), threads.submit(app.get)
            wait_for_waiters(app.limiter, 1)
            assert len(told) == count - 1
            app.limiter.release(held)
            assert (reply.result(20).status, told) == (200, [50] * count)
    assert store.calls == []
