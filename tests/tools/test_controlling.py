"""throttle block, allow, override and controls."""

import re
import sys

import pytest

from throttle_core import RequestInfo
from throttle_tools._loading import load_app

SITE = """
    from flask import Flask
    from throttle_flask import Throttle, limit

    app = Flask("shop")
    limiter = Throttle(app, limit="9/minute", key=header("X-User"), {}).limiter
    app.get("/export")(limit("1/hour", key=header("X-Team"), name="export")(lambda: "done"))
"""
SHARED = 'controls=True, store="sqlite:///limits.db"'


@pytest.fixture
def site(app):
    name = app(SITE.format(SHARED))
    yield f"{name}:app"
    sys.modules[name].limiter.close()


def test_controls_are_added_explained_listed_and_removed(throttle, site):
    assert throttle("controls", site).rows == ["No control is in force."]
    blocked = throttle("block", site, "203.0.113.0/24", "--for", "1 H").out.split()[1][:-1]
    throttle("allow", site, "--key", "ann", "--for", "3 days")
    throttle("override", site, "export", "5/hour", "--key", "red", "--for", "1d")
    throttle("override", site, "export", "7/hour", "--key", "192.0.2.1", "--address", "--for", "1d")
    throttle("override", site, "default", "8/minute", "--for", "1d")

    def explain(*more):
        return " ".join(throttle("explain", site, "GET", "/export", *more).rows)

    assert f"(blocked). By the control {blocked}: block 203.0" in explain("--ip", "203.0.113.9")
    assert "(safelisted). By the control" in explain("-H", "X-User: ann")
    assert "export red 5/hour" in explain("-H", "X-Team: red")
    assert "override default to 8/minute" in explain()
    assert "export 192.0.2.1 7/hour" in explain("--ip", "192.0.2.1")
    assert "override export for key" in throttle("status", site, "export", "red").out
    kinds = re.findall(r"^[0-9a-f]{12} +(\w+)", throttle("controls", site).out, re.MULTILINE)
    assert kinds == ["block", "allow", "override", "override", "override"]
    assert throttle("controls", site, "--remove", blocked).code == 0
    limiter = sys.modules[site.partition(":")[0]].limiter
    assert limiter.peek(None, RequestInfo(remote_addr="203.0.113.9")).reason == "ok"


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("block 203.0.113.9", "Missing option '--for'"),
        ("block --for 1h", "name the client once"),
        ("block 203.0.113.9 --key ann --for 1h", "name the client once"),
        ("block ann --for 1h", "name any other client as a key"),
        ("block 203.0.113.999 --for 1h", "an address or a CIDR"),
        ("allow 203.0.113.9 --for soon", '"15m"'),
        ("override exprot 5/hour --for 1h", "no rule is named 'exprot'"),
        ("override export 5 --for 1h", '"5/minute"'),
        ("override export 5/hour --address --for 1h", "--address takes one KEY"),
        ("controls --remove \x1b[2J", r"no control has the id '\x1b[2J'"),
        ("controls --history --remove 1", "either --history or --remove"),
        ("controls --note why", "--note goes with --remove"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(throttle, site, arguments, said):
    command, *rest = arguments.split()
    assert said in throttle(command, site, *rest).complaint
    assert throttle("controls", site).rows == ["No control is in force."]


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ('store="sqlite:///limits.db"', "give it controls=True"),
        ("controls=True", "no running server has used this limiter"),
        ('controls=True, store="memory://"', "leave store= out"),
        ('controls=True, store="sqlite:///no/such/folder.db"', "the store does not answer"),
    ],
)
def test_no_control_is_stored_that_nobody_reads(throttle, app, options, said):
    site = app(SITE.format(options)) + ":app"
    assert said in throttle("block", site, "203.0.113.9", "--for", "1h").complaint


def test_an_override_that_may_miss_its_client_says_so(throttle, site):
    given = throttle("override", site, "export", "5/hour", "--key", "192.0.2.1", "--for", "1h")
    assert "If it is an address, add --address" in given.out


@pytest.mark.parametrize(
    ("rates", "fresh"), [("5/hour", None), ("5/day", "5/day"), ("5/hour; 2/minute", "2/minute")]
)
def test_an_override_with_another_period_says_that_it_starts_from_zero(
    throttle, site, rates, fresh
):
    said = " ".join(throttle("override", site, "export", rates, "--for", "1h").rows)
    assert (f"so {fresh} starts from zero" in said) if fresh else ("from zero" not in said)


@pytest.mark.parametrize("command", [["block"], ["allow"], ["override", "export", "5/hour"]])
def test_a_digest_in_place_of_a_key_is_pointed_out(throttle, site, command):
    def say(key):
        return throttle(command[0], site, *command[1:], "--key", key, "--for", "1h").out

    assert ["like a digest" in say(key) for key in ("#QTdGDA4L", "acme")] == [True, False]


def test_the_history_has_each_action_with_its_user_and_note(throttle, site, monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setenv("LOGNAME", "ann")
    assert throttle("controls", site, "--history").rows == ["No action is recorded."]
    blocked = throttle("block", site, "203.0.113.9", "--for", "1h", "--note", "[red]\x1b[2J\n!")
    throttle("allow", site, "--key", "sk-secret", "--for", "1h")
    throttle("override", site, "export", "5/hour", "--for", "1h", "--note", "launch")
    listed = throttle("controls", site).out
    assert "ann: launch" in listed
    assert "\x1b" not in listed
    monkeypatch.setenv("SUDO_USER", "bob")
    throttle("controls", site, "--remove", blocked.out.split()[1][:-1], "--note", "sorry")
    throttle("reset", site, "export", "sk-secret", "--note", "ticket 7")
    throttle("reset", site, "export", "192.0.2.1", "--address")
    history = "\n".join(throttle("controls", site, "--history").rows)
    assert re.sub(r"[\d-]{10} [\d:]{8}|(?<=key )[\w-]{16}", "_", history).splitlines() == [
        "_ UTC bob: reset export for 192.0.2.1",
        "_ UTC bob: reset export for key _ (ticket 7)",
        "_ UTC bob: remove block 203.0.113.9 (sorry)",
        "_ UTC ann: override export to 5/hour, until _ (launch)",
        "_ UTC ann: allow key _, until _",
        r"_ UTC ann: block 203.0.113.9, until _ ([red]\x1b[2J !)",
    ]


def test_a_note_that_is_too_long_stops_a_reset(throttle, site):
    limiter = load_app(site).limiter
    limiter.hit("default", "ann")
    assert "at most 200" in throttle("reset", site, "default", "ann", "--note", "x" * 201).complaint
    assert limiter.peek("default", "ann").remaining == 8


def test_a_reset_is_recorded_without_controls_and_for_a_user_with_no_name(
    throttle, app, monkeypatch
):
    monkeypatch.delenv("SUDO_USER", raising=False)
    monkeypatch.setattr("getpass.getuser", lambda: {}["uid"])
    site = app(SITE.format('store="sqlite:///limits.db"')) + ":app"
    throttle("reset", site, "default", "ann")
    assert "unknown: reset default for key" in throttle("controls", site, "--history").out
    load_app(site).limiter.close()
