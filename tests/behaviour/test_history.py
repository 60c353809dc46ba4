"""Who made a control and why, and the history of operators' actions."""

import asyncio
import json
import random
import zlib
from concurrent.futures import ThreadPoolExecutor
from secrets import token_hex

import pytest

from throttle_core import (
    Batch,
    Change,
    ConfigError,
    Limiter,
    MemoryStore,
    RequestInfo,
    Rule,
    StoreError,
    header,
)

from ..support.stores import FlakyStore

CONTROLS = "throttle:v1:controls:{all}"
HISTORY = CONTROLS + ":history"
A, SECRET = "203.0.113.9", "sk-live-4f9a77"
RULES = [
    Rule("1/hour", name="api", key=header("key")),
    Rule("1/hour", name="tenant", key=header("tenant"), show_key=True),
]


@pytest.fixture
def make(clock):
    made = []

    def make(**options):
        defaults = {"limit": "9/hour", "rules": RULES, "controls": True, "store": "memory://"}
        made.append(Limiter(clock=clock, **defaults | options))
        return made[-1]

    yield make
    for limiter in made:
        limiter.close()


def read_state(limiter, key):
    return limiter.store.get([key], round(limiter.clock() * 1000))[0]


def plant(limiter, key, state):
    swap = Change("swap", "", 3_600_000, swap=(read_state(limiter, key), state))
    assert limiter.store.apply(Batch([key], [swap], round(limiter.clock() * 1000))).admitted


@pytest.mark.parametrize("is_async", [False, True])
def test_each_action_is_kept_with_who_and_why(make, store_url, clock, is_async):
    def call(name, *arguments, **keywords):
        if is_async:
            return runner.run(getattr(one.controls, "a" + name)(*arguments, **keywords))
        return getattr(one.controls, name)(*arguments, **keywords)

    shared = {"store": MemoryStore() if store_url == "memory://" else store_url}
    shared["namespace"] = token_hex(6)
    one, two, start = make(**shared), make(**shared), clock()
    with asyncio.Runner() as runner:
        block = call("block", A, duration="1h", by=" ann ", note="scraping\r\n prices")
        call("allow", "192.0.2.0/24", duration="1h", by="bob")
        call("override", "tenant", "5/hour", key="acme", duration="1d", note="launch")
        assert (block.by, block.note, block.created) == ("ann", "scraping prices", start)
        assert two.controls.list()[0] == block
        clock.advance(5)
        assert call("remove", block.id, by="cy", note="a mistake")
        assert not call("remove", block.id, by="cy")
        call("record", "reset", "default", A, by="di")
        last = call("record", " Unban", "tenant", "acme", by="ed")
        assert one.clear()
        history = call("history")
        runner.run(one.aclose())
    assert history == two.controls.history()
    assert [(a.kind, a.time - start, a.target, a.client, a.by, a.note) for a in history] == [
        ("unban", 5, "tenant for key acme", "acme", "ed", ""),
        ("reset", 5, f"default for {A}", A, "di", ""),
        ("remove", 5, f"block {A}", A, "cy", "a mistake"),
        ("override", 0, "tenant for key acme", "acme", "", "launch"),
        ("allow", 0, "192.0.2.0/24", "192.0.2.0/24", "bob", ""),
        ("block", 0, A, A, "ann", "scraping prices"),
    ]
    assert history[0] == last
    assert (last.rule, last.key, last.shown_key) == ("tenant", two.controls.list()[1].key, "acme")
    assert (history[3].limit, history[3].expires) == ("5/hour", start + 86400)


def test_only_the_last_200_stay_and_an_apps_own_blocks_push_none_out(make):
    controls = make().controls
    for number in range(203):
        controls.record("reset", "default", A, note=str(number))
    controls.remove(controls.block(A, duration="1h").id)
    assert [int(each.note) for each in controls.history()] == [*range(202, 2, -1)]


def test_the_oldest_give_way_to_the_largest_possible_actions(make):
    def noise(length):
        return "".join(chr(chance.randrange(0x20000, 0x2A000)) for _ in range(length))

    controls, chance = make().controls, random.Random(0)
    for _ in range(70):
        last = controls.record("reset", "tenant", noise(5000), by=noise(100), note=noise(200))
    assert controls.history()[0] == last
    assert 30 < len(controls.history()) < 70


def test_operators_at_once_lose_nothing(make, store_url):
    store = MemoryStore() if store_url == "memory://" else store_url
    controls = make(store=store, namespace=token_hex(6)).controls
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: controls.block(f"192.0.2.{n}", duration=60, by="ann"), range(20)))
    assert len({each.target for each in controls.history()}) == 20


def test_a_secret_key_is_never_stored(make):
    limiter = make(key=header("key"))
    controls, signed = limiter.controls, {"duration": "1h", "by": "ann"}
    digest = limiter.peek("api", SECRET).quotas[0].client
    controls.remove(controls.block(key=SECRET, **signed).id, by="ann")
    controls.allow(key=SECRET, **signed)
    controls.override("api", "5/hour", key=SECRET, **signed)
    controls.record("reset", "api", SECRET)
    shown = Rule("1/hour", name="shown", show_key=True)
    controls.record("reset", shown, RequestInfo(headers={"key": SECRET}))  # The key stands in.
    make(store=limiter.store).controls.record("reset", "default", SECRET)  # It counts by address.
    assert [each.client for each in controls.history()] == [digest] * 7
    assert SECRET.encode() not in zlib.decompress(read_state(limiter, HISTORY)[9:])


@pytest.mark.parametrize(
    ("signature", "said"),
    [
        ({"note": "x" * 201}, "note= is too long"),
        ({"by": "x" * 101}, "by= is too long"),
        ({"by": None}, "by=None: use text"),
    ],
)
def test_a_name_or_note_that_cannot_be_kept_changes_nothing(make, signature, said):
    controls = make().controls
    kept = controls.allow(A, duration="1h")
    for call in (
        lambda: controls.block(A, duration="1h", **signature),
        lambda: controls.remove(kept.id, **signature),
        lambda: controls.record("reset", "default", A, **signature),
    ):
        with pytest.raises(ConfigError, match=said):
            call()
    assert (controls.list(), controls.history()) == ([kept], [])


def test_a_note_can_always_be_encoded(make):
    assert make().controls.block(A, duration=1, note="caf\udce9").note == "caf?"


def test_the_history_needs_no_controls_and_outlasts_a_full_store(make):
    limiter = make(controls=False, store=MemoryStore(max_keys=50))
    action = limiter.controls.record("reset", "default", A, by="ann")
    for number in range(500):
        limiter.hit("api", number)
    assert limiter.controls.history() == [action]


def test_a_block_that_is_in_force_is_not_reported_as_failed(make, caplog):
    class LosesHistory(FlakyStore):
        def apply(self, batch):
            if batch.keys[0] == HISTORY:
                raise StoreError("timed out")
            return super().apply(batch)

    controls = make(store=LosesHistory()).controls
    assert [controls.block(A, duration="1h", by="ann")] == controls.list()
    assert "the history may not show it: timed out" in caplog.text
    with pytest.raises(StoreError):
        controls.record("reset", "default", A)


def test_a_damaged_history_starts_again(make):
    plant(limiter := make(), HISTORY, b"\xfb\x7f" + b"junk" * 9)
    assert limiter.controls.history() == []
    assert [limiter.controls.record("reset", "default", A)] == limiter.controls.history()


WRITTEN_BY_0_3 = bytes.fromhex(
    "fb000001a31d82ac00789c8bae564aad28c82c4a2d56b25230b430000263331069a0a3a0949d99970214564acac94f"
    "ce56020a24a6a4005582942a191918eb19e8191a02497d2313a55a1d050c932ccc4cd04dca2f4b2d2aca4c49051996"
    "9d5a09120a0c4971777134f131cf302c350f2e0c07491595e6a482e4120b3241dc9cccdccc1210df543f23bfb448a9"
    "361600ab793200"
)


def test_controls_that_0_3_stored_open_and_its_workers_can_read_new_ones(make):
    plant(limiter := make(), CONTROLS, WRITTEN_BY_0_3)
    assert [(c.id, c.target, c.by, c.note, c.created) for c in limiter.controls.list()] == [
        ("733136a5a154", "203.0.113.0/24", "", "", None),
        ("7b238b4a0b72", "api for key QTdGDA4L7h1u7SqW", "", "", None),
    ]
    assert (limiter.hit("default", A).reason, limiter.hit("api", "acme").limit) == ("blocked", 5)
    limiter.controls.block("203.0.113.0/24", duration="1h", by="ann", note="again")
    # 0.3 looks up the fields that it knows, so the new ones must only be added to those.
    block, override = json.loads(zlib.decompress(WRITTEN_BY_0_3[9:]))
    added = {"by": "ann", "note": "again", "created": limiter.clock()}
    state = read_state(limiter, CONTROLS)
    assert state[:9] == WRITTEN_BY_0_3[:9]
    assert json.loads(zlib.decompress(state[9:])) == [override, block | added]
