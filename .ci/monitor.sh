echo "The monitors under real servers, and the manual's alerts under promtool:"
PATH="$PATH:$database_tools/prometheus/bin"
have promtool || unpack_server prometheus promtool || from_conda_forge prometheus "$database_tools"
uv run --frozen pytest --quiet tests/monitor/under_servers.py tests/monitor/alerts.py
