"""What the command says of requests at once, and of waiting."""

from throttle_core import Limiter, Rule

LINE = '198.51.100.7 - - [02/Mar/2026:09:00:00 +0000] "GET / HTTP/1.1" 200 1\n'


def test_explain_status_and_rules_show_places_and_waits(throttle, app, tmp_path):
    store, rule = f"sqlite:///{tmp_path}/limits.db", "'3 at once; 1/hour', max_delay='2h', lease=90"
    name = app(f"limiter = Limiter(rules=Rule({rule}, name='slow'), store={store!r})") + ":limiter"
    limiter = Limiter(rules=Rule("3 at once; 1/hour", max_delay="2h", name="slow"), store=store)
    limiter.hit("slow", "198.51.100.7")
    limiter.close()
    for command in (
        ["explain", name, "GET", "/", "--ip", "198.51.100.7"],
        ["status", name, "slow", "198.51.100.7"],
    ):
        result = throttle(*command)
        assert "slow 198.51.100.7 3 at once 2 1 held" in result.rows
        assert "would pass (ok) after waiting 3," in result.out
    listed = " ".join(throttle("rules", name).rows)
    assert all(words in listed for words in ("3 at once", "lease 90", "max_delay 7200"))


def test_replay_says_that_it_cannot_try_places(throttle):
    summary = throttle(
        "replay", "-", "--limit", "1 at once; 3/minute", "--json", stdin=LINE.encode() * 5
    ).json
    assert (summary["refused"], [each["period"] for each in summary["peaks"]]) == (2, [60])
    assert "limits requests at once, which a log cannot try" in summary["notes"][0]


def test_replay_reports_the_waits(throttle, app):
    name = app("limiter = Limiter(rules=Rule('2/second', burst=1, max_delay=2))") + ":limiter"
    (policy,) = throttle("replay", "-", "--app", name, "--json", stdin=LINE.encode() * 6).json[
        "policies"
    ]
    assert (policy["refused"], policy["waited"]) == (1, 4)
    assert policy["waits"] == {"median": 1, "p99": 2, "p999": 2, "most": 2}
    assert (
        f"{name} 4 1 s 2 s 2 s 2 s"
        in throttle("replay", "-", "--app", name, stdin=LINE.encode() * 6).rows
    )
