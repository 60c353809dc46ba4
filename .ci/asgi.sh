# Sourced by .ci/run.
echo "Starlette and FastAPI, under real tracers:"
uv run --frozen --with sentry-sdk==3.1.0 --with ddtrace==4.16.1 --with newrelic==14.1.0 \
    python -m pytest --quiet tests/frameworks/starlette/under_tracers.py -k 'not instrumentors'
# Starlette's instrumentor needs an older OpenTelemetry than the locked FastAPI can be imported with.
uv run --frozen --with opentelemetry-instrumentation-starlette==0.66b1 \
    --with opentelemetry-instrumentation-fastapi==0.66b1 --with opentelemetry-sdk==1.45.1 \
    --with fastapi==0.136.0 \
    python -m pytest --quiet tests/frameworks/starlette/under_tracers.py -k instrumentors
