"""Workers that are killed by the hundred, and workers that have given up root."""

import os
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_memory")]

SERVER = """
import os, signal, socket, time
from throttle_core import Limiter, Rule
from throttle_host import _files, _handles
_files.SHARED_MEMORY = os.environ["SHARED_MEMORY"]
spare = socket.socket()
listener = socket.create_server(("127.0.0.1", 0))
client, accepted = socket.create_connection(listener.getsockname()), listener.accept()
limiter = Limiter()
"""

KILLS = """
rule = Rule("1000000/hour; 1000000/day", name="rule")
for number in range(200):
    started, has_started = os.pipe()
    if (worker := os.fork()) == 0:
        limiter.hit(rule, "ann")
        os.write(has_started, b".")
        for other in range(100_000):
            limiter.hit(rule, other % 50)
        os._exit(0)
    os.read(started, 1)
    time.sleep(number % 7 / 5000)
    os.kill(worker, signal.SIGKILL)
    os.waitpid(worker, 0)
    os.close(started), os.close(has_started)
seen = [limiter.peek(rule, key) for key in ["ann", *range(50)]]
is_whole = all(len({quota.remaining for quota in each.quotas}) == 1 for each in seen)
print(1_000_000 - seen[0].remaining, is_whole, any(each.degraded for each in seen))
"""

UNPRIVILEGED = """
os.chmod(_files.SHARED_MEMORY, 0o1777)
os.setuid(65534)
spare.close()  # So the app's own listener gets a lower descriptor than the server's.
metrics = socket.create_server(("127.0.0.1", 0))
print(limiter.store.server == "%s:%d" % listener.getsockname())
"""


def run(program):
    return subprocess.check_output([sys.executable, "-c", SERVER + program], text=True).split()


def test_the_counts_are_whole_after_200_workers_are_killed_in_their_calls():
    assert run(KILLS) == ["200", "True", "False"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_a_worker_that_has_given_up_root_does_not_take_the_apps_listener_for_the_servers():
    assert run(UNPRIVILEGED) == ["True"]
