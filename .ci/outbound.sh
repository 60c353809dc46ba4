# Sourced by .ci/run.
need_redis
echo "The pacer, under Celery and vendors' SDKs:"
uv run --frozen --with celery==5.7.0 --with anthropic==2.25.0 --with openai==3.76.1 \
    python -m pytest --quiet tests/outbound/with_celery.py tests/outbound/with_sdks.py
