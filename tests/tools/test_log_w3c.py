"""W3C extended logs, in the dialects of CloudFront, IIS and other servers."""

import json

import pytest
from click import ClickException

from .log_lines import CLIENT, START, read

STANDARD = {
    "date": "2026-03-02",
    "time": "09:00:30",
    "x-edge-location": "AMS1",
    "c-ip": CLIENT,
    "cs-method": "POST",
    "cs(Host)": "cdn.example",
    "cs-uri-stem": "/a%2520b",
    "sc-status": "401",
    "cs(User-Agent)": "Bot/1.0%20(+https://bot.example)",
    "cs-uri-query": "q=a%2526b+c",
    "x-host-header": "shop.example",
    "time-taken": "10.002",
    "x-forwarded-for": r"192.0.2.1,\x20192.0.2.2",
}
REAL_TIME = (
    f"{START + 30}.002 {CLIENT} 0.002 401 12 POST https shop.example /a%2520b?q=a%2526b+c 34 AMS1 "
    "01ab cdn.example 10.002 HTTP/2.0 IPv4 Bot/1.0%20(+https://bot.example) - - q=a%2526b+c Miss "
    r"192.0.2.1,\x20192.0.2.2 TLSv1.3 TLS_AES_128_GCM_SHA256 Miss"
).split()
WITH_SERVER = [*REAL_TIME[:2], "192.0.2.200", *REAL_TIME[2:]]
IIS = "#Software: Microsoft Internet Information Services 10.0"


def lines_of(row, separator="\t"):
    return ["#Fields: " + " ".join(row), separator.join(row.values())]


@pytest.mark.parametrize(
    "lines",
    [
        lines_of(STANDARD),
        lines_of(STANDARD, " "),
        [json.dumps(STANDARD)],
        ["\t".join(REAL_TIME)],
        ["\t".join(WITH_SERVER)],
    ],
    ids=["standard", "spaces for tabs", "json", "real-time", "real-time with s-ip"],
)
def test_cloudfront(lines):
    log = read(*lines)
    (request,) = log.requests
    assert (log.format, request.time) == ("W3C extended, from CloudFront", 20)
    assert (request.summary, request.query) == ((CLIENT, "POST", "/a b", 401), "q=a%26b+c")
    assert request.headers == {
        "host": "shop.example",
        "user-agent": "Bot/1.0 (+https://bot.example)",
        "x-forwarded-for": "192.0.2.1, 192.0.2.2",
    }


@pytest.mark.parametrize(
    ("logged", "path"),
    [
        ("/a%20b", "/a b"),
        ("/a%252520b", "/a%20b"),
        ("/caf%25C3%25A9", "/café"),
        ("/caf%C3%A9", "/café"),
        ("/a%253Fb+c", "/a?b+c"),
        ("/a%5Cx41", r"/a\x41"),
    ],
)
def test_cloudfronts_paths(logged, path):
    assert read(*lines_of(STANDARD | {"cs-uri-stem": logged})).requests[0].path == path


def test_real_time_records_with_a_choice_of_fields():
    line = f"{START}.250\t{CLIENT}\t/a%2520b"
    fields = "#Fields: timestamp c-ip cs-uri-stem"
    for log in read(fields, line), read(line, layout=fields):
        assert (log.times, log.requests[0].path) == ([0.25], "/a b")


@pytest.mark.parametrize(
    ("record", "left_out"),
    [(REAL_TIME, n) for n in range(1, 22)] + [(WITH_SERVER, n) for n in range(3, 23)],
)
def test_real_time_fields_are_never_guessed(record, left_out):
    with pytest.raises(ClickException, match="--format '#Fields: timestamp"):
        read("\t".join(record[:left_out] + record[left_out + 1 :]))


@pytest.mark.parametrize("server", ["192.0.2.200", "2001:db8::1", "-"])
def test_real_time_records_from_before_and_after_the_servers_address_was_added(server):
    old, new = "\t".join(REAL_TIME), "\t".join(WITH_SERVER).replace("192.0.2.200", server)
    first, *others = read(old, new, old).requests
    assert others == [first, first]


@pytest.mark.parametrize("separator", [" ", "\t"])
def test_quoted_values(separator):
    row = {
        "date": "2026-03-02",
        "time": '"09:00:30.250"',
        "cs(User-Agent)": '"A ""quoted"" bot (+a%20b)"',
        "cs(Referer)": '""',
        "c-ip": f'"{CLIENT}"',
        "cs-method": '"POST"',
        "cs-uri-stem": '"/a b"',
        "cs-uri-query": '"-"',
        "sc-status": '"401"',
    }
    log = read("#Filter: (a isPresent)", *lines_of(row, separator))
    (request,) = log.requests
    assert (request.summary, request.query) == ((CLIENT, "POST", "/a b", 401), "")
    assert (request.time, log.skipped) == (30.25, 0)
    assert request.headers == {"user-agent": 'A "quoted" bot (+a%20b)'}


def test_between_tabs_a_value_may_hold_spaces_or_nothing():
    row = {"date": "2026-03-02", "time": "09:00:30", "cs(A)": "a b", "cs(B)": "", "c-ip": CLIENT}
    (request,) = read(*lines_of(row)).requests
    assert (request.summary[0], request.headers) == (CLIENT, {"a": "a b"})


def test_between_spaces_only_a_list_of_addresses_may_hold_spaces():
    row = {"date": "2026-03-02", "time": "09:00:30", "X-Forwarded-For": "192.0.2.1, 192.0.2.2"}
    assert read(*lines_of(row | {"c-ip": CLIENT}, " ")).requests[0].summary[0] == CLIENT
    with pytest.raises(ClickException, match="more values than #Fields names"):
        read(*lines_of(row | {"cs(User-Agent)": "a bot", "c-ip": CLIENT}, " "))


LOCAL = {"date-local": "2026-03-02", "time-local": "10:00:30"}


@pytest.mark.parametrize(
    ("row", "time", "is_local"),
    [
        (LOCAL, 3630, True),
        (LOCAL | {"date": "2026-03-02", "time": "09:00:30"}, 30, False),
        (LOCAL | {"date-utc": "2026-03-02", "time-utc": "09:00:30"}, 30, False),
        ({"timestamp(ms)": f"{START}250", "date": "2026-03-02", "time": "09:00:00"}, 0.25, False),
    ],
)
def test_the_fields_of_time(row, time, is_local):
    log = read(*lines_of(row | {"c-ip": CLIENT}, " "))
    assert (log.times, "local times taken for UTC" in log.format) == ([time], is_local)


@pytest.mark.parametrize(
    ("software", "taken", "time", "is_unknown"),
    [
        (IIS, "10000", 20, False),
        (IIS, "10.000", 20, False),
        ("#Software: Other", "10.000", 20, False),
        ("#Software: Other", "10000", 30, True),
    ],
)
def test_the_unit_of_time_taken(software, taken, time, is_unknown):
    row = {"date": "2026-03-02", "time": "09:00:30", "c-ip": CLIENT, "time-taken": taken}
    log = read(software, *lines_of(row, " "))
    assert (log.times, "no unit" in log.format) == ([time], is_unknown)


def test_iis_escapes_only_spaces():
    row = {"date": "2026-03-02", "time": "09:00:30", "c-ip": CLIENT, "cs-uri-stem": "/a%2520b"}
    (request,) = read(IIS, *lines_of(row | {"cs(Referer)": "a+b%20c"}, " ")).requests
    assert (request.path, request.headers) == ("/a%20b", {"referer": "a b%20c"})
