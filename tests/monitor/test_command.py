"""`throttle top`, and what the other commands do with a monitor."""

import sys
import time

import pytest

from throttle_core import StoreError
from throttle_monitor import _recorder

from ..support.processes import ROOT, free_port
from ..tools.conftest import app, throttle  # noqa: F401
from .traffic import A, B, light, send

SITE = """
    limiter = Limiter(
        limit="9/hour",
        rules=[
            Rule("2/hour", name="api", key=header("key"), ban="1h"),
            Rule("9/hour", name="tenant", key=header("tenant"), show_key=True),
        ],
        blocklist="192.0.2.1",
        clock=lambda: 1_800_000_000,
        **OPTIONS,
    )
"""
APP = "site_under_test:limiter"


@pytest.fixture
def run(throttle):  # noqa: F811
    return throttle


@pytest.fixture
def deploy(app, publish):  # noqa: F811
    def deploy(**options):
        options = {"store": "sqlite:///limits.db", "monitor": "top", **options}
        made.append(__import__(app(SITE.replace("OPTIONS", repr(options)))).limiter)
        return made[-1]

    made = []
    yield deploy
    publish()
    publish()
    for limiter in made:
        limiter.close()


def test_the_table_the_json_and_the_digest(deploy, publish, run):
    limiter = deploy(monitor=[" TOP "])
    send(limiter, A, 5, key="sk-secret")
    send(limiter, B, 2, tenant="acme")
    send(limiter, "192.0.2.1")
    publish()
    status = run("status", APP, "api", "sk-secret")
    (digest,) = [row.split()[-1][:-1] for row in status.rows if "throttle top" in row]
    shown = run("top", APP)
    assert shown.rows[0] == "Heaviest clients of the last 5m"
    assert shown.rows[4:] == [
        f"api {digest} {A} 5 3 3,600 s",
        f"default {A} 5 0",
        f"default {B} 2 0",
        f"tenant acme {B} 2 0",
        "(blocked) 192.0.2.1 1 1",
    ]
    assert "sk-secret" not in shown.out + run("top", APP, "--json").out
    assert run("top", APP, "--json", "--refused", "--rule", "api", "--since", "90").json == {
        "rows": [
            {
                "rule": "api",
                "client": digest,
                "address": A,
                "requests": 5,
                "refused": 3,
                "banned_until": 1_800_003_600,
            }
        ]
    }
    assert "throttle top" not in run("status", APP, "tenant", "#acme").out
    assert "throttle top" not in run("status", APP, "default", A).out


def test_a_shown_key_stays_text(deploy, publish, run):
    send(deploy(), A, tenant=(key := "\x1b[2J[red]:ox:\n\x9b"))
    publish()
    assert run("top", APP, "--rule", "tenant").rows[-1] == rf"tenant \x1b[2J[red]:ox:\n\x9b {A} 1 0"
    printed = run("top", APP, "--rule", "tenant", "--json")
    assert printed.out.strip().isprintable()
    assert printed.json["rows"][0]["client"] == key


def test_a_long_table_is_cut_and_the_json_is_not(deploy, publish, run):
    limiter = deploy()
    for number in range(60):
        send(limiter, light(number))
    publish()
    assert run("top", APP).rows[-1].startswith("10 more rows")
    assert len(run("top", APP, "--json").json["rows"]) == 60


def test_with_no_rows_it_says_why_that_may_be(deploy, run):
    deploy()
    assert "publish every 2 s" in run("top", APP).out
    assert "The rules are 'api', 'tenant', 'default'" in run("top", APP, "--rule", "API").out
    assert run("top", APP, "--json").json == {"rows": []}


def test_on_a_terminal_it_refreshes_through_an_outage_until_ctrl_c(
    deploy, publish, run, monkeypatch
):
    def fail(keys, now):
        raise StoreError("gone")

    def interrupt():
        raise KeyboardInterrupt

    limiter = deploy()
    steps = [
        lambda: (send(limiter, A), publish()),
        lambda: monkeypatch.setattr(limiter.store, "get", fail),
        interrupt,
    ]
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(time, "sleep", lambda seconds: steps.pop(0)())
    shown = run("top", APP)
    assert shown.code == 130
    before, _, after = shown.out.partition("the store does not answer: gone")
    assert before.index("Nothing is recorded") < before.index(A)
    assert A in after


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"monitor": None}, ['give it monitor="top"']),
        ({"monitor": "prometheus"}, ['give it monitor="top"']),
        ({"store": "memory://"}, ["leave store= out"]),
        ({"monitor": None, "store": "memory://"}, ['monitor="top"', "SQLite"]),
    ],
)
def test_it_says_what_to_change(deploy, run, options, said):
    deploy(**options)
    complaint = run("top", APP).complaint
    assert [each for each in said if each not in complaint] == []


def test_it_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "throttle_monitor", None)
    assert 'its "monitor" extra' in run("top", APP).complaint


def test_a_bad_duration_and_a_store_that_is_down(deploy, run):
    deploy(store=f"redis://:hunter2@127.0.0.1:{free_port()}")
    assert "only 24 hours are kept" in run("top", APP, "--since", "25h").complaint
    complaint = run("top", APP).complaint
    assert "the store does not answer" in complaint
    assert "hunter2" not in complaint


def test_no_command_starts_a_monitor(deploy, publish, run, monkeypatch):
    deploy(controls=True)
    monkeypatch.setattr(
        _recorder, "TopMonitor", lambda limiter: pytest.fail("a copy has a monitor")
    )
    log = str(ROOT / "examples/access.log")
    for command in [
        ("rules", APP),
        ("explain", APP, "GET", "/"),
        ("reset", APP, "default", A),
        ("block", APP, A, "--for", "1h"),
        ("replay", log, "--app", APP, "--algorithm", "sliding-log"),
        ("top", APP),
    ]:
        assert run(*command).code == 0
    assert publish.list_threads() == []
