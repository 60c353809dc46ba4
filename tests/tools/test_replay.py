"""throttle replay."""

import gzip
import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from examples import make_access_log
from throttle_core import Limiter, RequestInfo
from throttle_tools._peaks import Peaks
from throttle_tools._reading import sorting

from ..support.processes import ROOT, program
from .conftest import Result
from .log_lines import read

START = 1772442000  # 2 March 2026, 09:00 UTC
LINE = '198.51.100.7 - - [02/Mar/2026:09:00:00 +0000] "GET / HTTP/1.1" 200 1\n'


def line(second=0, client="198.51.100.7", request="GET / HTTP/1.1", status=200, end=""):
    time = f"02/Mar/2026:{9 + second // 3600:02}:{second // 60 % 60:02}:{second % 60:02} +0000"
    return f'{client} - - [{time}] "{request}" {status} 12{end}\n'


@pytest.fixture
def replay(throttle):
    def run(log, *arguments):
        content = log if isinstance(log, bytes) else "".join(log).encode()
        policy = () if {"--limit", "--app"} & set(arguments) else ("--limit", "2/minute")
        return throttle("replay", "-", "--json", *policy, *arguments, stdin=content).json

    return run


def totals(summary):
    return tuple(summary[name] for name in ("requests", "refused", "clients", "skipped"))


def by_rule(summary):
    return {r["name"]: (r["requests"], r["refused"]) for r in summary["policies"][0]["rules"]}


CLEAN = "".join([line(0), line(1), line(2), line(3, "host.example"), line(200)])


def test_the_summary(replay):
    summary = replay([CLEAN])
    assert totals(summary) == (5, 1, 2, 0)
    assert summary["most_refused"] == [{"client": "198.51.100.7", "requests": 4, "refused": [1]}]
    assert summary["peaks"] == [{"period": 60, "median": 1, "p99": 3, "p999": 3, "most": 3}]
    timeline = summary["timeline"]
    assert (summary["timeline_step"], len(timeline)) == (10, 21)
    assert timeline[0] == {"start": START, "requests": 4, "refused": [1]}


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\n\n  \n").encode(),
        CLEAN.replace("\n", "\n\ufeff").encode("utf-8-sig"),
        CLEAN.rstrip().encode(),
        b"\xff" + CLEAN.encode().replace(b"GET /", b"GET /\xe9\xff"),
    ],
    ids=["crlf", "blank lines", "bom", "no last newline", "stray bytes"],
)
def test_how_a_log_was_saved_changes_nothing(replay, saved):
    assert replay(saved) == replay([CLEAN])


@pytest.mark.parametrize(
    "text",
    [
        line(request='GET /a\\"b HTTP/1.1', end=' "-" "An \\"agent\\""'),
        line(request="GET /a\\x22b HTTP/1.1", end=' "-" "agent" "-" rt=0.012 "more"'),
        line(request='GET /a"b'),
        line(request="-", status=400),
        line(request="", status=400),
        line(request="\\x16\\x03\\x01\\x00", status=400),
        line().replace("- -", "- first last"),
        line().replace("09:00:00 +0000", "04:00:00 -0500"),
        *[
            prefix + line()
            for prefix in (
                "site.example:443 ",
                "site.example ",
                "web-1  | ",
                "Mar 02 09:03:11 web1 gunicorn[812]: ",
                "2026-03-02T09:00:00.1Z ",
                "/var/log/nginx/access.log.1:",
            )
        ],
        line(client="198.51.100.7, 10.0.0.1"),
        line(client="::ffff:198.51.100.7"),
        line(client="10.0.0.1", end=' "-" "agent" "203.0.113.1, 198.51.100.7"'),
        line(client="unix:", end=' "-" "agent" "198.51.100.7"'),
        line(client="", end=' "-" "agent" "198.51.100.7"'),
    ],
)
def test_each_way_that_servers_write_a_line(replay, text):
    assert totals(replay([line(), line(), text])) == (3, 1, 1, 0)


def test_ipv6_clients_are_their_networks(replay):
    summary = replay([line(client=f"2001:db8::{number}") for number in range(3)])
    assert (totals(summary), summary["most_refused"][0]["client"]) == (
        (3, 1, 1, 0),
        "2001:db8::/64",
    )


def test_caddys_json(replay, app):
    def caddy(key):
        headers = {"X-Api-Key": [key], "Authorization": ["REDACTED"]}
        request = {
            "remote_ip": "198.51.100.7",
            "method": "POST",
            "uri": "/%61?q",
            "headers": headers,
        }
        return json.dumps({"ts": START + 0.5, "request": request, "status": 200}) + "\n"

    module = app("""
        limiter = Limiter(rules=[
            Rule("1/minute", name="key", path="POST /a", key=header("X-API-Key")),
            Rule("1/minute", name="token", key=header("Authorization")),
        ])
    """)
    log = [caddy("a"), '{"msg": "serving"}\n', caddy("a"), caddy("b"), '{"a":' * 9999 + "\n"]
    log.append(caddy("a").replace("{", '{"logger": "http.log.error.log0", ', 1))
    summary = replay(log, "--app", f"{module}:limiter")
    assert (totals(summary), by_rule(summary)) == ((3, 1, 1, 3), {"key": (3, 1), "token": (0, 0)})


@pytest.mark.parametrize(
    "time",
    [
        START,
        START * 1000,
        START * 10**9,
        f"{START}.0",
        "2026-03-02T10:00:00+01:00",
        "2026-03-02 09:00:00",
        "2026/03/02 09:00:00",
        "02/Mar/2026:09:00:00 +0000",
    ],
)
def test_other_json_through_a_field_mapping(replay, app, time):
    module = app('limiter = Limiter(rules=Rule("1/minute", path="PUT /a", key=header("X-User")))')
    record = {"@t": time, "source.ip": "a", "http": {"line": "PUT /a HTTP/2.0"}, "user": 7}
    fields = ["time=@t", "Client = source.ip", "request=http.line", "header.X-User=user"]
    arguments = [word for field in fields for word in ("--field", field)]
    summary = replay([json.dumps(record) + "\n"] * 2, "--app", f"{module}:limiter", *arguments)
    assert (totals(summary), summary["first"]) == ((2, 1, 1, 0), START)


def test_a_field_that_no_line_has_is_named(replay, throttle):
    log = b'{"ts": 1, "ip": "a", "status": 401}'
    notes = replay(log, "--field", "client=ip", "--field", "status=code")["notes"]
    assert notes == ["--field names 'code', which no JSON line has."]
    result = throttle("replay", "-", "--limit", "1/s", "--field", "client=addr", stdin=log)
    assert "--field names 'addr'" in result.complaint


def test_rotated_files_in_any_order_and_lines_out_of_order(throttle, replay):
    seconds = list(range(0, 1800, 10))
    Path("access.log.1.gz").write_bytes(gzip.compress("".join(map(line, seconds[:90])).encode()))
    jumbled = sorted(seconds[90:], key=lambda second: second + 240 * (second % 30 == 0))
    Path("access.log").write_text("".join(map(line, jumbled)))
    Path("empty.log").touch()
    expected = replay(list(map(line, seconds)))
    for names in (
        ["access.log", "access.log.1.gz"],
        ["access.log.1.gz", "empty.log", "access.log", "./access.log"],
    ):
        assert throttle("replay", *names, "--limit", "2/minute", "--json").json == expected


@pytest.mark.parametrize(
    "disorder",
    [lambda lines: lines[::-1], lambda lines: lines[::3] + lines[1::3] + lines[2::3]],
    ids=["newest first", "three servers joined"],
)
def test_a_log_in_any_order_gives_the_sorted_logs_result(replay, disorder):
    lines = [line(hour * 3600 + second) for hour in range(5) for second in (0, 10, 20, 600)]
    assert totals(replay(lines)) == (20, 5, 1, 0)
    assert replay(disorder(lines)) == replay(lines)


def test_lines_of_one_second_keep_their_order():
    paths = [f"/{number * 7 % 20}" for number in range(20)]
    log = read(line(1), *[line(request=f"GET {path} HTTP/1.1") for path in paths])
    assert [request.path for request in log.requests] == [*paths, "/"]


def test_a_log_too_large_to_sort_is_refused(throttle, monkeypatch):
    monkeypatch.setattr(sorting, "MOST_BYTES", 100_000)
    result = throttle("replay", "-", "--limit", "1/s", stdin=line().encode() * 5000)
    assert "cannot sort the log in a temporary file of up to 0.0001 GB" in result.complaint


def test_more_files_than_a_process_may_have_open(tmp_path):
    for second in range(100):
        (tmp_path / f"{second}.log").write_text(line(second))
    command = 'ulimit -n 40 && exec "$0" replay *.log --limit 1/s --json'
    output = subprocess.check_output(["sh", "-c", command, program("throttle")], cwd=tmp_path)
    assert totals(json.loads(output))[0] == 100


def test_unreadable_and_over_long_lines_are_counted_and_the_first_is_shown(replay):
    bad_date = line().replace("02/Mar", "31/Feb")
    summary = replay([line(), "\n", "oops\n", line(end="x" * 300_000), bad_date, line()])
    assert totals(summary) == (2, 0, 1, 3)
    assert summary["notes"] == ["Skipped 3 unreadable lines, from line 3 of standard input: oops"]


def test_a_clients_peak_is_the_lowest_limit_that_never_refuses_it(replay):
    log = (ROOT / "examples/access.log").read_bytes()
    most = replay(log)["peaks"][0]["most"]
    summary = replay(log, "--limit", f"{most}/minute", "--limit", f"{most - 1}/minute")
    assert [policy["refused_clients"] for policy in summary["policies"]] == [0, 1]


def test_an_apps_rules_run_on_a_fresh_store_with_no_observers(replay, app):
    module = app("""
        print("Starting up")
        seen = []
        limiter = Limiter(
            limit="9/minute",
            rules=[
                Rule("1/minute", path="/login", count_if=lambda s: s == 401, name="failures"),
                Rule("1/minute", dry_run=True, name="trial"),
                Rule("1/minute", path="/unused"),
                Rule("1/minute", key=header("X-API-Key"), name="key"),
                Rule("1/minute", key=lambda r: r.raw["user"], name="user"),
                Rule("1/minute", when=lambda r: r.headers.get("User-Agent"), name="bots"),
            ],
            safelist="/health", blocklist="/admin",
            store="sqlite:///live.db", on_decision=seen.append, enabled=False,
        )
    """)
    log = [line(request="POST /login", status=status) for status in (200, 401, 401)]
    log += [line(request="GET /health"), line(request="GET /admin"), line(end=' "-" "a bot"')]
    summary = replay(log, "--app", f"{module}:limiter")
    assert totals(summary) == (6, 2, 1, 0)
    assert by_rule(summary) == {
        "/unused": (0, 0),
        "bots": (1, 0),
        "failures": (3, 1),
        "key": (0, 0),
        "trial": (4, 3),
        "user": (0, 0),
        "default": (3, 0),
    }
    assert summary["notes"] == [
        "The log lacks x-api-key, which rule 'key' reads from the headers.",
        "A callback of rule 'user' was passed over where it raised KeyError: 'user'",
        *(f"Rule '{name}' matched nothing." for name in ("/unused", "key", "user")),
    ]
    assert (sys.modules[module].seen, Path("live.db").exists()) == ([], False)


def test_the_report_says_that_views_were_not_tried(replay, app):
    module = app("""
        from flask import Flask
        from throttle_flask import Throttle, exempt, limit

        Throttle(app := Flask(__name__, static_folder=None), limit="9/minute")
        app.get("/", endpoint="home")(limit("1/minute")(lambda: ""))
        app.get("/health", endpoint="health")(exempt(lambda: ""))
    """)
    views, exempt = replay([line()], "--app", f"{module}:app")["notes"]
    assert "not the 1 limit on views" in views
    assert "1 exempt route, such as /health" in exempt


@pytest.mark.parametrize("options", [{}, {"algorithm": "sliding-log"}])
def test_each_rule_has_the_algorithm_that_it_has_in_the_app(replay, app, options):
    module = app(f"""
        rules = [
            Rule("3/minute", name="plain", path="/plain"),
            Rule("3/minute", name="own", path="/own", algorithm="sliding-log"),
        ]
        limiter = Limiter(limit="3/minute", rules=rules, **{options})
    """)
    paths = {"default": "/", "plain": "/plain", "own": "/own"}
    seconds = [0, 1, 2, 3, 25, 45, 61, 62, 63]
    log = [line(s, request=f"GET {path} HTTP/1.1") for s in seconds for path in paths.values()]
    replayed = by_rule(replay(log, "--app", f"{module}:limiter"))
    live = sys.modules[module].limiter
    for name, path in paths.items():
        request = RequestInfo("GET", path, "198.51.100.7")
        refused = sum(not live.decide(request, START + second).allowed for second in seconds)
        assert replayed[name] == (9, refused)
    assert (replayed["plain"] == replayed["own"]) == ("sliding-log" in options.values())


def test_a_log_that_shows_only_the_proxy_says_so(replay):
    assert "has no X-Forwarded-For" in replay([line(client="10.0.0.1")])["notes"][0]


def test_text_from_a_log_stays_text_and_fits_80_columns(throttle):
    log = line(client="[red]\x1b]0;x\x07:smile:" + "w" * 300) * 3 + "\x1b[2J[/bold]\x9b\n"
    result = throttle("replay", "-", "--limit", "1/s", "--limit", "2/s", stdin=log.encode())
    assert "[red]\\x1b]0;x\\x07:smile:" in result.out
    assert "\\x1b[2J[/bold]\\x9b" in result.out
    *tables, _note = result.out.splitlines()
    assert all(row.isprintable() and len(row) <= 80 for row in tables)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["good.log"], "give either --limit RATE or --app APP"),
        (["good.log", "--limit", "5/fortnight"], "cannot read '5/fortnight'"),
        (["good.log", "--limit", "10"], "add the period, like 10/minute"),
        (["good.log", "--app", "sys:exit(0)"], "cannot load sys:exit(0): SystemExit"),
        (["good.log", "--limt", "5/s"], "--limit"),
        (["good.log", "--limit", "5/s", "--field", "ip=a"], "write NAME=KEY"),
        (["good.log", "--app", "app.py"], "not module:attribute"),
        (["good.log", "--app", "absent:app"], "No module named 'absent'"),
        (["good.log", "--app", "os:sep"], "is not a Limiter"),
        (["absent.log", "--limit", "5/s"], "cannot read absent.log: No such file"),
        ([".", "--limit", "5/s"], "cannot read .: Is a directory"),
        (["cut.gz", "--limit", "5/s"], "cannot read cut.gz: Compressed file ended"),
        (
            ["good.log", "notes.txt", "--limit", "5/s"],
            "notes.txt can be read: use Common or Combined",
        ),
        (["-", "--limit", "5/s"], "the log is empty"),
    ],
)
def test_a_mistake_is_one_line(throttle, arguments, said):
    Path("good.log").write_text(CLEAN)
    Path("notes.txt").write_text("Remember the milk\n")
    Path("cut.gz").write_bytes(gzip.compress(CLEAN.encode())[:-20])
    assert said in throttle("replay", *arguments).complaint


@pytest.mark.slow
def test_a_long_run_shows_progress_on_a_terminal_only(tmp_path):
    (log := tmp_path / "long.log").write_text(line() * 17_000)
    command = [program("throttle"), "replay", log, "--limit", "1/s", "--json"]
    screen, terminal = pty.openpty()
    env = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal, env=env):
        os.close(terminal)
        shown = b""
        with suppress(OSError):
            while chunk := os.read(screen, 4096):
                shown += chunk
    os.close(screen)
    piped = subprocess.run(command, capture_output=True, text=True, check=True)
    assert (b"Replaying" in shown, piped.stderr) == (True, "")
    assert totals(Result(0, piped.stdout, "").json) == (17_000, 16_999, 1, 0)


def test_the_sample_log_is_what_its_script_writes():
    written = subprocess.check_output([sys.executable, make_access_log.__file__], text=True)
    assert written == (ROOT / "examples/access.log").read_text()


@given(
    st.lists(
        st.tuples(st.sampled_from([0, 0, 0, 1, 20, 59, 60, 120, 121]), st.booleans()),
        min_size=1,
        max_size=150,
    )
)
def test_a_peak_is_what_the_window_says_however_the_visits_fall(steps):
    peaks, limiter, now, most = Peaks(60), Limiter(limit="999/minute"), 0, {}
    for wait, is_ann in steps:
        now, client = now + wait, "ann" if is_ann else "bob"
        peaks.count(client, now)
        used = 999 - limiter.hit("default", client, now=now).remaining
        most[client] = max(most.get(client, 0), used)
    assert [peaks.summary()[name] for name in ("median", "most")] == [
        min(most.values()),
        max(most.values()),
    ]


def test_replay_says_that_it_cannot_try_slots(throttle):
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
