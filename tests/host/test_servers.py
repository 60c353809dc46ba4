"""With no `store=`, the workers of a real server share one limit."""

import os
import signal
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx
import pytest

from ..support.processes import listening, wait_until
from .servers import COMMANDS, GUNICORN, read_state, serve, throttle

pytestmark = pytest.mark.usefixtures("shared_memory")
LIMIT, APP = 20, "tests.host.apps:wsgi"
slow = pytest.mark.slow


def list_files(shared_memory):
    return sorted(file.suffix for file in shared_memory.glob("*/*"))


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[slow] * (name not in ("gunicorn", "uvicorn"))) for name in COMMANDS],
)
def test_exactly_the_limit_gets_through(name, shared_memory):
    with serve(COMMANDS[name]) as server:
        assert server.count_admitted() == LIMIT
        assert "counts alone" not in server.output()
    assert list_files(shared_memory) == [".lmdb", ".lock"]


@slow
@pytest.mark.parametrize("name", ["gunicorn", "gunicorn --preload"])
def test_what_the_app_did_at_import_holds(name):
    with serve(COMMANDS[name]) as server:
        blocked = [server.get("/free", **{"X-Forwarded-For": "192.0.2.66"}) for _ in range(6)]
        assert {reply.status for reply in blocked} == {403}


@slow
@pytest.mark.parametrize("option", ["", "--reuse-port"])
def test_counts_survive_the_recycling_of_the_only_worker(option):
    with serve(f"{GUNICORN} --workers 1 --preload --max-requests 7 {option}") as server:
        replies = []

        def ask():
            with suppress(
                ConnectionError
            ):  # With --reuse-port, nobody listens between two workers.
                replies.append(server.get("/"))
            return len(replies) == 30

        wait_until(ask, "30 replies", 60)
    assert len({reply.worker for reply in replies}) > 2
    assert sum(reply.status == 200 for reply in replies) == LIMIT


@slow
@pytest.mark.parametrize("name", ["gunicorn", "gunicorn --reuse-port"])
def test_counts_survive_a_reload_and_a_new_start_begins_from_zero(name):
    with serve(COMMANDS[name]) as server:
        assert server.count_admitted() == LIMIT
        old = {reply.worker for _, reply in server.flood(["/free"] * 16)}
        os.kill(server.find_master(), signal.SIGHUP)
        wait_until(lambda: {*map(read_state, old)} == {"Z"}, "the old workers to end", 60)

        def ask():
            with suppress(ConnectionError):
                return server.get("/")

        assert wait_until(ask, "a new worker").status == 429
    # That server was killed, so its files are still there.
    wait_until(lambda: not listening(server.port), "the old server to end")
    with serve(COMMANDS[name], server.port) as server:
        assert server.count_admitted() == LIMIT


@slow
def test_what_a_reloaded_app_does_at_import_holds_too():
    with serve(f"{GUNICORN} --workers 1") as server:
        old = server.get("/free").worker
        os.kill(server.find_master(), signal.SIGHUP)
        wait_until(lambda: read_state(old) == "Z", "the old worker to end", 60)
        # Each import blocks the same address, and a key of its own.
        assert server.get("/controls").text == "3"


@slow
def test_a_process_that_a_worker_forks_shares_its_counts():
    with serve(f"{GUNICORN} --workers 1") as server:
        assert [server.get("/fork").text for _ in range(2)] == ["1", "0"]
        assert "counts alone" not in server.output()


@slow
def test_every_address_of_a_server_has_the_same_counts(tmp_path):
    path = str(tmp_path / "app.sock")
    with serve(f"{GUNICORN} --bind unix:{path}") as server:
        transport = httpx.HTTPTransport(uds=path)
        with httpx.Client(transport=transport, headers={"X-Forwarded-For": "127.0.0.1"}) as client:
            assert [client.get("http://app/", timeout=60).status_code for _ in range(5)] == [
                200
            ] * 5
        assert server.count_admitted() == LIMIT - 5


@slow
def test_a_server_that_stops_leaves_no_file(shared_memory):
    with serve(f"{GUNICORN} --workers 1") as server:
        server.get("/")
        assert list_files(shared_memory) == [".lmdb", ".lock"]
        server.stop()
    assert "no running server" in throttle("status", APP, "home", "--address", "127.0.0.1")[1]
    assert list_files(shared_memory) == []


@slow
def test_a_worker_that_is_killed_in_a_call_blocks_nobody():
    with serve(f"{GUNICORN} --preload") as server:
        assert [server.get("/").status for _ in range(5)] == [200] * 5
        for _ in range(3):
            with pytest.raises(ConnectionError):
                server.get("/signal/SIGKILL")
            assert server.get("/degraded").text == "False"
        assert server.count_admitted() == LIMIT - 5


@slow
def test_a_worker_that_is_stopped_in_a_call_leaves_the_other_counting_locally():
    with serve(f"{GUNICORN} --preload") as server, ThreadPoolExecutor(1) as thread:
        workers = {reply.worker for _, reply in server.flood(["/free"] * 16)}
        stalled = thread.submit(server.get, "/signal/SIGSTOP")
        (stopped,) = wait_until(lambda: [n for n in workers if read_state(n) == "T"], "a stop")
        try:
            statuses = Counter(server.get("/").status for _ in range(LIMIT + 5))
        finally:
            os.kill(stopped, signal.SIGCONT)
        assert (statuses, stalled.result().status) == ({200: LIMIT, 429: 5}, 200)
        assert "holding the counts locked" in server.output()
        wait_until(
            lambda: server.flood(["/degraded"] * 8) and "is back" in server.output(),
            "the store to be back",
        )


@slow
@pytest.mark.parametrize(("name", "end"), [("gunicorn", ""), ("uvicorn", "/")])
def test_limiters_that_are_made_in_any_order_are_kept_apart(name, end):
    with serve(COMMANDS[name]) as server:
        one, another = f"/late/one{end}", f"/late/another{end}"
        first = server.get(one)
        # The other worker is asked for the second limiter before it has made the first.
        replies = server.flood([another] * 16)
        assert sum(reply.status == 200 for _, reply in replies) == 3
        replies = server.flood([one] * 16)
        assert (first.status, sum(reply.status == 200 for _, reply in replies)) == (200, 2)


@slow
def test_the_command_finds_a_server_and_two_servers_count_apart():
    asked = APP, "home", "--address", "127.0.0.1"
    with serve(f"{GUNICORN} --preload") as server:
        assert server.count_admitted() == LIMIT
        code, output = throttle("status", *asked)
        assert (code, "would be refused" in output) == (0, True)
        assert f"Server: 127.0.0.1:{server.port}" in output
        assert "ends with this server" in throttle("block", APP, "192.0.2.9", "--for", "1h")[1]
        wait_until(
            lambda: server.get("/free", **{"X-Forwarded-For": "192.0.2.9"}).status == 403, "403"
        )

        with serve(f"{GUNICORN} --preload") as other:
            assert other.count_admitted() == LIMIT
            code, output = throttle("reset", *asked)
            assert code == 1
            assert all(f"127.0.0.1:{each.port}" in output for each in (server, other))
            assert throttle("reset", *asked, "--server", f" localhost:{other.port} ")[0] == 0
            wait_until(lambda: other.get("/").status == 200, "the reset")
            assert server.get("/").status == 429
