"""Path patterns."""

import re

import pytest

from throttle_core import Limiter, RequestInfo, Rule, param


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("/", ["/", "", "//"], ["/a"]),
        ("/*", ["/", "/a/b"], []),
        ("/login/", ["/login", "/login/"], ["/login/a"]),
        ("/a.b", ["/a.b"], ["/axb"]),
        ("/api/*", ["/api", "/api/", "/api/a/b", "/api/a\nb"], ["/apix", "/v1/api"]),
        ("/users/{id}", ["/users/7", "/users//x/", "/users/\n"], ["/users", "/users/7/posts"]),
        ("/users/<int:id>", ["/users/7"], ["/users/me"]),
        ("/users/{id:int}/posts", ["/users/7/posts"], ["/users/me/posts"]),
        ("/files/<path:p>", ["/files/a", "/files/a/b"], ["/files"]),
        ("/files/{p:path}/edit", ["/files/a/b/edit"], ["/files/a/b"]),
        ("/v1/{id}:run", ["/v1/7:run"], ["/v1/7"]),
        ("/img/{name}.{size:int}", ["/img/a.7", "/img/a.b.7"], ["/img/a"]),
        ("/img/{name}.{ext}", ["/img/a.b.png"], ["/img/a"]),
        ("/<any(a, b):x>", ["/a", "/b"], ["/c"]),
        (re.compile(r"/v\d/items"), ["/v1/items", "//v2/items/"], ["/v1/items/3"]),
    ],
)
def test_patterns(pattern, matching, others):
    limiter = Limiter(rules=[Rule("99/s", path=pattern)])
    matched = [
        path
        for path in matching + others
        if limiter.decide(RequestInfo(path=path, remote_addr="a"), 0).rule
    ]
    assert matched == matching


@pytest.mark.parametrize(
    "pattern", ["/{a}-{b}-{c}-{d}-{e}x", "/<path:a>/-/<path:b>/-/<path:c>/-/<path:d>/x"]
)
@pytest.mark.parametrize("path", ["/" + "-" * 20_000, "/-" * 10_000], ids=["dashes", "segments"])
def test_a_path_built_to_make_a_regex_backtrack_is_answered(pattern, path):
    # A backtracking match would need some 10^15 steps, and never return.
    limiter = Limiter(rules=[Rule("1/s", path=pattern)])
    assert limiter.decide(RequestInfo(path=path), 0).reason == "unlimited"


def test_every_overlapping_rule_applies():
    paths = ["/a/b", "/a/{x}", "/{x}/b", "/a/*", "/a/c"]
    limiter = Limiter(rules=[Rule("9/s", path=path) for path in paths])
    quotas = limiter.decide(RequestInfo(path="/a/b", remote_addr="a"), 0).quotas
    assert {quota.rule for quota in quotas} == set(paths[:4])


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [("/u/<int(min=1):id>", "/u/7", "/u/admin"), ("/v<int:a>.<int:b>", "/v1.2", "/va.b")],
)
def test_a_placeholders_type_keeps_a_safelist_narrow(pattern, inside, outside):
    limiter = Limiter(limit="9/s", safelist=pattern)
    reasons = [limiter.decide(RequestInfo(path=path), 0).reason for path in (inside, outside)]
    assert reasons == ["safelisted", "ok"]


@pytest.mark.parametrize(
    "info",
    [
        RequestInfo(path="http://host/static/a"),
        RequestInfo(path="/static/api/admin", other_paths=("/admin",)),
        RequestInfo(path="/u/+7"),
    ],
)
def test_a_generous_reading_loosens_nothing(info):
    paths = ["/static/*", "/u/{id:int}"]
    limiter = Limiter(limit="9/s", rules=Rule("99/s", path=paths, name="loose"), safelist=paths)
    assert [quota.rule for quota in limiter.decide(info, 0).quotas] == ["loose", "default"]


def test_every_spelling_of_a_number_is_one_key():
    limiter = Limiter(rules=Rule("99/s", path="/u/{id:int}", key=param("id")))
    paths = ["/u/70", "/u/+070", "/u/7_0", "/u/ 70 ", "/u/70.0", "x:/u/70", "/u/70#x"]
    assert {limiter.decide(RequestInfo(path=path), 0).quotas[0].key for path in paths} == {"70"}
