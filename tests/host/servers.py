"""The real servers, each with several workers, and requests that reach more than one."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple

from ..support.processes import ROOT, free_port, running, wait_until

GUNICORN = "gunicorn --no-control-socket --bind 127.0.0.1:{port} tests.host.apps:wsgi --workers 2"
COMMANDS = {
    "gunicorn": GUNICORN,
    "gunicorn --preload": f"{GUNICORN} --preload",
    "gunicorn --reuse-port": f"{GUNICORN} --reuse-port",
    "gunicorn threads": f"{GUNICORN} --threads 4",
    "gunicorn gevent": f"{GUNICORN} --worker-class gevent --worker-connections 3 --preload",
    "uvicorn": "uvicorn --port {port} --workers 2 tests.host.apps:asgi",
    "hypercorn": "hypercorn --bind 127.0.0.1:{port} --workers 2 tests.host.apps:asgi",
    "hypercorn trio": "hypercorn --bind 127.0.0.1:{port} --workers 2 -k trio tests.host.apps:asgi",
    "granian wsgi": "granian --port {port} --workers 2 --interface wsgi tests.host.apps:wsgi",
    "granian asgi": "granian --port {port} --workers 2 --interface asgi tests.host.apps:asgi",
    "fastapi run": "fastapi run --host 127.0.0.1 --port {port} --workers 2 tests/host/apps.py",
}


class Reply(NamedTuple):
    status: int
    worker: int
    text: str


class Server:
    def __init__(self, port, output):
        self.port, self.output = port, output

    def get(self, path, **headers):
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=30)) as connection:
            connection.request("GET", path, headers=headers)
            response = connection.getresponse()
            return Reply(response.status, int(response.headers["Worker"]), response.read().decode())

    def flood(self, paths, workers=2):
        """Ask for these paths in parallel, again and again until so many workers have answered."""
        replies = []

        def ask_all():
            with ThreadPoolExecutor(8) as threads:
                replies.extend(zip(paths, threads.map(self.get, paths), strict=True))
            return len({reply.worker for _, reply in replies}) >= workers

        wait_until(ask_all, "every worker to answer", 60)
        return replies

    def count_admitted(self, workers=2):
        """It first waits for all the workers, so that each gets some of the limit."""
        self.flood(["/free"] * 16, workers)
        return sum(reply.status == 200 for _, reply in self.flood(["/"] * 60, workers))

    def find_master(self):
        status = Path(f"/proc/{self.get('/free').worker}/stat").read_text()
        return int(status.rpartition(")")[2].split()[1])

    def stop(self):
        master = self.find_master()
        os.kill(master, signal.SIGTERM)
        wait_until(lambda: read_state(master) == "Z", "the server to end", 60)


def read_state(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    return "Z"


@contextmanager
def serve(command, port=None):
    port = port or free_port()
    program, *arguments = command.format(port=port).split()
    start = [program] if program == "uwsgi" else [sys.executable, "-m", program]
    with running([*start, *arguments], port) as output:
        yield Server(port, output)


def throttle(*arguments):
    """Run the command, and return its exit code and all that it printed."""
    done = subprocess.run(
        ["throttle", *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, "COLUMNS": "200"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    return done.returncode, done.stdout
