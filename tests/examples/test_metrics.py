"""The manual's recipes for Prometheus and OpenTelemetry, as they are printed."""

import re

import prometheus_client
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

from throttle_core import Limiter, RequestInfo

from ..support.processes import ROOT
from ..support.stores import FlakyStore


def recipe(name):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/operating.md").read_text(), re.DOTALL)
    exec(next(block for block in blocks if f"def {name}" in block), names := {})
    return names[name]


def check(observer, count, is_down):
    store = FlakyStore()
    limiter = Limiter(limit="2/minute", safelist="/health", store=store, on_decision=observer)

    def get(path, now):
        limiter.decide(RequestInfo("GET", path, "198.51.100.7"), now)

    for path in "/a", "/b", "/c":
        get(path, 0)
    assert (count("default", "ok"), count("default", "limited"), is_down()) == (2, 1, 0)
    store.fail()
    get("/", 5)
    get("/health", 5)
    assert (is_down(), count("", "store_error"), count("", "safelisted")) == (1, 1, 1)
    store.recover()
    get("/", 6)
    assert is_down() == 0


def test_prometheus(monkeypatch):
    registry = prometheus_client.CollectorRegistry()
    monkeypatch.setattr(prometheus_client.REGISTRY, "register", registry.register)
    value = registry.get_sample_value
    check(
        recipe("to_prometheus"),
        lambda rule, reason: value("throttle_decisions_total", {"rule": rule, "reason": reason}),
        lambda: value("throttle_store_down"),
    )


def test_opentelemetry(monkeypatch):
    def value(name, **attributes):
        for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics:
            for point in metric.data.data_points:
                seen[metric.name, *point.attributes.values()] = point.value
        return seen[name, *attributes.values()]

    reader, seen = InMemoryMetricReader(), {}
    monkeypatch.setattr(metrics, "get_meter", MeterProvider([reader]).get_meter)
    check(
        recipe("to_opentelemetry"),
        lambda rule, reason: value("throttle.decisions", rule=rule, reason=reason),
        lambda: value("throttle.store_down"),
    )
