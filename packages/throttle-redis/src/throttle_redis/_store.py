"""The Redis store."""

import asyncio
from collections.abc import Sequence

import redis
import redis.asyncio

from throttle_core import Batch, ConfigError, Outcome
from throttle_core.serving import apply_or_undo

from . import _operations as operations
from ._awaiting import AwaitingDriver
from ._blocking import BlockingDriver
from ._clients import is_async, read_client
from ._urls import checked_timeout, read_url

AsyncClient = redis.asyncio.Redis | redis.asyncio.RedisCluster


class RedisStore:
    """One limit across servers, from a URL or from the settings of your own redis-py client.

    One client serves both sync and async code, unless it has a connection class or a connect
    function of its own: then pass an `async_client` too. The store opens connections of its own.
    `timeout` is in seconds. It defaults to the URL's `?throttle_timeout=` or `?timeout=`, or 0.25.
    """

    def __init__(
        self,
        client: str | redis.Redis | redis.RedisCluster | AsyncClient,
        async_client: AsyncClient | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        if isinstance(client, str):
            self._topology, dialers, timeout = read_url(client, timeout)
        else:
            timeout = checked_timeout(timeout)
            self._topology, dialers = read_client(client, timeout)
        blocking, awaiting = dialers, dialers.twin()
        if is_async(client):
            blocking, awaiting = awaiting, blocking
        if async_client is not None:
            if is_async(client) or isinstance(client, str) or not is_async(async_client):
                raise ConfigError("pass two clients as RedisStore(sync_client, async_client)")
            _, awaiting = read_client(async_client, timeout)
        self._blocking = BlockingDriver(blocking, timeout)
        self._awaiting = AwaitingDriver(awaiting, timeout)

    def __repr__(self) -> str:
        return f"<RedisStore for {self._topology}>"

    def apply(self, batch: Batch) -> Outcome:
        return self._blocking.run(operations.apply(self._topology, batch))

    def get(self, keys: Sequence[str], now: int) -> list[bytes | None]:
        return self._blocking.run(operations.get(self._topology, keys, now))

    def delete(self, keys: Sequence[str]) -> None:
        self._blocking.run(operations.delete(self._topology, keys))

    def clear(self, prefix: str) -> None:
        self._blocking.run(operations.clear(self._topology, prefix), in_one_timeout=False)

    def close(self) -> None:
        self._blocking.close()

    async def aapply(self, batch: Batch) -> Outcome:
        return await apply_or_undo(asyncio.get_running_loop(), self._aapply, batch)

    async def aget(self, keys: Sequence[str], now: int) -> list[bytes | None]:
        return await self._awaiting.run(operations.get(self._topology, keys, now))

    async def adelete(self, keys: Sequence[str]) -> None:
        await self._awaiting.run(operations.delete(self._topology, keys))

    async def aclear(self, prefix: str) -> None:
        await self._awaiting.run(operations.clear(self._topology, prefix), in_one_timeout=False)

    async def aclose(self) -> None:
        await self._awaiting.close()
        self._blocking.close()

    async def _aapply(self, batch: Batch) -> Outcome:
        return await self._awaiting.run(operations.apply(self._topology, batch))
