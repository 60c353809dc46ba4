"""The Redis store."""

from collections.abc import Sequence
from functools import partial
from operator import attrgetter

import redis
import redis.asyncio

from throttle_core import Batch, ConfigError, Outcome, advance
from throttle_core.serving import apply_or_undo, choose_timeout, require_loop

from . import _operations as operations
from ._async_driver import AsyncDriver
from ._settings import DEFAULT_TIMEOUT, is_async, read_client, read_url
from ._sync_driver import SyncDriver

AsyncClient = redis.asyncio.Redis | redis.asyncio.RedisCluster

_get_action = attrgetter("action")


class RedisStore:
    """A store that shares one limit between servers, through Redis or Valkey.

    The store opens connections of its own, at first use. From a redis-py client it copies only the
    address, database, credentials, name, keep-alive and TLS settings.

    Examples:
        ```python
        store = RedisStore("redis://cache:6379/0", timeout=0.1)
        limiter = Limiter(limit="100/minute", store=store)
        ```
    """

    def __init__(
        self,
        client: str | redis.Redis | redis.RedisCluster | AsyncClient,
        async_client: AsyncClient | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        """Check the settings, without connecting.

        Args:
            client: A URL, or a redis-py client: sync or async, plain, cluster or from Sentinel's
                `master_for`. One client serves both sync and async code.
            async_client: The client for async code. It is needed only if `client` has a connection
                class or connect function of its own, or a TLS option that async redis-py lacks.
            timeout: The seconds that a whole call may take. The default is the URL's
                `?throttle_timeout=` or `?timeout=`, or else 0.25.

        Raises:
            ConfigError: The URL, a client or the timeout cannot be used.
        """
        if isinstance(client, str):
            self._topology, dialers, timeout = read_url(client, timeout)
        else:
            timeout = choose_timeout(timeout, {}, DEFAULT_TIMEOUT)
            self._topology, dialers = read_client(client, timeout)
        for_sync, for_async = dialers, dialers.counterpart()
        if is_async(client):
            for_sync, for_async = for_async, for_sync
        if async_client is not None:
            if is_async(client) or isinstance(client, str) or not is_async(async_client):
                raise ConfigError("pass two clients as RedisStore(sync_client, async_client)")
            _, for_async = read_client(async_client, timeout)
        send_release = partial(operations.send_release, self._topology)
        self._sync = SyncDriver(for_sync, timeout, send_release)
        self._async = AsyncDriver(for_async, timeout, send_release)

    def __repr__(self) -> str:
        """Name the servers, without any password."""
        return f"<RedisStore for {self._topology}>"

    def apply(self, batch: Batch) -> Outcome:
        """Make all of a batch's changes or none, in one script call that is never sent twice.

        Keys in different hash slots of a cluster are charged one hash slot at a time, and refunded
        if a later one refuses.

        Args:
            batch: The keys, the change to make to each, and the time.

        Returns:
            What `advance` makes of the batch and the states that Redis held before it.

        Raises:
            StoreError: Redis failed, or did not answer within the timeout. The changes may
                still be made. If they take concurrency slots, the store gives those back.
        """
        steps = operations.apply(self._topology, batch, self._sync.owe)
        return advance(batch, self._sync.run(steps))

    def get(self, keys: Sequence[str], now: int) -> list[bytes | None]:
        """Read the states of some keys, and change nothing.

        Args:
            keys: The keys to read.
            now: The limiter's time in milliseconds. Redis expires keys by its own clock.

        Returns:
            The state of each key, in order, or None for a key that has none.

        Raises:
            StoreError: Redis failed, or did not answer within the timeout.
        """
        return self._sync.run(operations.get(self._topology, keys, now))

    def delete(self, keys: Sequence[str]) -> None:
        """Delete some keys, whether or not they exist.

        Args:
            keys: The keys to delete.

        Raises:
            StoreError: Redis failed, or did not answer within the timeout.
        """
        self._sync.run(operations.delete(self._topology, keys))

    def clear(self, prefix: str) -> None:
        """Delete every key that starts with a prefix, on every primary.

        This scans the whole database, and each step of the scan gets a timeout of its own.

        Args:
            prefix: Plain text, not a pattern.

        Raises:
            StoreError: Redis failed, did not answer in time, or has no `SCAN`.
        """
        self._sync.run(operations.clear(self._topology, prefix), in_one_timeout=False)

    def close(self) -> None:
        """Close the connections of sync code. The next call opens new ones.

        If slots are still to be given back after a timeout, this waits up to one timeout for that.
        """
        self._sync.close()

    async def aapply(self, batch: Batch) -> Outcome:
        """Do what `apply` does, without blocking the event loop."""
        if "settle" in map(_get_action, batch.changes):
            # An `asettle` in a `finally` is carried out even though its task is being cancelled.
            return await apply_or_undo(require_loop("Redis"), self._aapply, batch)
        return await self._aapply(batch)

    async def aget(self, keys: Sequence[str], now: int) -> list[bytes | None]:
        """Do what `get` does, without blocking the event loop."""
        return await self._async.run(operations.get(self._topology, keys, now))

    async def adelete(self, keys: Sequence[str]) -> None:
        """Do what `delete` does, without blocking the event loop."""
        await self._async.run(operations.delete(self._topology, keys))

    async def aclear(self, prefix: str) -> None:
        """Do what `clear` does, without blocking the event loop."""
        await self._async.run(operations.clear(self._topology, prefix), in_one_timeout=False)

    async def aclose(self) -> None:
        """Do what `close` does, and close the running event loop's connections too."""
        await self._async.close()
        self._sync.close()

    async def _aapply(self, batch: Batch) -> Outcome:
        steps = operations.apply(self._topology, batch, self._async.owe)
        return advance(batch, await self._async.run(steps))
