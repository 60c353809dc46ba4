# Sourced by .ci/run.
need_redis
need_postgres
echo "The stores under gevent and Trio, on real servers:"
uv run --frozen pytest --quiet tests/stores/on_real_servers.py
