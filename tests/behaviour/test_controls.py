"""An operator's controls, in every store and under both adapters."""

import asyncio
import ipaddress
import zlib
from concurrent.futures import ThreadPoolExecutor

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

from ..support.sites import CLIENT, OTHER, AsgiSite
from ..support.stores import FlakyStore

KEY = "throttle:v1:controls:{all}"
ANN, BOB = {"X-User": "ann"}, {"X-User": "bob"}


class Operator:
    """Another process: its own limiter on the site's store, by the same kind of call."""

    def __init__(self, site, clock):
        self.limiter = Limiter(**{**site.limiter.options, "store": site.limiter.store})
        self.site, self.clock = site, clock

    def __getattr__(self, name):
        def call_controls(*arguments, **keywords):
            keywords = keywords if name in ("list", "remove") else {"duration": "1h", **keywords}
            if isinstance(self.site, AsgiSite):
                call = getattr(self.limiter.controls, "a" + name)(*arguments, **keywords)
                result = self.site._runner.run(call)
            else:
                result = getattr(self.limiter.controls, name)(*arguments, **keywords)
            self.clock.advance(1)
            return result

        return call_controls


@pytest.fixture
def operated(make_site, clock):
    def make(**options):
        site = make_site(controls=True, **options)
        return site, Operator(site, clock)

    return make


def test_a_block_reaches_a_running_site_and_ends_on_time(operated, clock):
    site, operator = operated(limit="99/minute")
    assert site.get().status == 200
    ends = clock() + 3600
    control = operator.block("198.51.100.0/29")
    assert (control.kind, control.target, control.expires) == ("block", "198.51.100.0/29", ends)
    assert (site.get().status, site.get(ip=OTHER).status) == (403, 200)
    assert site.call("peek", None, RequestInfo(remote_addr=CLIENT)).controls == (control,)
    clock.advance(3598.999)
    assert site.get().status == 403
    clock.advance(0.001)
    assert (site.get().status, operator.list()) == (200, [])


def test_a_control_is_replaced_listed_removed_and_outlives_clear(operated):
    site, operator = operated(limit="99/minute")
    first, other = operator.block(CLIENT), operator.block(OTHER)
    again = operator.block(f" ::FFFF:{CLIENT}\r\n", duration="2h")
    site.call("clear")
    assert (again.id, operator.list(), site.get().status) == (first.id, [other, again], 403)
    assert [operator.remove(f" {first.id.upper()} ") for _ in range(2)] == [True, False]
    assert (operator.list(), site.get().status) == ([other], 200)
    assert (operator.remove(other.id), operator.list()) == (True, [])


def test_a_key_is_blocked_wherever_it_is_charged_and_is_never_stored(operated):
    by_user = Rule("9/minute", path="/api", key=header("X-User"), name="api")
    site, operator = operated(limit="9/minute", rules=by_user)
    control = operator.block(key="ann")
    operator.block(key=("team", 7))
    assert [site.get("/api", headers=each).status for each in (ANN, BOB)] == [403, 200]
    assert site.get(headers=ANN).figures == (9, 7, 60), "a block spends nothing"
    assert site.call("hit", Rule("9/s", name="job"), ("team", "7")).reason == "blocked"
    state = site.limiter.store.get([KEY.replace("throttle", site.limiter.options["namespace"])], 0)
    assert "ann" not in repr(control) + control.target + zlib.decompress(state[0][9:]).decode()


def test_a_key_that_is_an_address_blocks_what_is_counted_by_it(operated):
    site, operator = operated(limit="9/minute")
    operator.block(key="2001:db8::1")
    assert [site.get(ip=ip).status for ip in ("2001:db8::2", "2001:db9::1")] == [403, 200]


@pytest.mark.parametrize("key", ["0.0.0.0/0", " 192.0.2.0/24", "::/0", "::ffff:0:0/96"])
def test_a_key_that_spells_a_network_blocks_only_that_key(operated, key):
    by_user = Rule("9/minute", key=header("X-User"), name="api")
    site, operator = operated(limit="9/minute", rules=by_user)
    assert operator.block(key=key).address == ""
    assert [site.get(ip=ip).status for ip in ("192.0.2.9", "2001:db8::2")] == [200, 200]
    assert site.call("hit", "api", key).reason == "blocked"


def test_a_call_with_a_bare_key_follows_the_controls_too(operated):
    site, operator = operated(limit="2/hour", safelist="192.0.2.1")
    operator.block(key="bob")
    operator.block("192.0.2.0/24")
    operator.block(key="2001:db8::/64")
    operator.allow(OTHER)
    operator.override("default", "7/hour", key="ann")
    keys = ["bob", "192.0.2.9", "2001:db8::1", "192.0.2.1", OTHER]
    assert [site.call("hit", "default", key).reason for key in keys] == [
        *["blocked"] * 3,
        "ok",
        "safelisted",
    ]
    assert (site.call("hit", "default", "ann").limit, site.get(ip="bob").status) == (7, 403)
    site, operator = operated(limit="2/hour", key=header("X-User"))
    operator.allow(key="ann")
    rules = ["default", Rule("2/hour", name="another")]
    assert [site.call("hit", each, "ann").reason for each in (*rules, rules)] == [
        "safelisted",
        "ok",
        "ok",
    ]


def test_who_wins(operated):
    by_token = Rule("9/minute", key=header("X-Token"), name="token")
    lists = {"safelist": "192.0.2.1", "blocklist": "192.0.2.2"}
    site, operator = operated(limit="1/hour", key=header("X-User"), rules=by_token, **lists)
    operator.allow("192.0.2.0/24")
    operator.allow(key="ann")
    for address in "192.0.2.1", "192.0.2.3":
        operator.block(address)
    operator.block(key="stolen")
    stolen = {"X-Token": "stolen"}
    assert [site.statuses(2, ip=f"192.0.2.{n}") for n in (1, 2, 3, 4)] == [
        [200, 200],
        [403, 403],
        [403, 403],
        [200, 200],
    ]
    assert (site.statuses(2, headers=ANN), site.reached[-1].reason) == ([200, 200], "safelisted")
    assert site.statuses(2, headers={"X-Token": "ann"}) == [200, 429]
    assert [site.get(ip=f"192.0.2.{n}", headers=stolen).status for n in (1, 4)] == [200, 403]
    assert site.get(headers=ANN | stolen).status == 403


def test_an_override_keeps_the_counts_and_one_for_a_key_wins(operated):
    site, operator = operated(limit="2/hour")
    assert site.statuses(3) == [200, 200, 429]
    for_all = operator.override("default", "3/hour")
    assert (site.statuses(2), site.reached[-1].controls) == ([200, 429], (for_all,))
    for_one = operator.override("default", "5/HOUR\r\n9/day\r\n", key=CLIENT)
    assert (for_one.target, for_one.limit) == (f"default for {CLIENT}", "5/HOUR; 9/day")
    assert (site.get().figures[:2], site.get(ip=OTHER).figures[:2]) == ((5, 1), (3, 2))
    site.call("reset", "default", CLIENT)
    assert [q.remaining for q in site.call("peek", "default", CLIENT).quotas] == [5, 9]
    operator.remove(for_one.id)
    assert site.get().figures[0] == 3


def test_an_override_of_a_computed_limit_and_of_a_rule_that_only_code_names(operated):
    plan = Rule(lambda r: None if r.path == "/free" else "1/day", key=header("X-User"), name="plan")
    site, operator = operated(rules=plan)
    operator.override("plan", "7/day", key="ann")
    assert [site.get(headers=each).figures[0] for each in (ANN, BOB)] == [7, 1]
    assert site.get("/free", headers=ANN).figures is None
    job = Rule(1, 60, name="job")
    operator.override(job, 4, key=42)
    assert [site.call("hit", job, key).limit for key in ("42", "43")] == [4, 1]


def test_a_client_cannot_take_an_addresss_override_by_naming_it_as_its_key(operated):
    site, operator = operated(limit="1/day", key=header("X-User"))
    operator.override("default", "7/day", key=RequestInfo(remote_addr=OTHER))
    assert [site.get(ip=OTHER).figures[0], site.get(headers={"X-User": OTHER}).figures[0]] == [7, 1]


def test_two_operators_at_once_lose_nothing(store_url, tmp_path):
    def give(number):
        limiter = Limiter(store=store, namespace=tmp_path.name, controls=True)
        for each in range(15):
            limiter.controls.block(f"198.18.{number}.{each}", duration=60)
        return limiter

    store = Limiter(store=store_url).store
    with ThreadPoolExecutor(4) as operators:
        limiter, *_ = list(operators.map(give, range(4)))
    assert len(limiter.controls.list()) == 60
    limiter.close()


def limiters(clock, store, **options):
    options = {"limit": "2/minute", "store": store, "clock": clock, "controls": True, **options}
    return Limiter(**options), Limiter(**options)


def reason(limiter, ip=CLIENT):
    return limiter.decide(RequestInfo(remote_addr=ip), limiter.clock()).reason


@pytest.mark.parametrize(("controls", "calls"), [(True, 33), (False, 30)])
def test_the_store_is_asked_once_a_second_or_never(clock, controls, calls):
    site, _ = limiters(clock, store := FlakyStore(), controls=controls, limit="99/minute")
    for _ in range(3):
        assert {reason(site) for _ in range(10)} == {"ok"}
        clock.advance(1)
    assert store.calls == calls


def test_in_an_outage_the_last_copy_holds_and_no_control_is_believed(clock, caplog):
    site, operator = limiters(clock, store := FlakyStore())
    control = operator.controls.block(CLIENT, duration=30)
    assert reason(site) == "blocked"
    store.error = OSError("redis://:s3cret@cache is gone")
    for _ in range(29):
        clock.advance(1)
        assert (reason(site), reason(site, OTHER)) == ("blocked", "store_error")
    clock.advance(1)
    assert reason(site) == "store_error"
    for call in (
        lambda: operator.controls.block(OTHER, duration=9),
        lambda: operator.controls.remove(control.id),
        operator.controls.list,
    ):
        with pytest.raises(StoreError, match=r"OSError: redis://:\*\*\*@cache is gone"):
            call()
    assert caplog.text.count("the last copy holds") == 1
    store.recover()
    operator.controls.block(OTHER, duration=9)
    for _ in range(2):
        clock.advance(1)
        latest = reason(site, OTHER)
    assert latest == "blocked"


def test_a_read_that_was_on_its_way_does_not_undo_a_control(clock):
    class SlowToAnswer(FlakyStore):
        async def aget(self, keys, now):
            states = self.get(keys, now)
            await asyncio.sleep(0)
            site.controls.block(CLIENT, duration=9)
            return states

    site, _ = limiters(clock, SlowToAnswer())
    assert asyncio.run(site.adecide(RequestInfo(remote_addr=CLIENT), clock())).reason == "blocked"


def replace_document(store, clock, damage):
    now = round(clock() * 1000)
    (state,) = store.get([KEY], now)
    store.apply(Batch([KEY], [Change("swap", "", 9000, swap=(state, damage(state)))], now))


def holding(text):
    return lambda state: state[:9] + zlib.compress(text)


@pytest.mark.parametrize(
    "damage",
    [
        lambda state: state[:-1],
        lambda state: state + b"x",
        lambda state: state[:20] + bytes([state[20] ^ 1]) + state[21:],
        lambda state: b"x" + state[1:],
        holding(b"[" * 100_000),
        holding(b" " * 9_000_000 + b"[]"),
        holding(b'{"a": 1}'),
        holding(b"[null]"),
        holding(b'[{"kind": "block"}]'),
        holding(b'[{"kind": "block", "expires": 1e999}]'),
        holding(b'[{"kind": "block", "expires": 1%b}]' % (b"0" * 400)),
        holding(b'[{"kind": "block", "expires": 9e12, "address": "here"}]'),
        holding(b'[{"kind": "override", "expires": 9e12, "rule": "default", "limit": "lots"}]'),
    ],
)
def test_a_damaged_document_is_reported_once_and_ignored(clock, caplog, damage):
    site, operator = limiters(clock, store := FlakyStore())
    operator.controls.allow(CLIENT, duration=60)
    replace_document(store, clock, damage)
    for expected in "ok", "ok", "limited":
        assert reason(site) == expected
        clock.advance(1)
    assert caplog.text.count("controls are damaged") == 1
    assert [operator.controls.block(CLIENT, duration=9)] == operator.controls.list()


@pytest.mark.parametrize("command", ["SET {} x", "LPUSH {} x"])
def test_a_foreign_value_in_redis_is_replaced_by_the_next_control(shared_redis, clock, command):
    site, operator = limiters(clock, shared_redis.url + "?timeout=10", namespace=command[:3])
    shared_redis.admin.execute_command(
        *command.format(KEY.replace("throttle", command[:3])).split()
    )
    assert reason(site) == "ok"
    operator.controls.block(CLIENT, duration=9)
    clock.advance(1)
    assert reason(site) == "blocked"
    site.close()
    operator.close()


def test_format_1_and_a_later_releases_kind_is_kept(clock):
    site, operator = limiters(clock, store := FlakyStore())
    operator.controls.block(OTHER, duration=60)
    stored = [
        b'{"expires": 1800000060000, "kind": "block", "address": "198.51.100.7"}',
        b'{"expires": 1800000060000, "kind": "block", "key": "qsWupeM0yY67PrnF"}',
        b'{"expires": 1800000060000, "kind": "tarpit", "address": "198.51.100.8"}',
    ]
    head = b"\xfb" + (1_800_000_060_000).to_bytes(8)
    replace_document(store, clock, lambda _: head + zlib.compress(b"[%b]" % b",".join(stored)))
    operator.controls.block("192.0.2.1", duration=9)
    assert [each.kind for each in site.controls.list()] == ["block", "block", "tarpit", "block"]
    assert (reason(site), reason(site, OTHER)) == ("blocked", "ok")
    assert site.hit(Rule("9/s", name="r"), "ann").reason == "blocked"


def test_an_override_that_a_deploy_has_made_unfit_is_ignored(clock, caplog):
    _, operator = limiters(clock, store := MemoryStore())
    operator.controls.override("default", "9 per 5 minutes", duration=60)
    site, _ = limiters(clock, store, algorithm="calendar")
    assert [site.hit("default", CLIENT).limit for _ in range(2)] == [2, 2]
    assert (caplog.text.count("is ignored"), site.hit("default", OTHER).controls) == (1, ())


def test_a_key_that_raises_allows_nobody_and_breaks_nothing(clock):
    site, _ = limiters(clock, "memory://", key=lambda request: request.raw["user"])
    site.controls.allow(key="ann", duration=9)
    assert site.hit(Rule("1/s", name="r", key=header("Host")), RequestInfo()).reason == "unlimited"


def test_a_thousand_fit_and_a_full_memory_store_keeps_them(clock):
    site, operator = limiters(clock, store := MemoryStore(max_keys=5), limit=None)
    operator.controls.block(CLIENT, duration=60)
    many = b",".join(b'{"expires": 9e12, "kind": "block", "key": "%d"}' % n for n in range(999))
    replace_document(store, clock, holding(b"[%b]" % many))
    operator.controls.block(CLIENT, duration=60)
    operator.controls.block(ipaddress.ip_address(CLIENT), duration=90)
    with pytest.raises(ConfigError, match="1,000 controls already"):
        operator.controls.block(OTHER, duration=60)
    for number in range(50):
        site.hit(Rule("1/hour", name="r", ban="1h"), f"n{number // 2}")
    clock.advance(1)
    assert (reason(site), len(site.controls.list())) == ("blocked", 1000)


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda c: c.block(duration=9), "name the client once"),
        (lambda c: c.block(CLIENT, key="ann", duration=9), "name the client once"),
        (lambda c: c.block("ann", duration=9), "name any other client as a key"),
        (lambda c: c.block("", duration=9), "an address or a CIDR"),
        (lambda c: c.block("10.0.0.5/8", duration=9), '"10.0.0.0/8" for the network'),
        (lambda c: c.block(key="", duration=9), "the key is empty"),
        (lambda c: c.block(CLIENT, duration="forever"), "use seconds"),
        (lambda c: c.block(CLIENT, duration="2 years"), "to 366 days"),
        (lambda c: c.allow(key="ann", duration=9), "the limiter's own key="),
        (lambda c: c.override("defualt", "9/s", duration=9), "did you mean 'default'"),
        (lambda c: c.override("default", "lots", duration=9), "cannot read 'lots'"),
        (lambda c: c.override("default", 9, duration=9), '"9/minute"'),
        (lambda c: c.override("default", "0/s", duration=9), "use 1 to"),
        (lambda c: c.override("default", "9/s", key="", duration=9), "the key is empty"),
        (lambda c: c.override(Rule("1/s", name="b", burst=2), "1/s; 2/m", duration=9), "single"),
        (lambda c: Limiter().controls.block(CLIENT, duration=9), "controls=True"),
    ],
)
def test_a_mistake_names_its_cause_and_changes_nothing(clock, call, said):
    site, _ = limiters(clock, "memory://")
    with pytest.raises(ConfigError, match=said):
        call(site.controls)
    assert site.controls.list() == []


@pytest.mark.parametrize("show_key", [True, False])
def test_an_override_shows_its_key_only_under_show_key(make_site, show_key):
    site = make_site(limit="1/hour", controls=True)
    rule = Rule("1/hour", name="plan", show_key=show_key)
    site.limiter.controls.override(rule, "9/hour", key=("acme", 7), duration="1h")
    (control,) = site.limiter.controls.list()
    assert control.target == f"plan for key {'acme, 7' if show_key else control.key}"
