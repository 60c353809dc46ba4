echo "Django under gevent:"
need_redis
need_postgres
uv run --frozen pytest --quiet tests/frameworks/django/under_gevent.py

echo "Django, DRF and django-ninja under real tracers:"
uv run --frozen --with sentry-sdk==3.1.0 --with ddtrace==4.16.1 --with newrelic==14.1.0 \
    --with opentelemetry-sdk==1.45.3 --with opentelemetry-instrumentation-django==0.66b3 \
    --with opentelemetry-instrumentation-asgi==0.66b3 \
    env PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 python -m pytest --quiet --noconftest \
    tests/frameworks/django/under_tracers.py
