"""Serves examples/flask_app.py on a free loopback port, and sends it a burst."""

import argparse
import logging
from contextlib import closing, suppress
from http.client import HTTPConnection
from threading import Thread

from werkzeug.serving import make_server

from examples.flask_app import app, throttle

SHOWN = ("RateLimit-Limit", "RateLimit-Remaining", "RateLimit-Reset")


def burst(port: int) -> None:
    for _ in range(7):
        with closing(HTTPConnection("127.0.0.1", port)) as connection:
            connection.request("GET", "/")
            response = connection.getresponse()
            print(response.status, *(f" {name}: {response.headers[name]}" for name in SHOWN))
            if wait := response.headers["Retry-After"]:
                print(f"     Retry-After: {wait}")
            body = response.read().decode()
    print(f"\nThe last body:\n{body}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--serve", action="store_true", help="stay up afterwards, for curl")
    serve = parser.parse_args().serve
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = make_server("127.0.0.1", 0, app)
    serving = Thread(target=server.serve_forever, daemon=True)
    serving.start()
    url = f"http://127.0.0.1:{server.server_port}/"
    print(f"Seven requests to examples/flask_app.py (5/minute) at {url}\n")
    burst(server.server_port)
    if serve:
        throttle.limiter.clear()
        print(f"\nThe count starts afresh. Ctrl-C stops. Try: curl -i {url}", flush=True)
        with suppress(KeyboardInterrupt):
            serving.join()


if __name__ == "__main__":
    main()
