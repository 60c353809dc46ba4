"""The default store, in a process that is a server and in one that is not."""

import asyncio
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

import pytest
import trio
from webtest import TestApp as Client

from throttle_core import Batch, Change, Limiter, Rule, wrap
from throttle_core.testing import StoreConformance
from throttle_host import HostStore, _database, _handles, _waiting

from ..support.processes import wait_until

RULE = Rule("5/hour", name="login")


class TestInAServer(StoreConformance):
    @pytest.fixture
    def store(self, become_a_server):
        become_a_server()
        store = HostStore()
        assert store.server
        return store


class TestOutsideAServer(StoreConformance):
    histories = 5

    @pytest.fixture
    def store(self, shared_memory):
        return HostStore()


def count_passed(limiter, key="ann"):
    return sum(limiter.hit(RULE, key).allowed for _ in range(7))


def test_a_process_that_only_listens_is_no_server_and_leaves_no_file(shared_memory):
    with socket.create_server(("127.0.0.1", 0)):
        limiter = Limiter()
        assert count_passed(limiter) == 5
        assert (limiter.store.server, list(shared_memory.iterdir())) == (None, [])


def test_an_operators_calls_say_when_they_reach_only_this_process(become_a_server, caplog):
    banning = Rule("5/hour", name="banning", ban="1h")
    for limiter in Limiter(controls=True), Limiter(store="memory://", controls=True):
        limiter.reset(banning, "ann")
        limiter.ban(banning, "ann", "1h")
        limiter.controls.remove(limiter.controls.block("203.0.113.9", duration="1h").id)
    become_a_server()
    Limiter().reset(banning, "ann")
    assert [message.partition(",")[0] for message in caplog.messages] == [
        "limiter.reset() reaches only this process",
        "limiter.ban() reaches only this process",
        "limiter.controls.block() reaches only this process",
        "limiter.controls.remove() reaches only this process",
    ]


def test_a_calendar_rule_in_a_server_says_once_that_a_restart_forgets_it(become_a_server, caplog):
    monthly = Rule("5/month", name="monthly", algorithm="calendar")
    Limiter().hit(monthly, "ann")
    become_a_server()
    for limiter in Limiter(), Limiter(store="memory://"):
        for rule in RULE, monthly, monthly.replace(cost=2):
            limiter.hit(rule, "ann")
    assert [text.partition(",")[0] for text in caplog.messages] == [
        "Rule 'monthly' counts by the calendar"
    ]


def test_a_plan_has_its_overage_and_reports_each_threshold_once(become_a_server):
    become_a_server()
    plan = Rule("10/month", name="plan", algorithm="calendar", overage=2, notify_at="80%, 100%")
    told = []
    limiter = Limiter(clock=lambda: 0, on_threshold=lambda quota, percent: told.append(percent))
    assert limiter.store.server
    for _ in range(2):
        assert sum(limiter.hit(plan, "acme").allowed for _ in range(15)) == 12
        limiter.reset(plan, "acme")
    assert told == [80, 100] * 2


def test_workers_with_no_socket_to_be_known_by_are_warned_of(shared_memory, caplog):
    def app(environ, start_response):
        start_response("200 OK", [("Content-Type", "text/plain")])
        return []

    for store in None, "memory://":
        client = Client(wrap(app, limit="9/hour", store=store))
        for _ in range(2):
            client.get("/", extra_environ={"wsgi.multiprocess": True, "REMOTE_ADDR": "192.0.2.1"})
    assert ["each counts alone" in message for message in caplog.messages] == [True]


def test_two_limiters_that_are_alike_count_apart(become_a_server):
    become_a_server()
    assert [count_passed(Limiter()) for _ in range(2)] == [5, 5]


def test_two_apps_in_files_of_one_name_count_apart(become_a_server, tmp_path):
    become_a_server()
    modules = [{"Limiter": Limiter}, {"Limiter": Limiter}]
    for folder, module in zip("ab", modules, strict=True):
        exec(compile("limiter = Limiter()", tmp_path / folder / "wsgi.py", "exec"), module)
    assert [count_passed(module["limiter"]) for module in modules] == [5, 5]


def test_what_was_counted_before_the_first_client_stays_counted(become_a_server):
    limiter = Limiter()
    limiter.hit(RULE, "ann", cost=3)
    become_a_server()
    assert (count_passed(limiter), bool(limiter.store.server)) == (2, True)


def test_looking_for_the_server_leaves_the_apps_sockets_as_they_are(become_a_server):
    become_a_server()
    with socket.socket() as blocking:
        socket.setdefaulttimeout(5)
        try:
            assert Limiter().store.server
        finally:
            socket.setdefaulttimeout(None)
        assert os.get_blocking(blocking.fileno())


def test_what_was_planted_is_not_used_and_does_not_stop_the_sharing(
    become_a_server, shared_memory, tmp_path
):
    planted = [shared_memory / f"throttle-{os.geteuid()}-{number}" for number in range(4)]
    planted[0].write_text("a file")
    tmp_path.chmod(0o700)
    planted[1].symlink_to(tmp_path)
    planted[2].mkdir()
    planted[2].chmod(0o777)
    planted[3].mkdir(0o700)
    if os.geteuid() == 0:
        os.chown(planted[3], 65534, 65534)
    else:  # Only root can give a folder away.
        planted[3].chmod(0o750)
    become_a_server()
    limiter = Limiter()
    assert (count_passed(limiter), bool(limiter.store.server)) == (5, True)
    made = list(shared_memory.glob("*/*"))
    assert {path.parent.name for path in made} == {f"throttle-{os.geteuid()}-4"}
    assert {path.stat().st_mode & 0o777 for path in made} == {0o600}


@pytest.mark.parametrize("fault", ["no lmdb", "no folder", "a damaged file", "not linux"])
def test_if_it_cannot_be_set_up_it_counts_in_memory_and_says_why(
    become_a_server, shared_memory, monkeypatch, caplog, fault
):
    become_a_server()
    if fault == "no lmdb":
        monkeypatch.delitem(sys.modules, "throttle_host._database")
        monkeypatch.delitem(sys.modules, "throttle_host._handles")
        monkeypatch.setitem(sys.modules, "lmdb", None)
    elif fault == "no folder":
        monkeypatch.setattr("throttle_host._files.SHARED_MEMORY", os.devnull)
    elif fault == "not linux":
        monkeypatch.setattr(sys, "platform", "darwin")
        monkeypatch.setitem(sys.modules, "uwsgi", sys)
    else:
        assert Limiter().store.server
        _handles.close_all()
        next(shared_memory.glob("*/*.lmdb")).write_bytes(b"x" * 10_000)
    assert count_passed(Limiter(on_store_error="deny")) == 5
    assert ["cannot share their counts" in message for message in caplog.messages] == [True]


def test_it_imports_and_counts_with_neither_fcntl_nor_lmdb():
    program = """
import sys
sys.modules["fcntl"] = sys.modules["lmdb"] = None
import throttle_core
sys.platform = "darwin"
limiter = throttle_core.Limiter(limit="1/hour")
print([bool(limiter.hit("default", "ann")) for _ in range(2)], limiter.store)
"""
    output = subprocess.check_output([sys.executable, "-c", program], stderr=subprocess.STDOUT)
    assert output == b"[True, False] <HostStore of this process>\n"


def test_a_file_in_the_place_of_a_deleted_folder_does_not_stop_the_sharing(limiter, shared_memory):
    assert count_passed(limiter) == 5
    shutil.rmtree(folder := next(shared_memory.iterdir()))
    folder.write_text("planted")
    wait_until(lambda: limiter.peek(RULE, "ann") and list(shared_memory.glob("*/*")), "new files")
    assert not limiter.hit(RULE, "ann").degraded


def test_files_that_are_deleted_are_made_again(become_a_server, shared_memory):
    become_a_server()
    limiter = Limiter()
    assert count_passed(limiter) == 5
    for file in shared_memory.glob("*/*"):
        file.unlink()
    wait_until(lambda: limiter.peek(RULE, "ann").remaining == 5, "new files")
    assert (len(list(shared_memory.glob("*/*"))), len(limiter.store.list_servers())) == (2, 1)


@pytest.mark.parametrize("rate", ["5/hour", pytest.param("1000/hour", marks=pytest.mark.slow)])
def test_a_full_store_stays_in_bounds_and_keeps_those_that_have_used_most(
    become_a_server, shared_memory, monkeypatch, caplog, rate
):
    monkeypatch.setattr(_database, "SIZE", size := 1024 * 1024)
    become_a_server()
    guarded, flooded, banning = (
        Limiter(controls=True),
        Limiter(),
        RULE.replace(ban="1h", name="ban"),
    )
    guarded.controls.block("192.0.2.1", duration="1h")
    guarded.ban(banning, "banned", "1h")
    for client in range(100):
        guarded.hit(RULE, client, cost=5)
    flood = Rule(rate, name="flood")
    repeats = 1 if rate == "5/hour" else 20  # Then each state grows to some hundred bytes.
    decisions = [
        flooded.hit(flood, number // repeats, now=number / 1000)
        for number in range(12_000 if repeats == 1 else 45_000)
    ]
    assert not any(each.degraded for each in decisions)
    assert not any(guarded.peek(RULE, client) for client in range(100))
    assert (guarded.peek(banning, "banned").reason, len(guarded.controls.list())) == ("banned", 1)
    assert count_passed(flooded, "new") == 5
    assert next(shared_memory.glob("*/*.lmdb")).stat().st_size <= size
    assert ["default store is full" in message for message in caplog.messages] == [True]


HOLD = """
import fcntl, sys
file = open(sys.argv[1], "r+")
fcntl.lockf(file, fcntl.LOCK_EX, 1)
print(flush=True)
sys.stdin.read()
"""


@contextmanager
def locked_by_another_process(shared_memory):
    command = [sys.executable, "-c", HOLD, next(shared_memory.glob("*/*.lock"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        yield holder


@pytest.fixture
def limiter(become_a_server, monkeypatch):
    monkeypatch.setattr(_waiting, "TIMEOUT", 60)  # A slow machine must not pass for an outage.
    become_a_server()
    made = Limiter()
    assert made.store.server
    return made


def test_a_call_that_finds_the_lock_free_does_not_suspend(limiter):
    with pytest.raises(StopIteration) as done:
        limiter.ahit(RULE, "ann").send(None)
    assert done.value.value.remaining == 4


def test_a_call_that_must_wait_leaves_asyncio_running(limiter, shared_memory):
    async def main(holder):
        waiting = asyncio.create_task(limiter.ahit(RULE, "ann"))
        for _ in range(20):
            await asyncio.sleep(0)
        assert not waiting.done()
        holder.stdin.close()
        return await waiting

    with locked_by_another_process(shared_memory) as holder:
        decision = asyncio.run(main(holder))
    assert (decision.remaining, decision.degraded) == (4, False)


def test_a_call_that_must_wait_leaves_trio_running(limiter, shared_memory):
    async def unlock(holder):
        await trio.sleep(0.01)
        holder.stdin.close()

    async def main(holder):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(unlock, holder)
            return await limiter.ahit(RULE, "ann")

    with locked_by_another_process(shared_memory) as holder:
        decision = trio.run(main, holder)
    assert (decision.remaining, decision.degraded) == (4, False)


def test_a_call_that_is_cancelled_while_it_waits_leaks_no_slot(limiter, shared_memory):
    slot = Rule("1 at once", name="slot")

    async def main(holder):
        waiting = asyncio.create_task(limiter.ahit(slot, "ann"))
        await asyncio.sleep(0)
        waiting.cancel()
        holder.stdin.close()
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others)
        return await limiter.apeek(slot, "ann")

    with locked_by_another_process(shared_memory) as holder:
        assert asyncio.run(main(holder)).remaining == 1


def test_after_the_timeout_every_rule_counts_locally(limiter, shared_memory, monkeypatch):
    monkeypatch.setattr(_waiting, "TIMEOUT", 0.02)
    assert count_passed(limiter, "refused before") == 5
    with locked_by_another_process(shared_memory):
        assert (count_passed(limiter), limiter.peek(RULE, "ann").degraded) == (5, True)
        assert not limiter.peek(RULE, "refused before")


def test_a_call_that_interrupts_another_in_its_thread_times_out_once(limiter, monkeypatch):
    """As a signal handler's does, or a finalizer's."""
    monkeypatch.setattr(_waiting, "TIMEOUT", 0.5)
    due, seen = [True], []

    class Interrupting(list):
        def __iter__(self):
            if due and due.pop():
                seen.append(limiter.hit(RULE, "ann").degraded)
            return super().__iter__()

    # Were the timeout paid for each of its 250 attempts, this would take two minutes.
    limiter.store.apply(Batch(["key"], Interrupting([Change("spend", "rule", 1000, 1, 1)]), 0))
    assert seen == [True]
