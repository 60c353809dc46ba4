"""Keys of several parts, keys from the path or a token, and several keys in one call."""

import re
from uuid import UUID

import pytest

from throttle_core import ConfigError, Limiter, RequestInfo, Rule, bearer, param, wrap

from ..support.sites import CLIENT, OTHER

USER, TEAM = Rule("3/minute", name="user"), Rule("10/minute", name="team", burst=10)


@pytest.fixture
def site(make_site):
    return make_site(limit="100/minute")


def test_one_call_charges_a_user_and_a_team_all_or_none(site):
    def hit(user):
        return site.call("hit", [USER.on(user), TEAM.on("red", cost=5)])

    assert [bool(hit(user)) for user in ("ann", "bob", "ann")] == [True, True, False]
    quotas = site.call("peek", [USER.on("ann"), USER.on("cy"), TEAM.on("red")]).quotas
    assert [(quota.key, quota.remaining) for quota in quotas] == [("red", 0), ("ann", 2), ("cy", 3)]


def test_the_calls_key_and_cost_stand_where_a_rule_brings_none(site):
    request = RequestInfo(remote_addr=OTHER)
    decision = site.call("hit", ["default", USER.on(request), TEAM.on(7, cost=1)], CLIENT, cost=2)
    figures = [(quota.key, quota.remaining) for quota in decision.quotas]
    assert figures == [("7", 9), (OTHER, 1), (CLIENT, 98)]
    site.call("refund", decision, rule=USER.on(request))
    assert site.call("peek", USER, request).remaining == 3


def test_two_charges_of_one_counter_add_up(site):
    assert not site.call("hit", [USER.on("ann", cost=2), USER.on("ann", cost=2)])
    assert site.call("hit", [USER.on("ann", cost=2), USER], "ann").remaining == 0


def test_what_cannot_be_charged_to_several_keys_says_why():
    banning = USER.replace(ban="1h")
    with pytest.raises(ConfigError, match="a call of its own"):
        Limiter().hit([banning.on("ann"), banning.on("bob")])
    with pytest.raises(TypeError, match=r"rule 'team'.*not NoneType"):
        Limiter().hit([USER.on("ann"), TEAM])
    assert "s3cret" not in repr(USER.on("s3cret"))


def test_tuples_that_differ_are_different_keys(site):
    keys = [("a:b", "c"), ("a", "b:c"), ("a", "b", "c"), ('a", "b', "c"), '["a:b", "c"]', ("a", "")]
    assert [site.call("hit", USER, key).remaining for key in keys] == [2] * 6
    assert [site.call("hit", USER, key).quotas[0].key for key in keys] == keys


def test_parts_that_are_spelt_alike_are_one(site):
    keys = [(7, UUID(int=1)), ("7", str(UUID(int=1)))]
    assert [site.call("hit", USER, key).remaining for key in keys] == [2, 1]
    with pytest.raises(TypeError, match="not NoneType"):
        site.call("hit", USER, ("ann", None))


def test_an_empty_part_makes_a_callbacks_key_empty(make_site):
    def pair(request):
        return request.address, {"none": None, "empty": ""}.get(request.query, request.query)

    site = make_site(limit="9/minute", key=pair, rules=Rule("1/minute", name="pair", key=pair))
    assert site.statuses(2, query="none") + site.statuses(2, query="empty") == [200] * 4
    assert site.get(query="none").figures == (9, 4, 60)
    assert site.statuses(2, query="0") == [200, 429]
    assert site.call("reset", "pair", (CLIENT, 0))
    assert site.get(query="0").status == 200


@pytest.mark.parametrize(
    ("peer", "address"),
    [
        (CLIENT, CLIENT),
        ("2001:db8::1", "2001:db8::/64"),
        ("::ffff:1.2.3.4", "1.2.3.4"),
        (None, "unix"),
    ],
)
def test_the_address_is_the_client_as_it_is_counted(open_site, peer, address):
    site = open_site(limit="5/minute")
    site.get(ip=peer)
    assert site.reached[0].request.address == address
    assert site.call("peek", "default", address).remaining == 4


@pytest.mark.parametrize(
    ("pattern", "path", "params"),
    [
        ("/u/{id}", "/u/007", {"id": "007"}),
        ("/u/{id:int}", "//u/007/", {"id": 7}),
        ("POST /u/<int(min=1):id>/<name>", "/u/7/é", {"id": 7, "name": "é"}),
        ("/p/<float:x>", "/p/1.50", {"x": 1.5}),
        ("/o/{id:uuid}", "/o/" + "AB" * 16, {"id": UUID("ab" * 16)}),
        ("/f/{name}.{kind}", "/f/a.tar", {"name": "a", "kind": "tar"}),
        ("/<any(a, b):x>/<path:rest>/edit/*", "/b/c/d/edit/e", {"x": "b", "rest": "c/d"}),
        ("/{a:path}/x/{b:path}", "/1/2/x/3/4", {"a": "1/2", "b": "3/4"}),
        (re.compile(r"/(v\d)/(?P<id>\w+)"), "/v1/q", {"id": "q"}),
        (["/a/{id}", "/b/{other}"], "/b/1", {"other": "1"}),
        ("/u/{id:int}", "/u/" + "9" * 5000, {"id": "9" * 5000}),
        ("/plain", "/plain", {}),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_rule_sees_the_placeholders_of_its_own_path(pattern, path, params):
    seen = []
    rules = [
        Rule("5/minute", path=pattern, when=lambda request: seen.append(request.params)),
        Rule("5/minute", path="/{everything:path}", name="other", key=param("everything")),
    ]
    Limiter(rules=rules).decide(RequestInfo("POST", path), 0)
    assert seen == [params]


def test_one_number_is_one_key(make_site):
    site = make_site(rules=Rule("1/minute", path="/u/{id:int}", key=param("id"), name="item"))
    assert [site.get(f"/u/{id}").status for id in ("7", "007", "0", "00")] == [200, 429, 200, 429]
    assert site.call("peek", "item", 7).remaining == 0


@pytest.mark.parametrize(
    ("make", "fix"),
    [
        (lambda: Rule("1/s", path="/u/{user_id}", key=param("userid")), "did you mean 'user_id'"),
        (lambda: Rule("1/s", path=["/u/{id}", "/me"], key=param("id")), "add {id} to it"),
        (lambda: Limiter(rules=Rule("1/s", key=param("id"))), "no such placeholder"),
        (lambda: Limiter(limit="1/s", key=param("id")), "give it to a rule"),
        (lambda: Limiter().hit(USER.replace(key=param("id")), RequestInfo()), "no such place"),
        (lambda: param("{id}"), "use the name of a placeholder"),
        (lambda: Rule("1/s", key=bearer), r"bearer\(\)"),
    ],
)
def test_a_key_that_could_never_be_read_is_an_error(make, fix):
    with pytest.raises(ConfigError, match=fix):
        make()


def test_one_token_is_one_key_however_its_header_is_spelt(open_site):
    site = open_site(rules=Rule("9/minute", key=bearer()))

    def remaining(value):
        figures = site.get(headers={"Authorization": value}).figures
        return figures and figures[1]

    same = ["Bearer abc", "bearer abc", "BEARER \t abc ", "Bearer abc,Bearer junk", "Bearer abc x"]
    assert [*map(remaining, same)] == [8, 7, 6, 5, 4]
    assert [*map(remaining, ["Bearer ABC", "Basic abc", "Bearer", "Bearerabc"])] == [8, *[None] * 3]


def test_retry_at_is_exact_to_the_millisecond(site, clock):
    rule = Rule("7/minute", name="paced", burst=1)
    assert site.call("hit", rule, "ann").retry_at is None
    at = site.call("hit", rule, "ann").retry_at
    assert at == clock() + 8.572
    assert [bool(site.call("hit", rule, "ann", now=now)) for now in (at - 0.001, at)] == [
        False,
        True,
    ]
    assert site.call("hit", rule, "ann", cost=2).retry_at is None


@pytest.mark.parametrize("limit", [0, "0", "0/day", "5/second; 0/day"])
@pytest.mark.parametrize("algorithm", ["sliding-window", "token-bucket"])
def test_a_computed_limit_of_0_refuses_for_good_and_bans_nobody(make_site, limit, algorithm):
    site = make_site(rules=Rule(lambda r: r.query or limit, ban="1h", algorithm=algorithm))
    reply = site.get()
    assert (reply.status, reply.retry_after, reply.figures[:2]) == (429, None, (0, 0))
    assert site.get(query="1/day").status == 200


def test_a_computed_limit_is_reset_by_its_bare_key(make_site):
    def by_header(name):
        return Rule(lambda r: r.query, name=name, ban="1h", key=lambda r: r.headers.get(name))

    site = make_site(rules=[by_header("a"), by_header("ab")])
    clients = [{"a": "ann"}, {"a": "anna"}, {"ab": "ann"}]

    def statuses(query):
        return [site.get(query=query, headers=headers).status for headers in clients]

    assert [statuses("1/hour"), statuses("1/day"), statuses("1/day")][-1] == [429] * 3
    assert site.call("reset", "a", "ann") is True
    assert [statuses("1/hour"), statuses("1/day")] == [[200, 429, 429]] * 2


def test_only_a_middleware_with_nothing_to_do_is_an_error(open_site):
    assert Limiter().decide(RequestInfo(), 0).reason == "unlimited"
    assert open_site(blocklist=CLIENT).get().status == 403
    for make in open_site, lambda **options: wrap(print, **options):
        with pytest.raises(ConfigError, match="a limiter needs limit="):
            make(safelist="/health", blocklist=[])
