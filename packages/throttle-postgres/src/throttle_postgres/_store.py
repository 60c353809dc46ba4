"""The PostgreSQL store. It hands each call to its thread, and waits until the deadline."""

import asyncio
import weakref
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from typing import Any, cast

from throttle_core import Batch, Outcome, StoreError
from throttle_core.serving import PerProcess, require_loop

from ._calls import Apply, Call, Clear, Close, Delete, Get
from ._settings import read_settings
from ._worker import Worker


class PostgresStore:
    """A store that shares one exact limit between servers, through a table in PostgreSQL.

    Each process opens one connection of its own, and the table is created, at first use. The store
    never joins the app's transactions, and works through PgBouncer in transaction mode.

    Examples:
        ```python
        store = PostgresStore("postgresql://app@db/shop", timeout=0.5)
        limiter = Limiter(limit="100/minute", store=store)
        ```
    """

    def __init__(
        self, url: str, *, timeout: float | None = None, table: str = "throttle_states"
    ) -> None:
        """Check the settings, without connecting.

        Args:
            url: A `postgresql://` or `postgres://` URL with any of libpq's options. SQLAlchemy's
                spellings, such as `postgresql+asyncpg://`, work too.
            timeout: The seconds that a whole call may take, connecting included. The default is the
                URL's `?throttle_timeout=` or `?timeout=`, or else 1.
            table: The table's name, with or without a schema. The URL's `?throttle_table=`
                replaces it.

        Raises:
            ConfigError: The URL, the timeout or the table's name cannot be used.
        """
        self._settings = settings = read_settings(url, timeout, table)
        self._worker = worker = PerProcess(lambda: Worker(settings))
        # The thread must not wake at exit, when the TLS library may already be shutting down.
        weakref.finalize(self, lambda: worker.get().dismiss()).atexit = False

    def __repr__(self) -> str:
        """Name the server and the table, without any password."""
        return f"<PostgresStore for {self._settings.table} at {self._settings.server}>"

    def apply(self, batch: Batch) -> Outcome:
        """Make all of a batch's changes or none, in one transaction of two round trips.

        Args:
            batch: The keys, the change to make to each, and the time.

        Returns:
            What `advance` makes of the batch and the states that the table held before it.

        Raises:
            StoreError: PostgreSQL failed, or did not answer within the timeout. The changes may
                still be made. If they take concurrency slots, the store gives those back.
        """
        return cast(Outcome, self._run(Apply(batch)))

    def get(self, keys: Sequence[str], now: int) -> list[bytes | None]:
        """Read the states of some keys.

        Args:
            keys: The keys to read.
            now: It is not used, because states expire by the server's clock.

        Returns:
            Each key's state in order, with None where there is none or it has expired.

        Raises:
            StoreError: PostgreSQL failed, or did not answer within the timeout.
        """
        return cast(list[bytes | None], self._run(Get(keys)))

    def delete(self, keys: Sequence[str]) -> None:
        """Forget some keys, whether or not they exist.

        Args:
            keys: The keys to forget.

        Raises:
            StoreError: PostgreSQL failed, or did not answer within the timeout.
        """
        self._run(Delete(keys))

    def clear(self, prefix: str) -> None:
        """Forget every key with a prefix, in steps that each have the whole timeout.

        Args:
            prefix: The plain text that the keys start with.

        Raises:
            StoreError: PostgreSQL failed, or did not answer in time. Some keys may be left.
        """
        while self._run(Clear(prefix)):
            pass

    def close(self) -> None:
        """Close this process's connection and end its thread. The next call starts them again."""
        if self._worker.get().is_running:
            with suppress(StoreError):  # The thread closes as soon as it stops waiting.
                self._run(Close())

    async def aapply(self, batch: Batch) -> Outcome:
        """The async version of `apply`. If cancelled, it gives slots back, and still settles."""
        return cast(Outcome, await self._arun(Apply(batch)))

    async def aget(self, keys: Sequence[str], now: int) -> list[bytes | None]:
        """The async version of `get`."""
        return cast(list[bytes | None], await self._arun(Get(keys)))

    async def adelete(self, keys: Sequence[str]) -> None:
        """The async version of `delete`."""
        await self._arun(Delete(keys))

    async def aclear(self, prefix: str) -> None:
        """The async version of `clear`."""
        while await self._arun(Clear(prefix)):
            pass

    async def aclose(self) -> None:
        """The async version of `close`."""
        if self._worker.get().is_running:
            with suppress(StoreError):
                await self._arun(Close())

    def _run(self, call: Call) -> Any:
        try:
            self._worker.get().submit(call)
            with suppress(TimeoutError):
                call.future.result(self._settings.timeout)
        except BaseException:
            self._abandon(call)
            raise
        return self._collect(call)

    async def _arun(self, call: Call) -> Any:
        require_loop("PostgreSQL")
        try:
            self._worker.get().submit(call)
            with suppress(TimeoutError):
                async with asyncio.timeout(self._settings.timeout):
                    await asyncio.wrap_future(call.future)
        except BaseException:
            self._abandon(call)
            raise
        return self._collect(call)

    def _collect(self, call: Call) -> Any:
        """An answer that has come counts, even if a blocked event loop let the deadline pass."""
        is_late = call.future.cancel()
        result = self._worker.get().explain(TimeoutError()) if is_late else call.future.result()
        if isinstance(result, StoreError):
            raise copy(result)  # Calls fail together, and a shared traceback would hold them all.
        return result

    def _abandon(self, call: Call) -> None:
        """The thread undoes a call that is cancelled before it answers, and this the others."""
        if not call.future.cancel() and isinstance(outcome := call.future.result(), Outcome):
            self._worker.get().undo(outcome)
