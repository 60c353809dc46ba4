echo "The login, on real workers and in Django's admin, allauth, DRF and Simple JWT:"
need_redis
need_postgres
uv run --frozen --with "django-allauth[headless]==65.23.4" \
    --with djangorestframework-simplejwt==5.5.1 \
    python -m pytest --quiet tests/login/under_workers.py tests/login/under_django.py
