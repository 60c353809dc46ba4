"""A release that Redis turns away has not run, so it is sent again, and made exactly once."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial

import pytest
import redis

from throttle_core import Batch, StoreError
from throttle_redis import RedisStore

from ..support.processes import free_port, wait_until
from .test_late_replies import NOW, TAKE, call, slots_held  # noqa: F401


@contextmanager
def setting(name, server):
    server.admin.config_set(name, 1)
    yield
    server.admin.config_set(name, 0)


@contextmanager
def a_replica(server):
    server.admin.replicaof("127.0.0.1", free_port())
    yield
    server.admin.replicaof("NO", "ONE")


@contextmanager
def busy(server):
    def is_busy():
        with suppress(redis.ResponseError):
            return not server.admin.ping()
        return True

    server.admin.config_set("lua-time-limit", 1)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(server.admin.eval, "while true do end", 0)
        wait_until(is_busy, "the script")
        try:
            yield
        finally:
            server.admin.script_kill()
    wait_until(lambda: not is_busy(), "the script to end")


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        (partial(setting, "maxmemory"), "out of memory"),
        (partial(setting, "min-replicas-to-write"), "good replicas"),
        (a_replica, "read-only"),
        (busy, "busy"),
    ],
    ids=["OOM", "NOREPLICAS", "READONLY", "BUSY"],
)
def test_a_release_is_made_once_redis_takes_it(server, call, fault, words):  # noqa: F811
    def errors():
        return server.admin.info("stats")["total_error_replies"]

    store = RedisStore(server.url)
    outcomes = [call(store, "apply", Batch(["slots"], [TAKE], NOW)) for _ in range(3)]
    with fault(server):
        with pytest.raises(StoreError, match=words) as raised:
            call(store, "apply", outcomes[0].undo())
        if fault is not busy:  # A busy server answers no INFO.
            before = errors()
            wait_until(lambda: errors() >= before + 2, "retries that fail")
    wait_until(lambda: slots_held(server, "slots") < 3, "the release")
    call(store, "close")
    assert (slots_held(server, "slots"), raised.value.unsent) == (2, False)
