# Sourced by .ci/run.
echo "The console, in Chromium:"
need_redis
need_chromium
have nginx || from_conda_forge nginx
uv run --frozen --with playwright==1.66.1 --with flask-wtf==1.3.0 \
    python -m pytest --quiet tests/console/in_a_browser.py
