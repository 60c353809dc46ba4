"""The short lane beside the general way: the same traffic must get the same answers."""

import asyncio
import ipaddress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from throttle_core import Limiter, MemoryStore, RequestInfo, Rule
from throttle_core._lanes import lanes
from throttle_core._lanes.folded import Folded
from throttle_core.testing import FakeClock
from throttle_core.views import PlacedLimit, Route, Site, ViewLimit, Visit, describe_request

from ..support.stores import FlakyStore

ALGORITHMS = ["sliding-window", "sliding-log", "token-bucket", "fixed-window", "calendar"]
OPTIONS = st.fixed_dictionaries(
    {"limit": st.sampled_from([None, "4/minute", "300/minute", "3/minute; 9/hour"])},
    optional={
        "algorithm": st.sampled_from(ALGORITHMS),
        "rules": st.sampled_from(
            [Rule("2/minute", path="/a", ban=90), Rule("900/minute", methods="POST", cost=130)]
        ),
        "headers": st.sampled_from([None, ["draft-10", "x-ratelimit", "ratelimit"]]),
        "safelist": st.sampled_from(["192.0.2.2", "/b"]),
        "blocklist": st.just("2001:db8::2"),
        "on_store_error": st.sampled_from(["local", "deny"]),
    },
)
STEPS = st.lists(
    st.tuples(
        st.sampled_from([0, 0, 0, 0.001, 7, 60, 121, -3]),
        st.sampled_from(["GET /", "GET /", "POST /a", "GET /b", "OPTIONS /"]),
        st.sampled_from(["192.0.2.1"] * 3 + ["192.0.2.2", "2001:db8::1", "2001:db8::2", None]),
        st.sampled_from(["", "", "", "late", "read", "refund", "hit", "order", "outage", "off"]),
        st.lists(st.sampled_from([0, 1, 2, 3, 4]), max_size=2),
    ),
    min_size=5,
    max_size=30,
)
VIEW_LIMITS = [
    ("3/minute", "a", None),
    ("5/hour", "b", None),
    ("3/minute", "a", None),
    ("2/minute", "c", lambda request: request.path.strip("/")),
]
JOB = Rule("3/minute", name="job")


class OneView(Site):
    def list_routes(self):
        return [Route("view", ["/<path:any>"])]

    def find_route(self, request):
        return None, {}


class Call(Visit):
    def sleep(self, seconds):
        raise AssertionError


def told(decision):
    names = "allowed reason rule limit remaining reset retry_at quotas headers response delay lease"
    request = decision.request and (decision.request.address, decision.request.path)
    return [getattr(decision, name) for name in [*names.split(), "controls", "degraded"]], request


def play(options, store, steps, is_async):
    """All that each request was told, and how many took a lane."""

    def call(owner, name, *arguments):
        if is_async:
            return runner.run(getattr(owner, "a" + name)(*arguments))
        return getattr(owner, name)(*arguments)

    clock, answers, by_lane = FakeClock(1_800_000_000), [], 0
    site = OneView({**options, "store": store, "clock": clock, "controls": True})
    limiter = site.limiter
    limits = [
        PlacedLimit(ViewLimit([rate], {"name": n, "key": key}), n, None)
        for rate, n, key in VIEW_LIMITS
    ]
    with asyncio.Runner() as runner:
        for wait, line, peer, event, views in steps:
            clock.advance(wait)
            limiter.enabled = event != "off"
            if event == "order":
                limiter.controls.override(
                    JOB.replace(name="ab"[len(views) % 2]), "2/minute", duration=99
                )
                limiter.controls.block("2001:db8::1", duration=30)
            store.error = OSError() if event == "outage" else None
            method, path = line.split()
            native = RequestInfo(method, path, peer)
            request = describe_request(
                native, method=method, path=path, peer=peer, query="", raw={}, params={}
            )
            if views:
                decisions = [call(visit := Call(site), "enter", request, None)]
                for number in views if decisions[0] else ():
                    clock.advance(event == "late")
                    if number < len(limits):
                        decisions.append(call(visit, "check", request, [limits[number]]))
                    else:
                        decisions.append(call(visit, "charge", request, [JOB.on(path)], None, None))
            elif event == "hit":
                decisions = [call(limiter, "hit", JOB, peer or 7)]
            else:
                decisions = [call(limiter, "decide", native, clock())]
            by_lane += type(decisions[-1]) is Folded
            if event == "read":
                answers.append(told(decisions[-1]))
            if event == "refund":
                answers.append(call(limiter, "refund", decisions[-1]))
            answers.append(call(limiter, "finish", decisions[0], 200 if all(decisions) else 429))
            answers += map(told, decisions)
            store.error = None
    return answers, by_lane


@pytest.mark.parametrize("store", [MemoryStore, FlakyStore])
@settings(max_examples=150)
@given(OPTIONS, STEPS, st.booleans())
def test_a_lane_answers_as_the_general_way_does(store, options, steps, is_async):
    quick, _ = play(options, store(), steps, is_async)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lanes, "lane_along", lambda template, means: None)
        assert play(options, store(), steps, is_async) == (quick, 0)


@pytest.mark.parametrize("store", [MemoryStore, FlakyStore])
def test_the_commonest_requests_do_take_it(store):
    steps = [
        (0, "GET /", "192.0.2.1", *rest)
        for rest in [("", []), ("", [0, 1]), ("", [3]), ("", [4]), ("hit", [])]
    ]
    assert play({"limit": "300/minute"}, store(), steps, is_async=False)[1] == 5


GROUPS = st.lists(st.sampled_from([0, 0, 0, 1, 0xFFFF, 0xAB0]), min_size=8, max_size=8)


@settings(max_examples=500)
@given(GROUPS, st.sampled_from([48, 64, 112, 128]))
def test_ipv6_is_spelt_as_ipaddress_spells_it(groups, prefix):
    address = ipaddress.IPv6Address(":".join(f"{group:x}" for group in groups))
    asked = RequestInfo(remote_addr=address.exploded.upper())
    request = Limiter(ipv6_prefix=prefix).decide(asked, 0).request
    network = ipaddress.ip_network((address, prefix), strict=False)
    expected = [address.ipv4_mapped] * 2 if address.ipv4_mapped else [address, network]
    assert [request.ip, request.address] == [*map(str, expected)]
