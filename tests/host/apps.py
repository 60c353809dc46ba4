"""What the tests run under real servers. No limiter here has a `store=`."""

import os
import signal
import time
from functools import cache

from fastapi import Depends, FastAPI
from flask import Flask

import throttle_asgi
import throttle_fastapi
import throttle_flask
from throttle_core import Batch, Change, Limiter, Rule
from throttle_host import _files

_files.SHARED_MEMORY = os.environ["SHARED_MEMORY"]
LIMIT = 20
CALLS = Rule("3/hour", name="calls")

wsgi = Flask(__name__)
limiter = throttle_flask.Throttle(wsgi, controls=True).limiter
# Before the server listens, and under --preload before it forks.
limiter.controls.block("192.0.2.66", duration="1h")
limiter.controls.block(key=f"worker-{os.getpid()}", duration="1h")


@wsgi.after_request
def name_the_worker(response):
    response.headers["Worker"] = os.getpid()
    return response


@wsgi.get("/")
@throttle_flask.limit(f"{LIMIT}/hour", name="home")
def home():
    return ""


@wsgi.get("/free")
def free():
    time.sleep(0.01)  # So that other workers get a turn.
    return ""


@wsgi.get("/degraded")
def degraded():
    return str(limiter.hit(Rule("1/ms", name="probe"), os.urandom(4).hex()).degraded)


@wsgi.get("/signal/<name>")
def signal_in_the_middle_of_a_call(name):
    due = [signal.Signals[name]]

    class Signalling(list):
        def __iter__(self):
            if due:
                os.kill(os.getpid(), due.pop())
            return super().__iter__()

    limiter.store.apply(Batch(["key"], Signalling([Change("spend", "rule", 1000, 1, 1)]), 0))
    return ""


@wsgi.get("/controls")
def count_controls():
    return str(len(limiter.controls.list()))


@wsgi.get("/fork")
def count_in_a_child():
    limiter.hit(CALLS, "forking")
    if (child := os.fork()) == 0:
        os._exit(limiter.hit(CALLS, "forking").remaining)
    return str(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


@cache
def make_one():
    return Limiter()


@cache
def make_another():
    return Limiter()


@wsgi.get("/late/<which>")
def late(which):
    """Each worker makes the two in the order in which it is asked for them."""
    made = make_one() if which == "one" else make_another()
    return "", 200 if made.hit(CALLS, "key") else 429


asgi = FastAPI()
throttle_fastapi.Throttle(asgi)


@asgi.middleware("http")
async def name_the_async_worker(request, call_next):
    response = await call_next(request)
    response.headers["Worker"] = str(os.getpid())
    return response


@asgi.get("/", dependencies=[Depends(throttle_fastapi.limit(f"{LIMIT}/hour"))])
async def async_home():
    return ""


@asgi.get("/free")
async def async_free():
    time.sleep(0.01)  # noqa: ASYNC251 - It keeps this worker busy, so that others get a turn.


def mount_an_app(prefix, view):
    """Starlette makes its middleware only when a request first reaches it."""
    app = FastAPI()
    app.add_middleware(throttle_asgi.ThrottleMiddleware, limit="3/hour")
    app.get("/")(view)
    asgi.mount(prefix, app)


mount_an_app("/late/one", async_home)
mount_an_app("/late/another", async_free)
