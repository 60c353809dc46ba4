"""What the core gives a monitor: the hook, and shared values."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from throttle_core import ConfigError, Limiter, StoreError

from ..stores.test_plugins import install  # noqa: F401
from ..support.stores import FlakyStore

ADDRESS = "203.0.113.9"
PLUGIN = """
    from throttle_core import hookimpl

    opened, seen = [], []

    @hookimpl
    def throttle_open_monitor(name, limiter):
        if name == "statsd":
            opened.append((limiter, limiter.rules, limiter.shared("statsd")))
            return seen.append
        return {"faulty": lambda decision: 1 / 0, "useless": 42}.get(name)
"""


@pytest.fixture
def plugin(install):  # noqa: F811
    install("demo_monitor", PLUGIN)
    return lambda: sys.modules["demo_monitor"]


class TestTheHook:
    def test_a_monitor_is_told_each_decision_after_on_decision(self, plugin, make_site):
        order = []
        site = make_site(
            limit="1/hour", monitor="statsd", on_decision=lambda _: order.append(len(plugin().seen))
        )
        assert site.statuses(2) == [200, 429]
        site.call("peek", "default", ADDRESS)
        site.call("hit", "default", "198.51.100.200")
        assert [decision.reason for decision in plugin().seen] == ["ok", "limited", "ok"]
        assert order == [0, 1, 2]
        assert [each[:2] for each in plugin().opened] == [(site.limiter, site.limiter.rules)]

    @pytest.mark.parametrize("names", [" StatsD ", ["statsd", "STATSD "], "statsd, statsd"])
    def test_a_name_is_opened_once_however_it_is_typed(self, plugin, names):
        Limiter(monitor=names)
        assert len(plugin().opened) == 1

    def test_a_monitor_that_raises_changes_nothing(self, plugin, open_site, caplog):
        site = open_site(limit="1/hour", monitor=["faulty", "statsd"])
        assert site.statuses(2) == [200, 429]
        assert len(plugin().seen) == 2
        assert "ZeroDivisionError" in caplog.text

    @pytest.mark.parametrize(
        ("names", "said"),
        [
            ("promethus", "no installed plugin takes monitor='promethus'.*prometheus"),
            ("useless", "the plugin for monitor='useless'"),
            (print, "a function goes in on_decision="),
            (True, 'use names like "top"'),
            ([""], "no installed plugin takes monitor=''"),
        ],
    )
    def test_a_name_that_cannot_be_used(self, plugin, names, said):
        with pytest.raises(ConfigError, match=said):
            Limiter(monitor=names)

    @pytest.mark.parametrize(
        ("name", "package"),
        [("top", "monitor"), ("prometheus", "prometheus")],
    )
    def test_without_the_package_it_says_what_to_install(self, monkeypatch, name, package):
        monkeypatch.setattr("importlib.metadata.entry_points", lambda group: [])
        with pytest.raises(ConfigError, match=f'its "{package}" extra$'):
            Limiter(monitor=name)


class TestSharedValues:
    def test_get_swap_expiry_and_clear(self, make_site, clock):
        limiter = make_site(limit="1/hour").limiter
        value = limiter.shared("a name, with {any} text ü")
        assert (value.get(), value.swap(b"", b"x", 60)) == (None, False)
        assert value.swap(None, b"", "1m")
        assert (value.get(), value.swap(None, b"x", 60)) == (b"", False)
        assert value.swap(b"", largest := b"\xff" * 99_991, "1m")
        assert (value.get(), limiter.shared("another").get()) == (largest, None)
        clock.advance(59.999)
        assert value.get() == largest
        clock.advance(0.001)
        assert (value.get(), value.swap(largest, b"x", 60)) == (None, False)
        assert value.swap(None, b"again", 60)
        assert limiter.clear()
        assert value.get() is None

    def test_the_async_calls_and_namespaces(self, store_url, clock):
        async def main():
            assert await one.shared("v").aswap(None, b"1", 60)
            assert not await one.shared("v").aswap(None, b"2", 60)
            values = [await each.shared("v").aget() for each in (one, namesake, other)]
            await one.aclear()
            await one.aclose()
            return values

        one = Limiter(store=store_url, namespace="shared-async", clock=clock)
        namesake = Limiter(store=one.store, namespace="shared-async", clock=clock)
        other = Limiter(store=one.store, namespace="shared-other", clock=clock)
        assert asyncio.run(main()) == [b"1", b"1", None]

    def test_racing_swaps_lose_nothing(self, make_site):
        value = make_site(limit="1/hour").limiter.shared("count")

        def add_one(_):
            # A swap fails only because one of the other 39 has succeeded.
            tries = (value.swap(old := value.get(), (old or b"") + b"x", 60) for _ in range(40))
            assert any(tries)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add_one, range(40)))
        assert value.get() == b"x" * 40

    def test_a_failure_raises_and_is_no_outage(self, clock):
        limiter = Limiter(limit="9/hour", store=(store := FlakyStore()), clock=clock)
        store.fail()
        for call in [limiter.shared("v").get, lambda: limiter.shared("v").swap(None, b"", 1)] * 5:
            with pytest.raises(StoreError, match="no route"):
                call()
        store.recover()
        assert limiter.hit("default", ADDRESS).reason == "ok"

    @pytest.mark.parametrize(
        ("name", "new", "ttl", "said"),
        [
            ("", b"", 1, "name="),
            ("v", "text", 1, "use bytes"),
            ("v", bytes(99_992), 1, "at most 99,991 bytes"),
            ("v", b"", 0, "ttl="),
        ],
        ids=range(4),
    )
    def test_mistakes(self, name, new, ttl, said):
        with pytest.raises(ConfigError, match=said):
            Limiter().shared(name).swap(None, new, ttl)
