"""A SQLite file that is deleted, damaged or held, a fork that Python is not told of, and clocks."""

import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from throttle_core import StoreError
from throttle_sqlite import SQLiteStore

from ..postgres_store.calls import spending
from .test_sqlite import RULE, limiter_on, worker

ON_DEMAND = """
for line in sys.stdin:
    decision = limiter.hit('rule', 'ann')
    print(decision.remaining)
"""
RAW_FORK = """
import ctypes, os
limiter.hit('rule', 'ann', cost=10)
if ctypes.PyDLL(None).fork():
    os._exit(0)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "limits.db"


def ask(process):
    print(file=process.stdin, flush=True)
    return int(process.stdout.readline())


def from_outside(path):
    """As the `throttle` command does: open, use and close."""
    limiter = limiter_on(path)
    remaining = limiter.hit(RULE, "ann").remaining
    limiter.close()
    return remaining


@pytest.mark.parametrize("first", ["old", "new"])
@pytest.mark.parametrize("endings", [[""], ["", "-wal", "-shm"], ["-wal", "-shm"]])
def test_after_a_deletion_old_and_new_workers_count_together(path, endings, first):
    with worker(path, ON_DEMAND) as old:
        assert [ask(old), ask(old)] == [99, 98]
        for ending in endings:
            Path(f"{path}{ending}").unlink()
        calls = [lambda: ask(old), lambda: from_outside(path)][:: 1 if first == "old" else -1]
        seen = [call() for call in calls * 3]
    assert seen == list(range(seen[0], seen[0] - 6, -1))


def test_an_emptied_file_starts_afresh(path):
    with worker(path, ON_DEMAND) as old:
        ask(old)
        path.write_bytes(b"")
        seen = [from_outside(path), ask(old), from_outside(path), ask(old)]
    assert seen == list(range(seen[0], seen[0] - 4, -1))


def test_a_damaged_file_of_ours_is_set_aside(path, caplog):
    from_outside(path)
    whole = path.read_bytes()
    path.write_bytes(damaged := whole[:4096] + b"\xff" * (len(whole) - 4096))
    assert [from_outside(path), from_outside(path)] == [99, 98]
    assert Path(f"{path}.damaged").read_bytes() == damaged
    assert "counting starts afresh" in caplog.text


@pytest.mark.parametrize("kept", [0, 100, 600])
def test_where_it_cannot_be_known_for_ours_the_log_says_what_to_do(path, caplog, kept):
    from_outside(path)
    path.write_bytes(path.read_bytes()[:kept] + b"\xff" * 8192)
    limiter = limiter_on(path)
    assert limiter.hit(RULE, "ann").degraded
    assert "delete it, and running workers will make another" in caplog.text
    path.unlink()
    assert limiter.hit(RULE, "ann").remaining == 99


@pytest.mark.parametrize("command_comes_first", [False, True])
def test_a_fork_without_pythons_hooks_loses_nothing(path, command_comes_first):
    with worker(path, RAW_FORK + ON_DEMAND) as daemon:
        daemon.wait()  # The parent. Its child goes on with the same pipes.
        calls = [lambda: ask(daemon), lambda: from_outside(path)]
        seen = [call() for call in calls[:: -1 if command_comes_first else 1] * 3]
        assert Path(f"{path}-wal").exists()
        daemon.stdin.close()
        assert daemon.stderr.read() == ""
    assert [*seen, from_outside(path)] == list(range(89, 82, -1))


def test_such_a_fork_in_the_middle_of_a_call_is_a_named_outage(path):
    code = """
import ctypes, os
limiter.hit('rule', 'ann')
store._database._lock.acquire()
if not ctypes.PyDLL(None).fork():
    print(limiter.hit('rule', 'ann').reason)
os._exit(0)
"""
    with worker(path, code) as process:
        output, log = process.communicate()
    assert (output, "fork before any thread starts" in log) == ("store_error\n", True)


def test_the_wal_file_shrinks_once_a_reader_has_gone(path):
    limiter, wal = limiter_on(path), Path(f"{path}-wal")
    limiter.hit(RULE, "ann")
    with closing(sqlite3.connect(path, isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT * FROM states").fetchall()
        for key in range(2000):
            limiter.hit(RULE, key)
        assert wal.stat().st_size > 15_000_000
    for key in range(5):
        limiter.hit(RULE, key)
    assert wal.stat().st_size <= 5_000_000


def test_a_full_disk_is_reported_as_full(path):
    store = SQLiteStore(path)
    store._database.run(lambda db: db.execute("PRAGMA max_page_count = 4"))
    with pytest.raises(StoreError, match="disk is full") as raised:
        store.apply(spending(*(f"{number:0100}" for number in range(200))))
    assert raised.value.full
    assert store.apply(spending("a")).admitted
