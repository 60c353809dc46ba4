"""JSON that is not one object to a line, and Google Cloud's entries."""

import json
import tracemalloc

import pytest

from throttle_tools._reading import records
from throttle_tools._reading.logs import Logs
from throttle_tools._reading.sorting import sort_by_time

from .log_lines import CLIENT, caddy, read


def google(second, **fields):
    request = {
        "latency": "10.5s",
        "referer": "https://shop.example/",
        "remoteIp": CLIENT,
        "requestMethod": "POST",
        "requestUrl": "https://shop.example/a%20b?q=1",
        "serverIp": "192.0.2.200",
        "status": 401,
        "userAgent": 'A bot }, {"x": ["\\',
    }
    time = f"2026-03-02T09:{second // 60:02}:{second % 60:02}.250000123Z"
    return {"httpRequest": request | fields, "severity": "WARNING", "timestamp": time}


def indented(entries):
    return json.dumps(entries, indent=2)


LAYOUTS = {
    "gcloud": indented,
    "one line": json.dumps,
    "json lines": lambda entries: "\n".join(map(json.dumps, entries)),
    "jq": lambda entries: "\n".join(map(indented, entries)),
    "no separator": lambda entries: "".join(map(json.dumps, entries)),
    "a line for each": lambda entries: "[\n" + ",\n".join(map(json.dumps, entries)) + "\n]",
    "joined": lambda entries: f"{indented(entries[:2])}\n[]\n\ufeff{indented(entries[2:])}",
    "windows": lambda entries: "\ufeff" + json.dumps(entries, indent="\t").replace("\n", "\r\n"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("ahead", [500, 501, 777, 300_000])
def test_googles_entries_newest_first_in_each_layout(layout, ahead, monkeypatch):
    monkeypatch.setattr(records, "_AHEAD", ahead)
    seconds = range(0, 3600, 100)
    log = read(LAYOUTS[layout]([google(second) for second in reversed(seconds)]))
    assert (log.format, log.skipped) == ("Google Cloud Logging", 0)
    assert log.times == [second + 0.25 for second in seconds]
    request = log.requests[0]
    assert (request.summary, request.query) == ((CLIENT, "POST", "/a b", 401), "q=1")
    assert request.headers == {
        "referer": "https://shop.example/",
        "user-agent": 'A bot }, {"x": ["\\',
    }


def test_googles_address_may_have_a_port(throttle):
    log = indented([google(n, remoteIp=f"{CLIENT}:{5000 + n}") for n in range(3)]).encode()
    summary = throttle("replay", "-", "--limit", "2/minute", "--json", stdin=log).json
    assert summary["most_refused"] == [{"client": CLIENT, "requests": 3, "refused": [1]}]


def test_other_json_may_be_an_array_too():
    assert read(indented([json.loads(caddy())])).times == [30.5]
    fields = ["time=t", "client=ip"]
    assert read('[{"t": "2026-03-02T09:00:07Z", "ip": "a"}]', fields=fields).times == [7]


@pytest.mark.parametrize(
    ("other", "excerpt"),
    [
        ({"textPayload": "Starting"}, '{ "textPayload": "Starting" }'),
        (google(1, userAgent="x" * 70_000), "over 65,536 characters long"),
    ],
    ids=["no request", "too long"],
)
def test_an_object_that_is_skipped_is_named_by_its_line(throttle, other, excerpt):
    log = indented([google(0), other, google(2)]).encode()
    summary = throttle("replay", "-", "--limit", "2/minute", "--json", stdin=log).json
    assert summary["requests"] == 2
    assert summary["notes"] == [
        f"Skipped 1 unreadable line, from line 16 of standard input: {excerpt}"
    ]


def test_an_array_that_is_cut_off_is_read_as_far_as_it_goes():
    log = read(json.dumps([google(0), google(1), google(2)])[:-30])
    assert (log.times, log.skipped) == ([0.25, 1.25], 1)


def test_a_text_log_may_have_indented_json_among_its_lines():
    line = f'{CLIENT} - - [02/Mar/2026:09:00:05 +0000] "GET / HTTP/1.1" 200 1'
    log = read(indented({"settings": {"debug": False}}), line, "{", line)
    assert (log.times, log.skipped) == ([5, 5], 2)


def test_a_line_longer_than_what_is_read_ahead_is_skipped_once():
    log = read(caddy(), "x" * 1_500_000 + caddy(), caddy())
    assert (len(log.requests), log.skipped) == (2, 1)


def test_an_empty_array_is_an_empty_log(throttle):
    assert "the log is empty" in throttle("replay", "-", "--limit", "1/s", stdin=b"[]\n").complaint


@pytest.mark.parametrize("layout", ["gcloud", "one line"])
def test_an_array_is_not_held_in_memory(tmp_path, layout):
    entries = [google(second, userAgent="x" * 20_000) for second in range(500, 0, -1)]
    (log := tmp_path / "log.json").write_text(LAYOUTS[layout](entries))
    tracemalloc.start()
    count = sum(1 for _ in sort_by_time(Logs([str(log)], None, ())))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (count, peak < 2_500_000) == (500, True)
