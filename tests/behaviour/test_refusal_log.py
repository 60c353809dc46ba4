"""`log_refusals`, and the fail2ban filter in the manual."""

import json
import logging
import re
import subprocess
import sys

import pytest

from throttle_core import ConfigError, Limiter, RequestInfo, Rule, header

from ..stores.test_plugins import install  # noqa: F401
from ..support.processes import ROOT, program
from ..support.sites import CLIENT, OTHER

MANUAL = ROOT / "docs/operating.md"
NEVER = Rule(lambda request: 0, name="never", key=header("X-Key"))
ADDRESS = "203.0.113.9"


@pytest.fixture
def lines(caplog):
    return lambda: [r.getMessage() for r in caplog.records if r.name == "throttle.refusals"]


def refuse(limiter, now=0, ip=CLIENT, method="GET", path="/"):
    assert not limiter.decide(RequestInfo(method, path, ip, {"X-Key": "s3cret"}, "q=s3cret"), now)


def test_one_line_a_client_and_rule_every_ten_seconds(open_site, clock, lines, caplog):
    site = open_site(rules=Rule("1/minute", path="POST /login"), blocklist=OTHER, log_refusals=True)
    site.statuses(5, "POST", "/login")
    site.get(ip=OTHER)
    clock.advance(9.999)
    site.post("/login")
    clock.advance(0.001)
    site.post("/login")
    login = f'refused reason=limited rule="POST /login" address={CLIENT} method=POST path="/login"'
    assert lines() == [
        f"{login} wait=60 left_out=0",
        f'refused reason=blocked rule=- address={OTHER} method=GET path="/" wait=- left_out=3',
        f"{login} wait=50 left_out=1",
    ]
    assert {record.levelname for record in caplog.records} == {"INFO"}


def test_it_is_off_unless_asked_for(lines, caplog):
    caplog.set_level("INFO")
    refuse(Limiter(rules=NEVER))
    assert lines() == []


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_flood_from_many_clients_is_a_bounded_number_of_lines(caplog, dry_run):
    limiter = Limiter(rules=NEVER.replace(dry_run=dry_run), log_refusals=True)
    for now, count in (0, 1000), (10, 1):
        for number in range(count):
            ip = f"198.18.{number // 256}.{number % 256}"
            limiter.decide(RequestInfo(remote_addr=ip, headers={"X-Key": "k"}), now)
    assert len(caplog.messages) == 101
    assert caplog.messages[-1].endswith("900 more such lines were left out." if dry_run else "=900")


def test_a_clients_text_stays_text_and_no_key_is_written(lines):
    limiter = Limiter(rules=NEVER, log_refusals=True)
    refuse(limiter, method="G T\n", path='/"\r\n\x1b\x7f\u2028\udc80' + "x" * 9999)
    for key in "s3cret", "s3cret", "other":
        limiter.hit(Rule("1/s", name="job"), key, cost=2, now=0)
    assert all(line.isascii() and line.isprintable() and len(line) < 400 for line in lines())
    assert (len(lines()), "s3cret" in str(lines())) == (3, False)
    assert 'rule="job" address=- method=- path=- wait=-' in lines()[1]


def test_it_shows_in_a_program_that_never_set_logging_up():
    code = "import throttle_core as t\n"
    code += "t.Limiter(log_refusals=True).hit(t.Rule('1/s', name='r'), 1, cost=2)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stderr.startswith("refused reason=limited")


def test_fail2ban_finds_each_client_and_nobody_whom_a_client_names(tmp_path, lines):
    (section,) = re.findall(r"```ini\n(\[Definition\].*?)```", MANUAL.read_text(), re.DOTALL)
    limiter = Limiter(rules=NEVER.replace(name='a "b" address=192.0.2.9'), log_refusals=True)
    forged = 'refused reason=limited rule="x" address=192.0.2.1 method=GET path="/" wait=1'
    for ip in CLIENT, "2001:db8::1", "not an address":
        refuse(limiter, ip=ip, method=forged, path=f"/\n{forged} {forged}")
    limiter = Limiter(blocklist=OTHER, log_refusals=True)
    refuse(limiter, ip=OTHER)
    written = [f"2026-03-02 09:00:01,120 {line}\n" for line in lines()]
    written.append(f"2026-03-02 09:00:02,000 Not Found: /{forged}\n")
    (tmp_path / "refusals.log").write_text("".join(written))
    (tmp_path / "throttle.conf").write_text(section)
    files = [tmp_path / "refusals.log", tmp_path / "throttle.conf"]
    found = subprocess.check_output([program("fail2ban-regex"), "--out", "ip", *files], text=True)
    assert found.split() == [CLIENT, "2001:db8::/64", OTHER]


class TestShownKeys:
    @pytest.fixture
    def refuse(self, make_site, caplog):
        def refuse(keys, **options):
            rule = Rule("1/hour", name="api", key=lambda r: keys[int(r.path[1:])], **options)
            site = make_site(rules=rule, log_refusals=True)
            with caplog.at_level(logging.INFO):
                for number in range(len(keys)):
                    assert site.statuses(3, path=f"/{number}", ip=ADDRESS) == [200, 429, 429]
            return [r.getMessage() for r in caplog.records if r.name == "throttle.refusals"]

        return refuse

    def test_it_tells_shown_keys_apart_behind_one_address(self, refuse):
        first, second = refuse(["acme", "globex"], show_key=True)
        assert first.endswith(' left_out=0 key="acme"')
        assert second.endswith(' left_out=1 key="globex"')

    def test_other_keys_are_left_out(self, refuse, caplog):
        (line,) = refuse(["sk-acme", "sk-globex"])
        assert line.endswith(" left_out=0")
        assert "sk-" not in caplog.text

    def test_a_shown_key_stays_text_and_is_cut(self, refuse):
        (line,) = refuse([key := '"\n\x1b[2J\x7f\u202e %s' + "x" * 500], show_key=True)
        assert line.isascii()
        assert line.isprintable()
        assert json.loads(line.partition(" key=")[2]) == key[:200]

    def test_show_key_is_true_or_false(self):
        with pytest.raises(ConfigError, match="show_key"):
            Rule("1/hour", show_key="no")
