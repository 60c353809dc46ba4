"""Real tracers record a refusal as they record Starlette's or FastAPI's own. See .ci/asgi.sh."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

TRACERS = [
    "sentry",
    "ddtrace",
    "newrelic",
    "newrelic_ignoring_429",
    "opentelemetry_instrumentors",
    "opentelemetry_in_fastapi",
]
ANSWERS = {
    "site": 429,
    "view": 429,
    "thread": 429,
    "handler": 429,
    "status handler": 429,
    "blocked": 403,
    "handshake": 429,
    "message": 1008,
    "crash": 500,
    "crash with a handler": 429,
}


@pytest.fixture(scope="module", params=TRACERS)
def traced(request):
    program = Path(__file__).with_name("traced_apps.py")
    env = {"PATH": os.environ["PATH"]}  # The machine may have settings for a real collector.
    command = [sys.executable, "-P", program, request.param, *ANSWERS]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("case", ANSWERS)
@pytest.mark.parametrize("framework", ["starlette", "fastapi"])
def test_the_client_and_the_tracer_see_what_they_would_without_throttle(traced, framework, case):
    with_throttle, without = traced[f"{framework} {case}"]
    assert with_throttle == without
    assert with_throttle["answers"] == [ANSWERS[case]]


def test_the_tracer_does_record_a_crash(traced):
    assert traced["fastapi crash"][0]["records"]
