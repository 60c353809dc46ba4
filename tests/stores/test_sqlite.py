"""What the SQLite store promises beyond the conformance suite."""

import asyncio
import os
import re
import sqlite3
import subprocess
import sys
from contextlib import ExitStack, closing

import pytest

from throttle_core import ConfigError, Limiter, Rule, StoreError
from throttle_sqlite import SQLiteStore

RULE = Rule("100/hour", name="rule", algorithm="sliding-window")
WORKER = """
import sys
from throttle_core import Limiter, Rule
from throttle_sqlite import SQLiteStore
store = SQLiteStore(sys.argv[1])
limiter = Limiter(rules=Rule("100/hour", name="rule", key=str), store=store, clock=lambda: 0)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "limits.db"


def limiter_on(path, **options):
    return Limiter(limit="1/s", store=SQLiteStore(path, **options), clock=lambda: 0)


def worker(path, code):
    command = [sys.executable, "-u", "-c", WORKER + code, path]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(command, text=True, **pipes)


def sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_eight_processes_racing_on_a_new_file_admit_exactly_the_limit(path):
    code = "print(); input(); print(*(limiter.hit('rule', 'ann').reason for _ in range(50)))"
    with ExitStack() as stack:
        workers = [stack.enter_context(worker(path, code)) for _ in range(8)]
        for each in workers:
            each.stdout.readline()
        for each in workers:
            print(file=each.stdin, flush=True)
        outputs, errors = zip(*(each.communicate() for each in workers), strict=True)
    reasons = " ".join(outputs).split()
    assert (reasons.count("ok"), reasons.count("limited"), "".join(errors)) == (100, 300, "")


def test_a_worker_killed_in_mid_write_loses_nothing_committed_and_blocks_nobody(path):
    code = """
limiter.hit('rule', 'ann', cost=7)
def stall(statement):
    if statement == 'COMMIT':
        print(); input()
store._database._connection.set_trace_callback(stall)
limiter.hit('rule', 'ann', cost=50)
"""
    with worker(path, code) as doomed:
        assert doomed.stdout.readline() == "\n"
        doomed.kill()
    assert limiter_on(path, timeout=0.001).hit(RULE, "ann").remaining == 92


def test_a_locked_file_is_waited_for_without_blocking_the_loop(path):
    limiter = limiter_on(path)
    limiter.hit(RULE, "ann")

    async def scenario(lock):
        waiting = asyncio.create_task(limiter.ahit(RULE, "ann"))
        for _ in range(100):
            await asyncio.sleep(0)
        assert not waiting.done()
        lock.rollback()
        return await waiting

    with closing(sqlite3.connect(path)) as lock:
        lock.execute("BEGIN IMMEDIATE")
        assert limiter_on(path, timeout=0.01).hit(RULE, "ann").reason == "store_error"
        assert asyncio.run(scenario(lock)).remaining == 98


def test_the_file_stops_growing(path):
    limiter, sizes = limiter_on(path), []
    for wave in range(6):
        for client in range(500):
            limiter.hit(RULE, f"{wave}.{client}", now=wave * 7200)
        limiter.close()
        sizes.append(path.stat().st_size)
    assert max(sizes[2:]) <= max(sizes[:2]) * 1.25


def test_the_files_are_private_and_made_at_first_use(path):
    umask = os.umask(0)
    try:
        limiter = limiter_on(path)
        assert not path.exists()
        limiter.hit(RULE, "ann")
    finally:
        os.umask(umask)
    assert [file.stat().st_mode & 0o777 for file in path.parent.iterdir()] == [0o600] * 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.write_text("\n"), "not a throttle database"),
        (lambda path: path.write_text("my notes\n" * 999), "not a throttle database"),
        (lambda path: sql(path, "CREATE TABLE states (a)"), "not a throttle database"),
        (lambda path: sql(path, FORMAT_1 + "PRAGMA user_version = 2"), "has format 2.*upgrade"),
    ],
)
def test_a_file_that_is_not_ours_to_write_is_named_and_left_alone(path, make, message):
    make(path)
    before = path.read_bytes()
    with pytest.raises(StoreError, match=f"limits.db .*{message}"):
        SQLiteStore(path).clear("")
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])


def test_a_missing_folder_is_named_and_works_once_made(tmp_path, caplog):
    limiter = limiter_on(tmp_path / "missing/limits.db")
    assert limiter.hit(RULE, "ann").reason == "store_error"
    assert f"create the folder {tmp_path}/missing" in caplog.text
    (tmp_path / "missing").mkdir()
    assert limiter.hit(RULE, "ann").reason == "ok"


def test_a_full_disk_is_named_and_loses_nothing(path, caplog):
    limiter = limiter_on(path)
    limiter.hit(RULE, "ann", cost=7)
    # SQLite reports its page limit just as it does a full disk.
    limiter.store._database._connection.execute("PRAGMA max_page_count = 1")
    assert any(limiter.hit(RULE, number).degraded for number in range(500))
    assert "limits.db: database or disk is full" in caplog.text
    assert limiter.hit(RULE, "ann").remaining == 92


def test_urls(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    urls = ["sqlite:///a b.db", f" SQLite:///{tmp_path}/a%20b.db?timeout=1\n"]
    limiters = [Limiter(limit="1/s", store=url) for url in urls]
    monkeypatch.chdir("/")
    assert [limiter.hit(RULE, "ann").remaining for limiter in limiters] == [99, 98]


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("sqlite://limits.db", "write sqlite:///relative.db"),
        ("sqlite:///", "name a file"),
        ("sqlite:///:memory:", 'use "memory://"'),
        ("sqlite:///a.db?mode=ro", "only options are ?timeout="),
        ("sqlite:///a.db?timeout=-1", "above 0"),
    ],
)
def test_a_bad_url(url, message):
    with pytest.raises(ConfigError, match=re.escape(message)):
        Limiter(limit="1/s", store=url)


# Written by format version 1. Every later release must open this as it is.
FORMAT_1 = """
PRAGMA application_id = 1953002100;
PRAGMA user_version = 1;
CREATE TABLE states (key TEXT PRIMARY KEY, state BLOB NOT NULL, expires INTEGER NOT NULL)
    WITHOUT ROWID;
CREATE INDEX by_expiry ON states (expires);
INSERT INTO states VALUES ('throttle:v1:{qsWupeM0yY67PrnF}:rule:3600000',
    X'c100000000006ddd000700', 7200000);
"""


def test_format_1(path):
    sql(path, FORMAT_1)
    assert limiter_on(path).hit(RULE, "ann").remaining == 92


@pytest.mark.parametrize(
    "make",
    [
        lambda: SQLiteStore("postgresql://app:hunter2@db/shop"),
        lambda: Limiter(store="sqlite://app:hunter2@/a.db"),
        lambda: Limiter(store="sqlite:///a.db?password=hunter2"),
    ],
)
def test_a_password_that_is_given_to_sqlite_is_not_repeated(make):
    with pytest.raises(ConfigError) as raised:
        make()
    assert "hunter2" not in str(raised.value)
