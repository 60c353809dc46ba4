"""The Prometheus and OpenTelemetry monitors."""

import os
import re
import signal
import subprocess
import sys
from secrets import token_hex

import flask
import pytest
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from prometheus_client import REGISTRY, CollectorRegistry
from prometheus_client.multiprocess import MultiProcessCollector

from throttle_core import ConfigError, Limiter, Rule, header
from throttle_flask import Throttle, limit

from ..support.processes import ROOT
from ..support.stores import FlakyStore
from .traffic import A, B, light, rows, send


def read_prometheus(namespace, registry=REGISTRY):
    return {
        (sample.name.removeprefix("throttle_").removesuffix("_total"), *labels): sample.value
        for family in registry.collect()
        for sample in family.samples
        if sample.labels.get("namespace") == namespace and sample.name.endswith("_total")
        for labels in [[sample.labels[n] for n in ("rule", "reason") if n in sample.labels]]
    }


def drop_zeros(series):
    return {labels: value for labels, value in series.items() if value}


@pytest.fixture(scope="session")
def read_opentelemetry():
    def read(namespace):
        (resource,) = reader.get_metrics_data().resource_metrics
        return {
            (metric.name.removeprefix("throttle."), *[*point.attributes.values()][1:]): point.value
            for scope in resource.scope_metrics
            for metric in scope.metrics
            for point in metric.data.data_points
            if point.attributes.get("namespace") == namespace and metric.data.is_monotonic
        }

    Limiter(monitor="opentelemetry")  # An app may well set its provider after its limiter.
    metrics.set_meter_provider(MeterProvider([reader := InMemoryMetricReader()]))
    return read


@pytest.fixture(params=["prometheus", "opentelemetry"])
def monitored(request, clock):
    """Makes a limiter, and a function that reads its series."""
    is_prometheus = request.param == "prometheus"
    read = read_prometheus if is_prometheus else request.getfixturevalue("read_opentelemetry")

    def make(**options):
        options = {"namespace": token_hex(6), **options}
        limiter = Limiter(monitor=request.param, clock=clock, **options)
        return limiter, lambda: read(options["namespace"])

    return make


def test_decisions_outages_and_dry_runs(monitored):
    trial = Rule("1/hour", name="trial", dry_run=True)
    store = FlakyStore()
    limiter, read = monitored(
        limit="2/hour", rules=trial, safelist="/health", blocklist=B, store=store
    )
    send(limiter, A)
    assert drop_zeros(read()) == {("decisions", "default", "ok"): 1}
    send(limiter, A, 2)
    send(limiter, B)
    limiter.peek("default", A)
    store.fail()
    send(limiter, light(0), 3)
    send(limiter, A, 1, "/health")
    assert drop_zeros(read()) == {
        ("decisions", "default", "ok"): 2,
        ("decisions", "default", "limited"): 1,
        ("decisions", "", "blocked"): 1,
        ("decisions", "", "store_error"): 3,
        ("decisions", "", "safelisted"): 1,
        ("degraded",): 3,
        ("would_refuse", "trial"): 2,
    }


def test_no_client_can_choose_a_label(monitored):
    limiter, read = monitored(rules=Rule("9/hour", name="api", key=header("key"), show_key=True))
    before = read()
    for number in range(50):
        send(limiter, light(number), 1, f"/{number}", key=str(number))
    assert read() == before | {("decisions", "api", "ok"): 50}


def test_the_limiters_series_start_at_zero_before_any_request(monitored):
    rules = [Rule("1/hour", name="login", ban="1h"), Rule("1/hour", name="trial", dry_run=True)]
    _, read = monitored(limit="9/hour", rules=rules)
    expected = [
        *[("decisions", "", r) for r in ("blocked", "safelisted", "store_error", "unlimited")],
        *[("decisions", "default", reason) for reason in ("ok", "limited")],
        *[("decisions", "login", reason) for reason in ("ok", "limited", "banned")],
        ("would_refuse", "trial"),
        ("degraded",),
    ]
    assert read() == dict.fromkeys(expected, 0)


def test_the_series_of_views_start_at_zero_before_the_views_are_called(monitored):
    limiter, read = monitored()
    Throttle(app := flask.Flask(__name__), limiter=limiter, per_view="9/hour")
    limiter.hit(Rule("1/hour", name="job"), "at start-up")
    app.get("/", endpoint="home")(lambda: "ok")
    app.get("/login", endpoint="login")(limit("1/hour", name="login")(lambda: "ok"))
    app.get("/new", endpoint="new")(limit("1/hour", name="trial", dry_run=True)(lambda: "ok"))
    app.test_client().get("/")
    series = read()
    assert series["decisions", "login", "limited"] == series["would_refuse", "trial"] == 0
    assert series["decisions", "job", "limited"] == 0


def test_series_start_at_zero_under_a_provider_that_is_set_after_the_limiter():
    program = """
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider, export
from throttle_core import Limiter
limiter = Limiter(limit="9/hour", monitor="opentelemetry")
metrics.set_meter_provider(MeterProvider([reader := export.InMemoryMetricReader()]))
limiter.hit("default", "203.0.113.9")
print(reader.get_metrics_data().to_json())
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert '"throttle.degraded"' in output
    assert '"limited"' in output


def test_an_app_loads_before_the_folder_for_workers_exists(tmp_path):
    env = {**os.environ, "PROMETHEUS_MULTIPROC_DIR": str(tmp_path / "later")}
    program = "import throttle_core; throttle_core.Limiter(limit='9/hour', monitor='prometheus')"
    assert subprocess.run([sys.executable, "-c", program], env=env).returncode == 0


def test_limiters_share_a_process(monitored, caplog):
    one, read_one = monitored(limit="9/hour")
    two, read_two = monitored(limit="9/hour")
    namesake, _ = monitored(limit="9/hour", namespace=one.options["namespace"])
    for limiter in one, two, namesake:
        send(limiter, A)
    assert [read()["decisions", "default", "ok"] for read in (read_one, read_two)] == [2, 1]
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("name", "library"),
    [("prometheus", "prometheus_client"), ("opentelemetry", "opentelemetry.metrics")],
)
def test_a_missing_library_is_named_with_its_extra(name, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"throttle_monitor._{name}", raising=False)
    with pytest.raises(ConfigError, match=f'its "{name}" extra'):
        Limiter(monitor=name)


KILLED_WORKERS = """
import os, signal
from throttle_core import Limiter
from tests.support.stores import FlakyStore

limiter = Limiter(limit="3/hour", store=(store := FlakyStore()), monitor="prometheus")
limiter.hit("default", "198.51.100.7")
for is_down in False, True, False:
    if os.fork() == 0:
        store.fail() if is_down else store.recover()
        for _ in range(5):
            limiter.hit("default", "203.0.113.9")
        os.kill(os.getpid(), signal.SIGKILL)
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def test_multiprocess_totals_are_right_after_workers_are_killed(tmp_path):
    env = {**os.environ, "PROMETHEUS_MULTIPROC_DIR": str(tmp_path)}
    output = subprocess.check_output([sys.executable, "-c", KILLED_WORKERS], cwd=ROOT, env=env)
    assert [*map(int, output.split())] == [-signal.SIGKILL] * 3
    MultiProcessCollector(registry := CollectorRegistry(), str(tmp_path))
    assert drop_zeros(read_prometheus("throttle", registry)) == {
        ("decisions", "default", "ok"): 7,
        ("decisions", "default", "limited"): 4,
        ("decisions", "", "store_error"): 5,
        ("degraded",): 5,
    }


def test_the_manuals_alerts_name_real_series():
    (rules,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/operating.md").read_text(), re.DOTALL)
    send(Limiter(limit="1/hour", monitor="prometheus", namespace=token_hex(6)), A)
    exported = {sample.name for family in REGISTRY.collect() for sample in family.samples}
    named = set(re.findall(r"throttle_\w+", rules))
    assert named == {"throttle_decisions_total", "throttle_degraded_total"} <= exported


def test_a_sites_check_and_a_views_check_are_two(worker, publish):
    limiter = worker(limit="9/hour", monitor="top, prometheus")
    Throttle(app := flask.Flask(__name__), limiter=limiter)
    view_limit = limit("1/hour", name="api", key=header("X-Tenant"), show_key=True)
    app.get("/")(view_limit(lambda: "ok"))
    for _ in "12":
        app.test_client().get("/", headers={"X-Tenant": "acme"}, environ_base={"REMOTE_ADDR": A})
    publish()
    assert rows(limiter) == [("api", "acme", A, 2, 1, None), ("default", A, A, 2, 0, None)]
    assert drop_zeros(read_prometheus(limiter.options["namespace"])) == {
        ("decisions", "default", "ok"): 2,
        ("decisions", "api", "ok"): 1,
        ("decisions", "api", "limited"): 1,
    }


def test_a_counter_of_the_apps_own_with_the_same_name_is_reported():
    program = """
import prometheus_client, throttle_core
prometheus_client.Counter("throttle_decisions", "The app's own")
throttle_core.Limiter(monitor="prometheus")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "remove or rename the app's own throttle_* counters" in done.stderr
