"""The monitor "top" never harms the app: not in an outage, after a fork, or at its exit."""

import gc
import subprocess
import sys
import textwrap
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest

from throttle_core import Limiter, RequestInfo, Rule, StoreError, header
from throttle_monitor import top

from .traffic import A, B, WatchedStore, counts, send


def run_python(source, *arguments):
    command = [sys.executable, "-c", textwrap.dedent(source), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_nothing_starts_or_is_written_before_the_first_decision(worker, publish):
    limiter = worker(limit="9/hour", store=(store := WatchedStore()))
    assert (store.calls, publish.list_threads()) == (0, [])
    limiter.peek("default", A)
    top(limiter)
    assert (store.keys_seen, publish.list_threads()) == (set(), [])


def test_the_plugin_imports_no_metrics_library():
    source = """
        import sys, throttle_core
        before = set(sys.modules)
        import throttle_monitor._plugin
        print(*{name.partition(".")[0] for name in set(sys.modules) - before})
    """
    assert set(run_python(source)) - sys.stdlib_module_names == {"throttle_monitor"}


def test_an_idle_thread_ends_and_the_next_request_starts_another(worker, publish):
    limiter = worker(limit="9/hour")
    for total in 1, 2:
        send(limiter, A)
        publish()
        assert (counts(limiter), len(publish.list_threads())) == ({A: total}, 1)
        publish()
        assert publish.list_threads() == []


def test_an_idle_limiter_is_freed(publish):
    send(limiter := Limiter(limit="9/hour", monitor="top"), A)
    reference = weakref.ref(limiter)
    del limiter
    publish()
    publish()
    gc.collect()
    assert reference() is None


def test_it_keeps_no_request_and_no_decision(worker):
    class Environ(dict):
        pass

    limiter = worker(rules=Rule("1/hour", name="r", key=header("key")), blocklist=B)
    gc.disable()
    try:
        for address in A, A, B:
            raw = Environ()
            decision = limiter.decide(RequestInfo("GET", "/", address, {"key": "k"}, "", raw), 0)
            references = weakref.ref(raw), weakref.ref(decision)
            del raw, decision
            assert [each() for each in references] == [None, None]
    finally:
        gc.enable()


def test_threads_lose_no_count(worker, publish):
    limiter = worker(limit="9/hour")
    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(send, limiter, A, 2000) for _ in range(4)]
        while not all(job.done() for job in jobs):
            publish()
    publish()
    assert [(row.requests, row.refused) for row in top(limiter)] == [(8000, 7991)]


def test_counts_wait_for_the_end_of_an_outage(worker, publish, clock, caplog):
    limiter = worker(limit="9/hour", store=(store := WatchedStore()), on_store_error="local")
    send(limiter, A, 2)
    store.fail()
    for _ in range(3):
        assert send(limiter, A)[0].degraded
        publish()
    with pytest.raises(StoreError):
        top(limiter)
    assert sum("cannot publish" in message for message in caplog.messages) == 1
    store.recover()
    publish()
    assert counts(limiter) == {A: 5}


def test_a_long_outage_holds_only_fifteen_minutes_by_the_minute(worker, publish, clock):
    limiter = worker(limit="9/second", store=(store := WatchedStore()), on_store_error="local")
    store.fail()
    for _ in range(40):
        clock.advance(60)
        send(limiter, A)
        publish()
    store.recover()
    publish()
    assert (counts(limiter, since="15m"), len(store.shared)) == ({A: 16}, 2 * (16 + 2))
    assert counts(limiter, since="1h") == {A: 40}


def test_a_write_whose_reply_is_lost_is_not_counted_twice(worker, publish):
    class LosesReplies(WatchedStore):
        loses = False

        def apply(self, batch):
            outcome = super().apply(batch)
            if self.loses:
                raise StoreError("timed out")
            return outcome

    limiter = worker(limit="9/hour", store=(store := LosesReplies()))
    for loses in False, True, False:
        send(limiter, A)
        store.loses = loses
        publish()
        store.loses = False
    assert counts(limiter) == {A: 3}


def test_a_request_does_not_wait_for_a_publication_that_hangs(worker, publish):
    is_hanging, may_go_on = threading.Event(), threading.Event()

    class Hangs(WatchedStore):
        def get(self, keys, now):
            is_hanging.set()
            assert may_go_on.wait(30)
            return super().get(keys, now)

    send(limiter := worker(limit="9/hour", store=Hangs()), A)
    with ThreadPoolExecutor() as pool:
        turn = pool.submit(publish)
        assert is_hanging.wait(30)
        assert all(send(limiter, A, 2))
        assert not turn.done()
        may_go_on.set()
    publish()
    assert counts(limiter) == {A: 3}


def test_a_thread_that_cannot_start_fails_no_request_and_is_tried_again(
    worker, publish, monkeypatch, clock, caplog
):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    limiter = worker(limit="9/hour")
    with monkeypatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        assert all(send(limiter, B, 3))
    assert len(caplog.records) == 1
    clock.advance(60)
    send(limiter, A)
    publish()
    assert counts(limiter)[A] == 1


def test_a_store_that_hangs_does_not_prevent_the_exit():
    source = """
        import threading
        from throttle_core import Limiter, MemoryStore
        from throttle_monitor import _recorder

        class Hangs(MemoryStore):
            def get(self, keys, now):
                is_hanging.set()
                threading.Event().wait()

        is_hanging, _recorder.PUBLISH_EVERY = threading.Event(), 0.01
        _recorder.LONGEST_EXIT = 0.01
        Limiter(limit="9/hour", store=Hangs(), monitor="top").hit("default", "203.0.113.9")
        print(is_hanging.wait(30))
    """
    assert run_python(source) == ["True"]


def test_a_store_that_is_down_is_asked_once_at_the_exit():
    source = """
        from throttle_core import Limiter, MemoryStore, StoreError
        from throttle_monitor import _recorder

        class Down(MemoryStore):
            def get(self, keys, now):
                print("asked")
                raise StoreError("timed out")

        _recorder.PUBLISH_EVERY = _recorder.LONGEST_EXIT = 3600
        Limiter(limit="9/hour", store=Down(), monitor="top").hit("default", "203.0.113.9")
    """
    assert run_python(source) == ["asked"]


def test_each_process_publishes_its_own_counts_as_it_ends(tmp_path):
    source = """
        import multiprocessing, os, sys
        from throttle_core import Limiter
        from throttle_monitor import _recorder

        def hit(times):
            for _ in range(times):
                limiter.hit("default", "203.0.113.9")

        _recorder.PUBLISH_EVERY = _recorder.LONGEST_EXIT = 3600
        limiter = Limiter(limit="999/hour", store=sys.argv[1], monitor="top")
        hit(100)
        if os.fork() == 0:
            sys.exit(hit(20))
        os.wait()
        child = multiprocessing.get_context("fork").Process(target=hit, args=[3])
        child.start()
        child.join()
    """
    run_python(source, store := f"sqlite:///{tmp_path}/limits.db?timeout=30")
    reader = Limiter(store=store)
    assert counts(reader) == {A: 123}
    reader.close()
