"""Real tracers record a refusal as they record Flask's own `abort`. See .ci/flask.sh."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

TRACERS = ["sentry", "ddtrace", "newrelic", "newrelic_expecting_429", "opentelemetry"]
STATUSES = dict.fromkeys(["site", "view", "charge", "hook", "handler"], 429)
STATUSES |= {"blocked": 403, "crash": 500}


@pytest.fixture(scope="module", params=TRACERS)
def traced(request):
    program = Path(__file__).with_name("traced_apps.py")
    command = [sys.executable, "-P", program, request.param, json.dumps(STATUSES)]
    # None of the machine's own settings for a tracer may apply.
    done = subprocess.run(command, env={"PATH": os.environ["PATH"]}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("case", STATUSES)
def test_a_refusal_is_recorded_as_an_abort_is(traced, case):
    refused, aborted = traced[case]
    assert (refused, refused[0]) == (aborted, STATUSES[case])


def test_a_crash_is_recorded_as_an_error(traced):
    assert "error" in traced["crash"][0][1]
