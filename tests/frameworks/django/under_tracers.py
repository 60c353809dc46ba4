"""Real tracers record a refusal as they record the framework's own. `.ci/django.sh` runs this."""

import json
import subprocess
import sys

import pytest

from ...support.processes import ROOT


@pytest.mark.parametrize("interface", ["wsgi", "asgi"])
@pytest.mark.parametrize("tracer", ["sentry", "ddtrace", "newrelic", "opentelemetry"])
def test_a_refusal_is_no_more_an_error_than_the_frameworks_own(tracer, interface):
    command = [sys.executable, "-m", "tests.frameworks.django.traced_site", tracer, interface]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    records = json.loads(done.stdout)
    assert records["crash"]["errors"]
    assert records["free"]["statuses"] == [200, 200]
    for url, record in records.items():
        framework, _, way = url.partition("/")
        if way not in ("", "own"):
            # Django has no exception for a 429, so the nearest to `charge`'s is `PermissionDenied`.
            own = records["forbidden" if url == "django/charge" else f"{framework}/own"]
            assert record["statuses"] == [200, 429], url
            assert set(record["errors"]) <= set(own["errors"]), url
