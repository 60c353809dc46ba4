"""A fork while another thread is inside the limiter."""

import subprocess
import sys

import pytest

PROGRAM = """
import ctypes, os, signal, sys, threading
from throttle_core import Batch, Change, Limiter

limiter = Limiter(limit="1/hour")
inside, forked = threading.Event(), threading.Event()

class Stalling(list):
    def __iter__(self):
        inside.set()
        forked.wait()
        return super().__iter__()

batch = Batch(["key"], Stalling([Change("spend", "rule", 1000, 1, 1)]), 0)
threading.Thread(target=limiter.store.apply, args=[batch]).start()
inside.wait()
if {fork}():
    forked.set()
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
signal.alarm(20)
os._exit(0 if [bool(limiter.hit("default", "a")) for _ in "12"] == [True, False] else 1)
"""


@pytest.mark.parametrize("fork", ["os.fork", "ctypes.PyDLL(None).fork"])
def test_the_child_works(fork):
    command = [sys.executable, "-c", PROGRAM.format(fork=fork)]
    assert subprocess.run(command, timeout=60).returncode == 0
