"""Which rules apply to a request."""

import pytest

from throttle_core import Rule, everyone, header

from ..support.sites import OTHER

PREFLIGHT = {"Origin": "https://app.example", "Access-Control-Request-Method": "POST"}


def test_a_rule_matches_by_path_and_method(make_site):
    site = make_site(rules=[Rule("1/minute", path="/login", methods=["POST"])])
    assert site.statuses(2, "POST", "/login") == [200, 429]
    assert [site.get("/login").status, site.post("/other").status] == [200, 200]


def test_all_paths_of_a_rule_share_one_counter(make_site):
    site = make_site(rules=[Rule("2/minute", path=["/users/{id}", "DELETE /posts/{id}"])])
    requests = [
        ("GET", "/users/1"),
        ("GET", "/posts/1"),
        ("DELETE", "/posts/1"),
        ("PUT", "/users/2"),
    ]
    assert [site.request(*request).status for request in requests] == [200, 200, 200, 429]


@pytest.mark.parametrize("limit", [1, 4])
def test_a_specific_rule_replaces_the_default_whether_stricter_or_looser(make_site, limit):
    site = make_site(limit="2/minute", rules=[Rule(limit, 60, path="/api/*")])
    assert site.statuses(5, path="/api/x").count(200) == limit
    assert site.statuses(3) == [200, 200, 429]


@pytest.mark.parametrize(
    "extra",
    [{"key": header("X-Key")}, {"count_if": lambda status: True}, {"dry_run": True}, {"cost": 0}],
    ids=lambda extra: next(iter(extra)),
)
def test_other_rules_add_to_the_default(open_site, extra):
    site = open_site(limit="2/minute", rules=[Rule("100/minute", path="/api", **extra)])
    rotating = [site.get("/api", headers={"X-Key": str(number)}).status for number in range(3)]
    assert rotating == [200, 200, 429]


def test_a_rule_with_no_condition_adds_to_the_default(open_site):
    site = open_site(limit="2/minute", rules=[Rule("100/minute")])
    assert site.statuses(3) == [200, 200, 429]


def test_when_is_one_more_condition(make_site):
    site = make_site(limit="9/minute", rules=[Rule("1/minute", when=lambda r: "q=" in r.query)])
    assert site.statuses(2, query="q=a") == [200, 429]
    assert site.get().figures == (9, 8, 60)


def test_a_rules_key_picks_the_counter_and_an_empty_one_skips_it(make_site):
    site = make_site(rules=[Rule("1/minute", key=header("X-API-Key"))])
    assert site.get(headers={"x-api-key": "a"}).status == 200
    assert site.get(headers={"X-API-Key": " a , junk"}, ip=OTHER).status == 429
    assert site.get(headers={"X-API-Key": "b"}).status == 200
    assert [site.get().figures, site.get(headers={"X-API-Key": ""}).figures] == [None, None]


def test_everyone_shares_one_counter(make_site):
    site = make_site(rules=[Rule("1/minute", key=everyone)])
    assert [site.get().status, site.get(ip=OTHER).status] == [200, 429]


def test_all_matching_rules_are_charged_or_none(make_site):
    site = make_site(limit="5/minute", rules=[Rule("1/minute", key=header("X-Key"))])
    assert site.statuses(4, headers={"X-Key": "a"}) == [200, 429, 429, 429]
    assert site.get().figures == (5, 3, 60)


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("post", "/login"),
        ("POST", "//login"),
        ("POST", "login"),
        ("POST", "/login/"),
        ("POST", "/login\n"),
    ],
)
def test_spellings_that_frameworks_route_do_not_escape_a_rule(open_site, method, path):
    site = open_site(rules=[Rule("1/minute", path="/login", methods="POST")])
    site.post("/login")
    assert site.request(method, path).status == 429


@pytest.mark.parametrize("path", ["/LOGIN", "/login;x", "/a/../login", "/loginx"])
def test_spellings_that_frameworks_do_not_route_match_nothing(open_site, path):
    assert open_site(rules=[Rule("1/minute", path="/login")]).get(path).figures is None


def test_get_covers_head(open_site):
    site = open_site(rules=[Rule("1/minute", methods="get")])
    assert [site.get().status, site.request("HEAD").status] == [200, 429]


def test_a_path_beyond_ascii_is_the_same_under_both_adapters(open_site):
    assert open_site(rules=[Rule("1/minute", path="/café")]).statuses(2, path="/café") == [200, 429]


@pytest.mark.parametrize("path", ["//static/a", "/static/../admin"])
def test_only_the_path_as_sent_loosens(open_site, path):
    replaced = open_site(limit="1/minute", rules=[Rule("9/minute", path="/static/*")])
    safelisted = open_site(limit="1/minute", safelist="/static/*")
    for site in (replaced, safelisted):
        assert site.statuses(2, path="/static/a") == [200, 200]
        assert site.statuses(2, path=path) == [200, 429]


def test_a_preflight_has_counters_of_its_own(make_site):
    site = make_site(limit="1/minute")
    assert site.statuses(2, "OPTIONS", headers=PREFLIGHT) == [200, 429]
    assert [site.post().status, site.request("OPTIONS").status] == [200, 429]
    site.call("reset", "default", "198.51.100.7")
    assert site.request("OPTIONS", headers=PREFLIGHT).status == 200


@pytest.mark.parametrize(
    "entry", ["198.51.100.7", "198.51.100.0/24", "/health", lambda r: r.path == "/health"]
)
def test_the_safelist_beats_limits_and_the_blocklist(make_site, entry):
    site = make_site(limit="1/minute", safelist=entry, blocklist=[entry])
    assert site.statuses(2, path="/health") == [200, 200]
    assert [decision.quotas for decision in site.reached] == [(), ()]


def test_the_blocklist_gives_403_and_matches_generously(make_site):
    site = make_site(limit="1/minute", blocklist=["/wp-admin/*", "203.0.113.0/24"])
    for reply in (site.get("//wp-admin/x"), site.get(ip="203.0.113.9")):
        assert (reply.status, reply.figures, reply.retry_after) == (403, None, None)
    assert site.get().status == 200
