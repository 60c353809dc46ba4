"""A request is replayed at the time when it arrived, wherever the log allows it."""

import json

import pytest

from .log_lines import CLIENT, START, caddy, read

ENDED = "2026-03-02T09:00:30.500000Z"
NO_UNIT = "timed by the response where a duration has no unit or cannot be read"


def balancer(name="app/shop/01ab", durations="0.250 10.000 0.250", end=""):
    return (
        f"{'h2 ' * name.startswith('app/')}{ENDED} {name} {CLIENT}:5001 10.0.0.7:80 {durations} "
        f'200 200 34 366 "GET https://shop.example:443/ HTTP/2.0" "curl/8.5.0" - -{end}'
    )


def created(priority):
    return f' - "Root=1-0" "-" "-" {priority} 2026-03-02T09:00:02.125000Z "forward" "-" "-"'


def traefik(**fields):
    return json.dumps({"ClientHost": CLIENT, "time": ENDED, "Duration": 10_500_000_000, **fields})


@pytest.mark.parametrize(
    ("line", "arrived"),
    [
        *[(balancer(end=created(priority)), 2.125) for priority in ("0", "12", "-1", "-")],
        (balancer(durations="-1 -1 -1", end=created(0)), 2.125),
        (balancer(), 20),
        (balancer(durations="0.500 -1 -1"), 30),
        (balancer(name="classic"), 30.5),
        (caddy(duration=10.25), 20.25),
        (caddy(duration=2.5e-05), 30.5),
        (caddy(duration=0), 30.5),
        (caddy(duration="1m0.5s"), -30),
        (caddy(duration="250ms"), 30.25),
        (caddy(duration="2000µs"), 30.498),
        (caddy(duration=10.25, ts=ENDED), 20.25),
        (caddy(), 30.5),
        (traefik(StartUTC="2026-03-02T09:00:02Z"), 2),
        (traefik(), 20),
        (f"{ENDED} HTTP GET / 200 [10.25, {CLIENT}:5001]", 20.25),
    ],
)
def test_each_format(line, arrived):
    log = read(line)
    assert (log.times, NO_UNIT in log.format) == ([arrived], False)


def test_both_kinds_of_balancer_line_in_one_file():
    log = read(balancer(name="classic"), balancer(), balancer(end=created(0)))
    assert log.times == [2.125, 20, 30.5]


def test_slow_requests_that_end_together_are_not_a_burst(throttle):
    log = "\n".join(caddy(duration=seconds) for seconds in (0.5, 10.5, 20.5))
    result = throttle("replay", "-", "--limit", "1/second", "--json", stdin=log.encode()).json
    assert (result["refused"], result["first"]) == (0, START + 10)


@pytest.mark.parametrize(
    ("variable", "time", "duration", "arrived"),
    [
        ("$msec", f"{START + 30}.500", "10.250", 20.25),
        ("$msec", f"{START + 30}.500", "-", 30.5),
        ("$time_local", "02/Mar/2026:09:00:30 +0000", "9.750", 20),
        ("$time_local", "02/Mar/2026:09:00:30 +0000", "0.004", 30),
    ],
)
def test_nginxs_request_time(variable, time, duration, arrived):
    layout = f"$remote_addr [{variable}] rt=$request_time"
    assert read(f"{CLIENT} [{time}] rt={duration}", layout=layout).times == [arrived]


@pytest.mark.parametrize(
    ("name", "value"),
    [("duration", 2.0), ("duration_s", 2), ("duration_ms", "2000"), ("duration_us", 2 * 10**6)],
)
def test_a_duration_that_is_named_with_field(name, value):
    line = json.dumps({"at": ENDED, "ip": CLIENT, "took": value})
    assert read(line, fields=["time=at", "client=ip", f"{name}=took"]).times == [28.5]


def test_another_programs_duration_is_not_taken_for_caddys():
    line = json.dumps({"ts": ENDED, "ip": CLIENT, "duration": 12.5})
    assert read(line, fields=["client=ip"]).times == [30.5]


def test_a_whole_number_is_not_given_a_unit():
    line = caddy(duration=2000)
    for log in (
        read(line),
        read(f"{CLIENT} {ENDED} 2000", layout="$remote_addr $time_iso8601 $request_time"),
    ):
        assert (log.times, NO_UNIT in log.format) == ([30.5], True)
    repeat = caddy(duration=1, logger="http.handlers.reverse_proxy")
    assert read(line, repeat, fields=["duration_ms=duration"]).times == [28.5]


def test_a_duration_that_reaches_back_before_1970_is_unreadable():
    assert read(caddy(), caddy(duration=1e12), caddy(duration="1e999s")).skipped == 2


@pytest.mark.parametrize("duration", ["1,5", "00:00:01.5", "1.5 ms", "n/a", float("nan"), [1.5]])
def test_a_duration_that_cannot_be_read_is_reported(duration):
    log = read(caddy(duration=duration))
    assert (log.times, NO_UNIT in log.format) == ([30.5], True)
