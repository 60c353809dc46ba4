"""Made-up lines of logs, and what replay's reader makes of them."""

import json
import tempfile
from pathlib import Path
from types import SimpleNamespace

from throttle_tools._reading.fields import path_and_query
from throttle_tools._reading.logs import Logs
from throttle_tools._reading.sorting import sort_by_time

START = 1772442000  # 2 March 2026, 09:00 UTC
CLIENT = "203.0.113.9"


def read(*lines, layout=None, fields=()):
    """The requests in the order of replay, with their times as seconds after `START`."""
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder, "access.log")).write_text("\n".join(lines) + "\n", "utf-8")
        logs = Logs([str(file)], layout, fields)
        requests = [_describe(*entry) for entry in sort_by_time(logs)]
    (formats,) = logs.formats().values()
    return SimpleNamespace(
        requests=requests,
        times=[request.time for request in requests],
        format="; ".join(formats),
        skipped=logs.skipped,
        unclear=list(logs.unclear),
    )


def _describe(time, peer, method, target, status, headers):
    path, query = path_and_query(target)
    return SimpleNamespace(
        time=round(time - START, 3),
        summary=(peer, method, path, status),
        path=path,
        query=query,
        headers=headers,
    )


def caddy(**fields):
    request = {"remote_ip": CLIENT, "method": "GET", "uri": "/a"}
    record = {"ts": START + 30.5, "logger": "http.log.access", "request": request, "status": 200}
    return json.dumps(record | fields)
