"""Our stores pass the conformance suite, and stores with known faults do not."""

import asyncio
import contextlib

import pytest

from throttle_core import Batch, MemoryStore, StoreError, advance
from throttle_core.testing import StoreConformance
from throttle_redis import RedisStore
from throttle_sqlite import SQLiteStore

from ..support.processes import free_port
from ..support.redis_servers import RedisServer, cluster_url


class TestMemory(StoreConformance):
    @pytest.fixture
    def store(self):
        return MemoryStore()


class TestSQLite(StoreConformance):
    @pytest.fixture
    def store(self, tmp_path):
        return SQLiteStore(tmp_path / "limits.db")

    @pytest.fixture
    def broken_store(self, tmp_path):
        return SQLiteStore(tmp_path / "no such folder" / "limits.db")


class TestRedis(StoreConformance):
    @pytest.fixture
    def store(self, shared_redis):
        return RedisStore(shared_redis.url, timeout=10)

    @pytest.fixture
    def broken_store(self):
        return RedisStore(f"redis://127.0.0.1:{free_port()}")


@pytest.mark.slow
class TestRedisAtLength(TestRedis):
    histories = 300  # This is what holds the Lua and the Python equal.


class TestRedisCluster(StoreConformance):
    @pytest.fixture
    def store(self, shared_cluster):
        return RedisStore(cluster_url(shared_cluster), timeout=10)


@pytest.fixture(scope="module")
def valkey():
    with RedisServer(binary="valkey-server") as server:
        yield server


class TestValkey(StoreConformance):
    @pytest.fixture
    def store(self, valkey):
        return RedisStore(valkey.url.replace("redis", "valkey"), timeout=10)


class NeverExpires(MemoryStore):
    """Keeps the states in a dict of its own, with no lock and no expiry."""

    def __init__(self):
        super().__init__()
        self.states = {}

    def get(self, keys, now):
        return [self.states.get(key) for key in keys]

    def apply(self, batch):
        outcome = advance(batch, self.get(batch.keys, batch.now))
        self.write(outcome.writes)
        return outcome

    def write(self, writes):
        self.states.update((key, state) for key, state, _ in writes)


class NotAtomic(NeverExpires):
    async def aapply(self, batch):
        outcome = advance(batch, self.get(batch.keys, batch.now))
        await asyncio.sleep(0)
        self.write(outcome.writes)
        return outcome


class NoLockBetweenProcesses(SQLiteStore):
    def apply(self, batch):
        outcome = advance(batch, self.get(batch.keys, batch.now))
        rows = [(key, state, batch.now + ttl) for key, state, ttl in outcome.writes]
        self._database.run(lambda db: db.executemany("REPLACE INTO states VALUES (?, ?, ?)", rows))
        return outcome


def test_the_suite_catches_a_store_that_processes_can_race(tmp_path):
    store = NoLockBetweenProcesses(tmp_path / "limits.db")
    with pytest.raises(AssertionError, match=r"not atomic: racing processes got \d+ past"):
        StoreConformance().test_is_exact_under_the_processes_that_share_it(store, "prefix-")


class ChargesPartOfABatch(MemoryStore):
    def apply(self, batch):
        outcome = advance(batch, self.get(batch.keys, batch.now))
        for key, change in zip(batch.keys, batch.changes, strict=True):
            super().apply(Batch([key], [change], batch.now))
        return outcome


class WritesOnlyIfAdmitted(MemoryStore):
    def apply(self, batch):
        outcome = advance(batch, self.get(batch.keys, batch.now))
        return super().apply(batch) if outcome.admitted else outcome


class ClearsTooMuch(MemoryStore):
    def clear(self, prefix):
        super().clear(prefix.partition("*")[0])


class CutsStates(NeverExpires):
    def write(self, writes):
        super().write((key, state[:25], ttl) for key, state, ttl in writes)


class DropsBriefWrites(NeverExpires):
    def write(self, writes):
        super().write((key, state, ttl) for key, state, ttl in writes if ttl >= 1000)


class SwallowsErrors(MemoryStore):
    def apply(self, batch):
        with contextlib.suppress(StoreError):
            return super().apply(batch)


def test_the_suite_catches_a_failure_that_is_no_store_error():
    class LetsItsOwnErrorOut(SQLiteStore):
        async def adelete(self, keys):
            raise OSError("unplugged")

    with pytest.raises(AssertionError, match=r"adelete\(\) must raise StoreError.*unplugged"):
        StoreConformance().test_reports_a_failure_as_a_store_error(LetsItsOwnErrorOut("/no/a.db"))


@pytest.mark.parametrize(
    ("faulty", "test", "arguments", "message"),
    [
        (NotAtomic, "is_exact_under_threads", (), r"not atomic: racing threads got \d+ past"),
        (NotAtomic, "is_exact_under_tasks", (), "not atomic: racing tasks got 80 past"),
        (ChargesPartOfABatch, "charges_all_of_a_batch_or_none", ("ab", 1), "part of a batch"),
        (ChargesPartOfABatch, "agrees_with_the_core_on_random_histories", (), "apply()"),
        (CutsStates, "keeps_the_largest_state_whole", (), "may have 100000 bytes"),
        (DropsBriefWrites, "gives_back_what_an_outcome_spent", (), "did not give the units back"),
        (SwallowsErrors, "works_on_after_an_error_in_the_middle_of_a_call", (), "must raise"),
        (NeverExpires, "forgets_a_state_when_its_time_is_up", (), "never expires"),
        (WritesOnlyIfAdmitted, "holds_a_ban_until_it_ends", (), "refused can have writes"),
        (ClearsTooMuch, "clears_one_namespace_only", ("a*",), "plain text, not a pattern"),
    ],
)
def test_the_suite_says_what_is_wrong_with_a_faulty_store(faulty, test, arguments, message):
    suite = StoreConformance()
    suite.seconds_to_expire = 0.05
    with pytest.raises(AssertionError, match=message):
        getattr(suite, f"test_{test}")(faulty(), "prefix-", *arguments)
