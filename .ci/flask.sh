# Sourced by .ci/run.
echo "Flask, under real tracers:"
# No conftest: it imports FastAPI, which needs a newer OpenTelemetry than the instrumentor allows.
uv run --frozen --with sentry-sdk==3.1.0 --with ddtrace==4.16.1 --with newrelic==14.1.0 \
    --with opentelemetry-instrumentation-flask==0.66b1 --with opentelemetry-sdk==1.45.1 \
    python -m pytest --quiet --noconftest tests/frameworks/flask/under_tracers.py
