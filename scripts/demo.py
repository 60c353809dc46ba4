"""Serves examples/flask_app.py with four workers on a free loopback port, and sends it a burst."""

import argparse
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPResponse

APP = "examples.flask_app:app"
WORKERS = 4
SHOWN = ("RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset", "Retry-After")


def start_server() -> tuple[subprocess.Popen[str], int]:
    """Return gunicorn and its port. For each request, it prints the pid of the worker."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = (
            f"--workers {WORKERS} --bind fd://{listener.fileno()} --no-control-socket "
            "--log-level warning --access-logfile - --access-logformat %(p)s"
        )
        command = [sys.executable, "-m", "gunicorn", *options.split(), APP]
        server = subprocess.Popen(
            command, pass_fds=[listener.fileno()], stdout=subprocess.PIPE, text=True
        )
        return server, listener.getsockname()[1]


def ask_each_worker(port: int) -> Iterator[HTTPResponse]:
    """A worker takes one connection at a time, so the last is answered once each has its own."""
    connections = [HTTPConnection("127.0.0.1", port, timeout=60) for _ in range(WORKERS)]
    for connection in connections:
        connection.connect()
    for connection in reversed(connections):
        with closing(connection):
            connection.request("GET", "/")
            yield connection.getresponse()


def send_burst(server: subprocess.Popen[str], port: int) -> None:
    workers, statuses = set(), []
    for _ in range(2):
        for response in ask_each_worker(port):
            workers.add(worker := server.stdout.readline().strip("<>\n"))
            statuses.append(response.status)
            headers = [f"{name}: {value}" for name, value in response.getheaders() if name in SHOWN]
            print(f"worker {worker}", response.status, *headers, sep="  ")
            body = response.read().decode()
    print(f"\n{len(workers)} workers answered, and {statuses.count(200)} requests got through.")
    print(f"The last body: {body}")


def run_throttle(command: str) -> None:
    print(f"\n$ throttle {command}", flush=True)
    subprocess.run(["throttle", *command.split()], check=False)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--serve", action="store_true", help="stay up afterwards, for curl")
    serve = parser.parse_args().serve
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that gunicorn is stopped too.
    server, port = start_server()
    url = f"http://127.0.0.1:{port}/"
    with server, suppress(KeyboardInterrupt):
        try:
            print(f"examples/flask_app.py is at {url}, with {WORKERS} workers and no store=.")
            print("Its view allows 5/minute, and the whole site 300/minute.\n")
            send_burst(server, port)
            run_throttle(f"status {APP} default 127.0.0.1")
            if serve:
                run_throttle(f"reset {APP} examples.flask_app.hello 127.0.0.1 --address")
                print(f"\nCtrl-C stops the server. Try: curl -i {url}", flush=True)
                for line in server.stdout:
                    print("worker", line.strip("<>\n"), "answered", flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
