"""The manual's alerts, run by `promtool` on what a limiter exports. `.ci/monitor.sh` runs this."""

import json
import re
import subprocess
from collections import defaultdict
from secrets import token_hex

import pytest
from prometheus_client import REGISTRY

from throttle_core import Limiter

from ..support.processes import ROOT, program
from ..support.stores import FlakyStore
from .traffic import A, light, send


class Scraped:
    """A limiter whose series are scraped once a minute."""

    def __init__(self, clock, folder):
        self._clock, self._folder = clock, folder
        self.store, self.namespace = FlakyStore(), token_hex(6)
        self.limiter = Limiter(
            limit="5/minute",
            safelist="/health",
            store=self.store,
            namespace=self.namespace,
            clock=clock,
            monitor="prometheus",
        )
        self._minute, self._series = 0, defaultdict(dict)
        self.pass_minute()

    def pass_minute(self):
        for sample in (each for family in REGISTRY.collect() for each in family.samples):
            if sample.labels.get("namespace") == self.namespace:
                labels = ",".join(f'{name}="{value}"' for name, value in sample.labels.items())
                self._series[f"{sample.name}{{{labels}}}"][self._minute] = sample.value
        self._minute += 1
        self._clock.advance(60)

    def expect(self, query, answers):
        """`answers` has, for some minutes, the number that the query must give."""
        manual = (ROOT / "docs/operating.md").read_text()
        (self._folder / "rules.yml").write_text(re.findall(r"(?s)```yaml\n(.*?)```", manual)[0])
        series = [
            {"series": name, "values": " ".join(str(at.get(m, "_")) for m in range(self._minute))}
            for name, at in self._series.items()
        ]
        checks = [
            {
                "expr": f"sum({query}) or vector(0)",
                "eval_time": f"{minute}m",
                "exp_samples": [{"labels": "{}", "value": value}],
            }
            for minute, value in answers.items()
        ]
        test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
        file = self._folder / "test.yml"
        file.write_text(json.dumps({"rule_files": ["rules.yml"], "tests": [test]}))
        done = subprocess.run([program("promtool"), "test", "rules", file], capture_output=True)
        assert done.returncode == 0, (done.stdout + done.stderr).decode()


@pytest.fixture
def site(clock, tmp_path):
    return Scraped(clock, tmp_path)


FAILING_OPEN = 'ALERTS{alertname="ThrottleFailingOpen", alertstate="firing"}'


def test_the_first_request_of_a_quiet_site_fires_the_alert(site):
    site.store.fail()
    for minute in range(1, 21):
        send(site.limiter, A, 10, "/health")
        send(site.limiter, A, minute == 5)
        site.pass_minute()
    site.expect(FAILING_OPEN, {4: 0, 7: 1, 13: 1, 20: 0})


def test_on_a_busy_site_an_outage_fires_the_alert_and_one_timeout_does_not(site):
    for minute in range(1, 31):
        for number in range(100):
            is_down = minute >= 25 or (minute, number) == (12, 99)
            site.store.fail() if is_down else site.store.recover()
            send(site.limiter, light(number))
        site.pass_minute()
    site.expect(FAILING_OPEN, {**dict.fromkeys(range(25), 0), 27: 1, 30: 1})


def test_increase_sees_a_rules_first_refusals(site):
    send(site.limiter, A, 12)
    for _ in range(3):
        site.pass_minute()
    site.expect('increase(throttle_decisions_total{reason="limited"}[5m]) > bool 6', {3: 1})


def test_a_jump_in_refusals_fires_the_other_alert(site):
    for minute in range(1, 31):
        send(site.limiter, A, 200 if minute > 20 else 2)
        site.pass_minute()
    site.expect('ALERTS{alertname="ThrottleRefusalsJumped", alertstate="firing"}', {20: 0, 30: 1})
