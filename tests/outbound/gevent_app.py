"""An app whose pacer is made when it is imported, which under `--preload` is before gevent."""

import os
import time

from throttle_outbound import Pacer

pacer = Pacer("2 at once", name="vendor", store=os.environ["STORE"])
inside = []


def app(environ, start_response):
    with pacer.acquire(timeout=20):
        inside.append(None)
        at_once = len(inside)
        time.sleep(0.02)
        inside.pop()
    start_response("200 OK", [])
    return [str(at_once).encode()]
