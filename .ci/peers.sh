# Sourced by .ci/run.
need_redis
echo "The migration guide, against the limiters that it translates:"
uv run --frozen --with flask-limiter==4.1.1 --with slowapi==0.1.10 --with limits==5.8.0 \
    --with fastapi-limiter==0.2.0 --with pyrate-limiter==4.6.0 --with django-ratelimit==4.1.0 \
    --with django-axes==9.1.0 --with djangorestframework==3.18.3 --with django-ninja==1.8.0 \
    python -m pytest --quiet tests/migrating/from_*.py
