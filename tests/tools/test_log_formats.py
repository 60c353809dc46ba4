"""Each format that replay reads. Those with no file in logs/ are written from their manuals."""

import json
import tracemalloc
from pathlib import Path

import pytest

from throttle_tools._reading import logs as reading
from throttle_tools._reading.fields import path_and_query
from throttle_tools._reading.sorting import sort_by_time

LOGS = Path(__file__).parent / "logs"
COMMON = "Common or Combined Log Format"
REAL = {
    **dict.fromkeys(["nginx", "nginx-main", "apache", "apache-vhost_combined"], COMMON),
    **dict.fromkeys(["gunicorn", "traefik"], COMMON),
    **dict.fromkeys(["caddy", "caddy-debug", "caddy-console"], "Caddy"),
    **dict.fromkeys(["haproxy-raw", "haproxy-syslog"], "HAProxy"),
    **{name.lower(): name for name in ("uWSGI", "Hypercorn", "Daphne", "Granian")},
    "flask": "Flask's own server",
    "traefik-json": "Traefik's JSON",
    "envoy-edge": "Envoy",
    "envoy-istioformat": "Istio",
}
A, B = "203.0.113.9", "2001:db8::7"
FOUR = [(A, "POST", "/login", 401), (B, "GET", "/", 200), *[(A, "POST", "/login", 401)] * 2]
CLF = '[02/Mar/2026:09:00:0{n} +0000] "{method} {path} HTTP/1.1" {status} 12'
ISO = "2026-03-02T09:00:0{n}.186641Z"
BALANCER = (
    ISO + " app/shop/01ab {ip}:5001 10.0.0.7:80 0.000 0.004 -1 {status} - 134 366 "
    '"{method} https://shop.example:443{path} HTTP/2.0" "curl/8.5.0" - -'
)
UVICORN = 'INFO:     {ip}:5001 - "{method} {path} HTTP/1.1" {status} Whatever'


def written(layout, head=""):
    names = ("ip", "method", "path", "status")
    rows = (dict(zip(names, each, strict=True)) for each in FOUR)
    return head + "".join(layout.format(n=n, **row) + "\n" for n, row in enumerate(rows, 1))


def in_docker(text):
    records = (
        {"log": line, "stream": "stdout", "time": ISO.format(n=1)} for line in text.splitlines(True)
    )
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def replay(throttle, app):
    name = app(
        'limiter = Limiter(rules=Rule("2/minute", path="POST /login", count_if=lambda s: s == 401))'
    )
    return lambda text, *more: throttle(
        "replay", "-", "--app", f"{name}:limiter", "--json", *more, stdin=text.encode()
    )


def totals(result):
    return [result.json[name] for name in ("requests", "clients", "refused")]


@pytest.mark.parametrize("name", REAL)
@pytest.mark.parametrize("wrapping", ["none", "docker", "compose", "windows"])
def test_what_real_programs_wrote(replay, name, wrapping):
    lines = (LOGS / f"{name}.log").read_text().splitlines(True)
    text = "".join(lines[: 8 if name == "caddy-debug" else 4])
    if wrapping == "compose" and not text.startswith(("{", "2026/")):
        text = "".join(f"web-1  | {line}" for line in text.splitlines(True))
    if wrapping == "windows":
        text = "\ufeff" + text.replace("\n", " \r\n\r\n")
    result = replay(in_docker(text) if wrapping == "docker" else text)
    assert totals(result) == [4, 2, 1]
    assert result.json["format"] == REAL[name] + " in Docker's json-file" * (wrapping == "docker")
    # Those that write no zone were an hour ahead.
    assert result.json["first"] // 3600 % 24 == 10 + (
        name[:5] in ("uwsgi", "daphn", "flask", "hapro")
    )


@pytest.mark.parametrize("name", [n for n in REAL if "/auth" in (LOGS / f"{n}.log").read_text()])
def test_odd_paths_and_peers_as_real_programs_wrote_them(name):
    logs = reading.Logs([str(LOGS / f"{name}.log")], None, ())
    peers = {path_and_query(target)[0]: peer for _, peer, _, target, _, _ in logs}
    assert [peers[path] for path in ("/a b/é", '/a"b', "/a%20b?c/d", "/auth")] == ["127.0.0.9"] * 4
    assert (peers.get("/a6", "::1").strip("[]"), peers.get("/aunix")) == ("::1", None)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        (written("h2 " + BALANCER + ' - "Root=1-0" "shop.example"'), "AWS"),
        (written(BALANCER), "AWS"),
        (written(BALANCER).replace(" ", "\xa0"), "AWS"),
        (written("{ip} 10.0.0.4 - - " + CLF), COMMON),
        (written("10.0.0.4 {ip} - - " + CLF), COMMON),
        (written("192.0.2.1, {ip} 10.0.0.4 - - " + CLF), COMMON),
        (written("{ip} - - - " + CLF), COMMON),
        (written("10.0.0.4:443 {ip} - - " + CLF), COMMON),
        (written("{ip} - - " + CLF.replace("HTTP/", "")), COMMON),
        (written(ISO + "  - - " + CLF + ' "-" "-" "{ip}"'), COMMON),
        *[
            (
                written(
                    "2026-03-02 09:00:01 10.0.0.1 {method} {path} a=1, {status} {ip},"
                    + space
                    + "10.0.0.2",
                    "#Fields: date time c-ip cs-method cs-uri-stem cs-uri-query sc-status X-Forwarded-For\n",
                ),
                "W3C",
            )
            for space in ("+", "%20")
        ],
        (written(ISO + " " + UVICORN), "uvicorn"),
        (written("2026-03-02 09:00:0{n},120 " + UVICORN), "uvicorn"),
        (in_docker(written(UVICORN)), "uvicorn"),
        (
            written(
                "2026-03-02\t09:00:0{n}\tAMS1\t{ip}\t{method}\tcdn.example\t{path}\t{status}\t-",
                "#Version: 1.0\n#Fields: date time x-edge-location c-ip cs-method cs(Host) "
                "cs-uri-stem sc-status cs-uri-query\n",
            ),
            "W3C",
        ),
        (
            written(
                "2026-03-02 09:00:0{n} 192.0.2.1 {method} {path} a=1 {ip} Mozilla/5.0+(a,+b) {status} 0",
                "#Software: IIS\n#Fields: date time c-ip\n#Date: 2026-03-02 09:00:00\n#Fields: date "
                "time s-ip cs-method cs-uri-stem cs-uri-query c-ip cs(User-Agent) sc-status time-taken\n",
            ),
            "W3C",
        ),
    ],
)
def test_other_formats(replay, text, name):
    result = replay(text)
    assert (totals(result), result.json["skipped"]) == ([4, 2, 1], 0)
    assert result.json["format"].startswith(name)


@pytest.mark.parametrize(
    ("layout", "line"),
    [
        (
            "$msec|$remote_addr|$request|$status",
            "177244200{n}.120|{ip}|{method} {path} HTTP/1.1|{status}",
        ),
        (
            "${time_iso8601}\\t$upstream_addr\\t$REMOTE_ADDR\\t$request_method $uri$is_args$args $status",
            ISO + "\t10.0.0.1:80, 10.0.0.2:80\t{ip}\t{method} {path}?a=1 {status}",
        ),
        (
            "log_format main escape=default '$http_x_forwarded_for $remote_addr - - '\n"
            "    '[$time_local] \"$request\" $status';",
            "192.0.2.1, 192.0.2.2 {ip} - - " + CLF,
        ),
        (
            "log_format a '$msec $remote_addr ' # who\n '$request_method $scheme://$host$request_uri $status'; # what",
            "177244200{n} {ip} {method} https://shop.example{path} {status}",
        ),
        ('$remote_addr:$remote_port [$time_local] "$request" $status', "{ip}:5001 " + CLF),
        ('$http_x_forwarded_for - [$time_local] "$request" $status', "{ip}, 10.0.0.4 - " + CLF),
        (
            '{"at":"$time_iso8601","ua":"$http_user_agent","ip":"$remote_addr","r":"$request","s":$status}',
            '{{"at":"'
            + ISO
            + '","ua":"a \\",\\"ip\\":\\"b","ip":"{ip}","r":"{method} {path} HTTP/2.0","s":{status}}}',
        ),
    ],
)
@pytest.mark.parametrize("wrap", [str, in_docker])
def test_an_nginx_log_format(replay, layout, line, wrap):
    assert totals(replay(wrap(written(line)), "--format", layout)) == [4, 2, 1]


@pytest.mark.parametrize(
    ("text", "more", "said"),
    [
        ((LOGS / "uvicorn.log").read_text(), [], "uvicorn, and has no times: log with %(asctime)s"),
        ((LOGS / "django.log").read_text(), [], "runserver, and names no client: replay the log"),
        ((LOGS / "envoy.log").read_text(), [], "names no client: set use_remote_address"),
        (written(UVICORN) + written(ISO + " " + UVICORN)[:99], [], "has no times"),
        (written("192.0.2.1 {ip} - - " + CLF), [], "either may be the client: say which"),
        *[
            (written(start + CLF), [], "not where the client should be: say which")
            for start in (
                "{ip} shop.example - - ",
                "{ip} 5001 - - ",
                "shop.example {ip} - ",
                "10.0.0.1 ({ip}) - - ",
            )
        ],
        (written("{ip} - - " + CLF.replace('] "', '] "shop.example" "')), [], "with --format"),
        (written("tls 2.0 " + ISO + " net/a/b c {ip}:1"), [], "connections, not requests"),
        (written("2026-03-02 09:00:01 /", "#Fields: date time cs-uri\n"), [], "the field c-ip"),
        (written("09:00:01 {ip}", "#Fields: time c-ip\n"), [], "lack date or time"),
        ("a\n", ["--format", "$remote_addr"], "--format has no time"),
        ("a\n", ["--format", "%h %l %u %t"], "give an nginx log_format"),
        ("a\n", ["--format", "$msec $remote_addr$host"], "nothing parts $remote_addr from $host"),
        ("a\n", ["--format", "'$msec $remote_addr"], "No closing quotation"),
        ("a\n", ["--format", "$a " * 2000], "5,000 characters"),
        ("a\n", ["--format", "$msec $remote_addr"], "none fits --format; line 1"),
        ("a\n", ["--format", "$msec $remote_addr", "--field", "time=t"], "either --format"),
        ("a\n", ["--algorithm", "slidng-log"], "did you mean 'sliding-log'"),
    ],
)
def test_what_cannot_be_replayed_names_the_cause_and_the_way_out(replay, text, more, said):
    assert said in replay(text, *more).complaint


def test_a_few_unclear_lines_and_a_mix_of_formats_are_owned_up_to(replay):
    notes = replay(written("{ip} - - " + CLF) + written(BALANCER) + written(UVICORN)).json["notes"]
    assert notes[1].startswith("Skipped 4 requests whose line is unclear: it is the log of uvicorn")
    assert "each was counted twice" in notes[2]


def test_a_line_that_docker_split_is_joined(replay):
    line = written("{ip} - - " + CLF.replace("{path}", "{path}?" + "q" * 20_000))
    pieces = [part for each in line.splitlines(True) for part in (each[:16_384], each[16_384:])]
    result = replay("".join(map(in_docker, pieces)))
    assert (totals(result), result.json["skipped"]) == ([4, 2, 1], 0)


def test_a_client_cannot_write_another_clients_line_into_its_own(replay):
    forged = written(ISO + " " + UVICORN).splitlines()[1].replace(B, "192.0.2.1")
    assert totals(replay(written("{ip} - - " + CLF + f' "-" "{forged}"'))) == [4, 2, 1]


@pytest.mark.parametrize(
    "line",
    [
        "{} - - " + CLF.format(n=1, method="GET", path="/{}", status=200),
        '{{"ts": 1, "request": {{"remote_ip": "{}", "headers": {{"a": "{}"}}}}}}',
    ],
)
def test_memory_is_bounded_in_bytes(tmp_path, line):
    (log := tmp_path / "long.log").write_text(f"{line.format(A, 'x' * 8000)}\n" * 1000)
    tracemalloc.start()
    entries = sort_by_time(reading.Logs([str(log)], None, ()))
    count, (_, peak) = sum(1 for _ in entries), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (count, peak < 2_500_000) == (1000, True)


def test_algorithms_side_by_side(throttle, app):
    def refused(*arguments):
        policies = throttle("replay", "-", "--json", *arguments, stdin=log.encode()).json[
            "policies"
        ]
        return {policy["name"]: policy["refused"] for policy in policies}

    line = A + ' - - [02/Mar/2026:09:{} +0000] "GET / HTTP/1.1" 200 1\n'
    log = "".join(map(line.format, ["00:50", "00:59", "01:01", "01:21", "01:51"]))
    both = ["--algorithm", "Sliding_Log", "--algorithm", "calendar"]
    assert refused("--limit", "2/minute", *both) == {"sliding-log": 2, "calendar": 1}
    assert refused("--limit", "2/m", "--limit", "1/m", *both[:2]) == {
        "2/m sliding-log": 2,
        "1/m sliding-log": 3,
    }
    name = app('limiter = Limiter(rules=Rule("2/minute", burst=5))') + ":limiter"
    assert refused("--app", name, *both[:2], "--algorithm", "token-bucket") == {
        "sliding-log": 2,
        "token-bucket": 0,
    }
