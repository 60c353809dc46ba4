echo "The default store, under uWSGI:"
uv run --frozen --with uwsgi python -m pytest --quiet tests/host/under_uwsgi.py
