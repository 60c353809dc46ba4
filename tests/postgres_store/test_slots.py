"""A call that fails or is cancelled strands no slot, and frees nobody else's."""

import asyncio
import threading
from contextlib import ExitStack, suppress

import anyio
import psycopg
import pytest

from throttle_core import Limiter, StoreError

from ..support.postgres_servers import frozen
from ..support.processes import wait_until
from ..support.proxy import Proxy
from .calls import NOW, midway, spending, taking_a_slot, used


@pytest.fixture
def held(open_store):
    """Somebody else holds one slot, with the same expiry. This counts all that are held."""
    other = open_store()
    other.apply(taking_a_slot())
    return lambda: used(other, taking_a_slot())


def finish_cleanup(store):
    """A few releases that are known to be owed are made before the next call."""
    for _ in range(2):
        store.apply(spending("another key"))


@pytest.fixture
def proxied(shared_postgres, open_store):
    with Proxy(shared_postgres.port) as proxy:
        store = open_store(f"postgresql://postgres@127.0.0.1:{proxy.port}/postgres")
        yield proxy, store
        store.close()


@pytest.mark.parametrize("change", ["take", "release"])
@pytest.mark.parametrize("commit", ["made", "never arrives"])
def test_a_commit_that_is_never_confirmed(proxied, held, backends, change, commit):
    proxy, store = proxied
    batch = taking_a_slot() if change == "take" else store.apply(taking_a_slot()).undo()

    def cut_once_committed():
        wait_until(lambda: held() == (2 if change == "take" else 1), "the commit")
        proxy.delay = 0
        proxy.reset()

    def lose_the_reply():
        proxy.delay = 60
        threading.Thread(target=cut_once_committed).start()

    def cut_once_sent():
        proxy.requests_seen.wait(30)
        proxy.drops_requests = False
        proxy.reset()

    def lose_the_commit():
        proxy.drops_requests = True
        proxy.requests_seen.clear()
        threading.Thread(target=cut_once_sent).start()

    with pytest.raises(StoreError):
        store.apply(midway(batch, lose_the_reply if commit == "made" else lose_the_commit))
    wait_until(lambda: not backends("state <> 'idle'"), "the transaction to end")
    wait_until(lambda: held() == 1, "the release, with no other call to prompt it")
    finish_cleanup(store)
    assert held() == 1


def test_a_commit_that_is_made_long_after_the_connection_was_lost(proxied, held, backends):
    proxy, store = proxied
    with ExitStack() as thaw:

        def cut_once_sent():
            proxy.requests_seen.wait(30)
            proxy.reset()

        def freeze():
            thaw.enter_context(frozen(*backends("state = 'idle in transaction'")))
            proxy.requests_seen.clear()
            threading.Thread(target=cut_once_sent).start()

        with pytest.raises(StoreError):
            store.apply(midway(taking_a_slot(), freeze))
        finish_cleanup(store)
    wait_until(lambda: not backends("state <> 'idle'"), "the transaction to end")
    finish_cleanup(store)
    assert held() == 1


def test_a_release_that_meets_an_outage_is_made_afterwards(
    shared_postgres, open_store, held, table
):
    store = open_store()
    release = store.apply(taking_a_slot()).undo()
    shared_postgres.sql(f"ALTER TABLE {table} RENAME state_v1 TO away")
    with pytest.raises(StoreError):
        store.apply(release)
    shared_postgres.sql(f"ALTER TABLE {table} RENAME away TO state_v1")
    wait_until(lambda: held() == 1, "the release")
    finish_cleanup(store)
    assert held() == 1


def test_a_cancelled_settlement_is_still_made(shared_postgres, open_store, table):
    store = open_store()
    refund = store.apply(spending("a")).undo()

    async def cancel():
        task = asyncio.create_task(store.aapply(refund))
        await asyncio.sleep(0)
        task.cancel()

    with psycopg.connect(shared_postgres.url) as blocker:
        blocker.execute(f"LOCK TABLE {table}")
        asyncio.run(cancel())
    assert used(store, spending("a")) == 0


@pytest.mark.parametrize("how", ["once", "twice", "at every await"])
def test_an_asettle_in_a_finally_survives_cancellation(shared_postgres, open_store, table, how):
    limiter = Limiter(limit="100/day", store=open_store(), clock=lambda: NOW / 1000)
    decision = limiter.hit("default", "a", cost=50)

    async def serve():
        with anyio.CancelScope() as scope:
            try:
                scope.cancel() if how == "at every await" else asyncio.current_task().cancel()
                await asyncio.Event().wait()
            finally:
                if how == "twice":
                    asyncio.current_task().cancel()
                await limiter.asettle(decision, 7)

    with psycopg.connect(shared_postgres.url) as blocker, suppress(asyncio.CancelledError):
        if how != "once":  # The loop is then closed before the settlement can be made.
            blocker.execute(f"LOCK TABLE {table}")
        asyncio.run(serve())
    assert limiter.peek("default", "a").remaining == 93


@pytest.mark.parametrize("when", ["before the read", "before the commit", "after the answer"])
def test_a_cancelled_call_gives_its_slot_back(
    shared_postgres, open_store, held, backends, table, when
):
    store, is_midway, may_go_on = open_store(), threading.Event(), threading.Event()

    async def cancel(blocker):
        batch = midway(taking_a_slot(), lambda: is_midway.set() or may_go_on.wait(30))
        task = asyncio.create_task(store.aapply(batch))
        await asyncio.sleep(0)
        wait_until(lambda: backends("wait_event_type = 'Lock'"), "the call to be sent")
        if when != "before the read":
            blocker.commit()
            assert is_midway.wait(30)
        if when == "after the answer":  # The loop is blocked, so the task does not see it.
            may_go_on.set()
            finish_cleanup(store)
            assert held() == 2
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    with psycopg.connect(shared_postgres.url) as blocker:
        blocker.execute(f"LOCK TABLE {table}")
        asyncio.run(cancel(blocker))
    may_go_on.set()
    finish_cleanup(store)
    assert held() == 1


def test_many_owed_releases_do_not_fill_the_servers_lock_table(shared_postgres, open_store, table):
    store, keys = open_store(), [f"slots:{number}" for number in range(150)]
    takes = [spending(key, limit=5, kind="spend-places") for key in keys]
    releases = [store.apply(take).undo() for take in takes]
    shared_postgres.sql(
        f"CREATE TABLE {table}_locks (held int);"
        f"CREATE FUNCTION {table}() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN"
        f" INSERT INTO {table}_locks SELECT count(*) FROM pg_locks"
        " WHERE pid = pg_backend_pid() AND locktype = 'advisory' AND mode = 'ExclusiveLock';"
        " RETURN NULL; END $$;"
        f"CREATE TRIGGER counter AFTER INSERT ON {table} EXECUTE FUNCTION {table}();"
        f"ALTER TABLE {table} RENAME state_v1 TO away"
    )

    async def release_all():
        return await asyncio.gather(*map(store.aapply, releases), return_exceptions=True)

    assert {type(result) for result in asyncio.run(release_all())} == {StoreError}
    shared_postgres.sql(f"ALTER TABLE {table} RENAME away TO state_v1")
    store.close()
    assert {used(store, take) for take in takes} == {0}
    assert shared_postgres.sql(f"SELECT max(held) <= 64 FROM {table}_locks") == [(True,)]
