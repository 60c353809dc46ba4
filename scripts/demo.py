"""Serves examples/flask_app.py with four workers on a free loopback port, and sends it a burst.

With --serve it stays up, and the console shows a second app, which gets made-up traffic.
"""

import argparse
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPResponse
from threading import Thread

APP = "examples.flask_app:app"
SHOP = "scripts.shop:app"
TRAFFIC_SECONDS = 3600
WORKERS = 4
SHOWN = ("RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset", "Retry-After")


@contextmanager
def running(command: list[str], **options) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen(command, text=True, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def serving(app: str, *arguments: str) -> Iterator[tuple[subprocess.Popen[str], int]]:
    """Yield gunicorn and its port."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        options = f"--workers {WORKERS} --bind fd://{listener.fileno()} --no-control-socket"
        command = [sys.executable, "-m", "gunicorn", *options.split(), "--log-level", "warning"]
        with running(
            [*command, *arguments, app], pass_fds=[listener.fileno()], stdout=subprocess.PIPE
        ) as server:
            yield server, listener.getsockname()[1]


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


def send(port: int, method: str, path: str, headers: dict[str, str]) -> None:
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, headers=headers)
        connection.getresponse().read()


def show_console(curl_url: str) -> None:
    """Serve the shop and its console, and send the shop about a dozen requests a second."""
    from . import shop

    print("\nStarting scripts/shop.py, and giving it a quarter of an hour of history.", flush=True)
    with serving(SHOP) as (_, port):
        send(port, "GET", "/", {})
        shop.throttle.limiter.store.attach(address := f"127.0.0.1:{port}")
        shop.replay_past(start := int(time.time()))
        print(f"\n$ throttle console {SHOP}", flush=True)
        command = ["throttle", "console", SHOP, "--server", address]
        with running(command, stdout=subprocess.PIPE) as console:
            print(console.stdout.readline(), end="")
            print("Look up the customer acme there, or block the scraper at 203.0.113.66.")
            print(f"\nCtrl-C stops it all. The first app is up too: curl -i {curl_url}", flush=True)
            for _ in range(TRAFFIC_SECONDS):
                for request in shop.list_requests(int(time.time()), start):
                    send(port, *request)
                time.sleep(1 - time.time() % 1)
            console.wait()


def print_workers(server: subprocess.Popen[str]) -> None:
    for line in server.stdout:
        print("worker", line.strip("<>\n"), "answered", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--serve", action="store_true", help="stay up, and show the console")
    serve = parser.parse_args().serve
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that gunicorn is stopped too.
    log_workers = "--access-logfile", "-", "--access-logformat", "%(p)s"
    with suppress(KeyboardInterrupt), serving(APP, *log_workers) as (server, port):
        url = f"http://127.0.0.1:{port}/"
        print(f"examples/flask_app.py is at {url}, with {WORKERS} workers and no store=.")
        print("Its view allows 5/minute, and the whole site 300/minute.\n")
        send_burst(server, port)
        run_throttle(f"status {APP} default 127.0.0.1")
        if serve:
            run_throttle(f"reset {APP} examples.flask_app.hello 127.0.0.1 --address")
            Thread(target=print_workers, args=[server], daemon=True).start()
            show_console(url)


if __name__ == "__main__":
    main()
