"""The store of a limiter that names none."""

import logging
import math
import multiprocessing
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from throttle_core import Batch, ConfigError, Limiter, MemoryStore, Outcome, StoreError
from throttle_core.serving import PerProcess, apply_or_undo, find_loop

from . import _table as table
from ._names import name_by_maker, name_by_module
from ._waiting import arun, run, sleep

if TYPE_CHECKING:  # Elsewhere it is imported late: it loads LMDB, and works only on Linux.
    from ._database import Database

_PRESENCE = "limiter"
"""The key by which the `throttle` command can tell that a server has this limiter."""
_FREE_LOOKS = 16
_RETRY_AFTER_A_FAULT = 30

_log = logging.getLogger("throttle")


class _Link:
    """What one process knows of its server."""

    database: "Database | None" = None
    looks = 0
    look_at = -math.inf
    has_warned = False


class HostStore:
    """The default store. All the workers of one server share its counts, in shared memory.

    In a process that is not a server, it counts in that process's memory. A limiter with no
    `store=` makes one, and has it as `limiter.store`.
    """

    def __init__(self) -> None:
        """Make a store that looks for its server when it is first used."""
        self._module_name = name_by_module()
        self._name = self._module_name or b""
        self._memory, self._now = MemoryStore(), 0
        self._link = PerProcess(_Link)

    def __repr__(self) -> str:
        return f"<HostStore of {self.server or 'this process'}>"

    @property
    def server(self) -> str | None:
        """The address of the server whose counts it uses. None while it counts in memory."""
        database = self._find_database()
        return database.server.address if database else None

    def name_after(self, limiter: Limiter, app: object) -> None:
        """Learn whose store it is. The core calls this when it has made a limiter.

        Args:
            limiter: The limiter.
            app: The app that it was made for, or None. Text names an app that is the only one of
                its kind in a process.
        """
        is_named = self._module_name and not isinstance(app, str)
        self._name = self._name if is_named else name_by_maker(limiter, app)

    def list_servers(self) -> list[str]:
        """Return the addresses of this user's running servers that have used this limiter."""
        return sorted(self._open_servers())

    def attach(self, address: str) -> None:
        """Use the counts of a running server from another process, as the `throttle` command does.

        Args:
            address: One of those that `list_servers` returns.

        Raises:
            ConfigError: It is none of those.
        """
        if (database := self._open_servers().get(address)) is None:
            raise ConfigError(f"no server at {address!r} has used this limiter")
        self._link.get().database = database

    def apply(self, batch: Batch) -> Outcome:
        """Make a batch's changes atomically, all or none, and return the `Outcome`."""
        if database := self._link.get().database or self._find_database():
            return run(database, table.apply, self._name, batch)  # type: ignore[no-any-return]
        self._now = batch.now
        return self._memory.apply(batch)

    def get(self, keys: Sequence[str], now: int) -> Sequence[bytes | None]:
        """Return each key's state, in order, or None where there is none or it has expired."""
        if database := self._find_database():
            return list(run(database, table.get, self._name, keys))
        return self._memory.get(keys, now)

    def delete(self, keys: Sequence[str]) -> None:
        """Forget these keys, whether or not they exist."""
        if database := self._find_database():
            run(database, table.delete, self._name, keys)
        self._memory.delete(keys)

    def clear(self, prefix: str) -> None:
        """Forget every key that starts with `prefix`. Other calls go on between its steps."""
        database, start = self._find_database(), b"\0"
        while database and (start := run(database, table.clear, self._name, (prefix, start))):
            time.sleep(0.001)
        self._memory.clear(prefix)

    def close(self) -> None:
        """Do nothing: the process's limiters share one handle, which lasts until it exits."""

    async def aapply(self, batch: Batch) -> Outcome:
        """The async version of `apply`. It suspends only if it has to wait for the lock."""
        if (database := self._link.get().database or self._find_database()) is None:
            self._now = batch.now
            return self._memory.apply(batch)
        try:
            return database.attempt(table.apply, self._name, batch, 0)  # type: ignore[no-any-return]
        except BlockingIOError:
            apply = partial(arun, database, table.apply, self._name)
        loop = find_loop()
        return await (apply(batch) if loop is None else apply_or_undo(loop, apply, batch))

    async def aget(self, keys: Sequence[str], now: int) -> Sequence[bytes | None]:
        """The async version of `get`."""
        if database := self._find_database():
            return list(await arun(database, table.get, self._name, keys))
        return self._memory.get(keys, now)

    async def adelete(self, keys: Sequence[str]) -> None:
        """The async version of `delete`."""
        if database := self._find_database():
            await arun(database, table.delete, self._name, keys)
        self._memory.delete(keys)

    async def aclear(self, prefix: str) -> None:
        """The async version of `clear`."""
        database, start = self._find_database(), b"\0"
        while database and (
            start := await arun(database, table.clear, self._name, (prefix, start))
        ):
            await sleep(0.001)
        self._memory.clear(prefix)

    async def aclose(self) -> None:
        """The async version of `close`."""

    def _find_database(self) -> "Database | None":
        """An app may use its limiter before the server listens, so a process goes on looking."""
        link = self._link.get()
        if link.database or (started := time.monotonic()) < link.look_at:
            return link.database
        used = time.thread_time()  # Not the clock: a pause in mid-look must not put off the next.
        try:
            link.database = self._join_server()
        except Exception as error:
            link.look_at = started + _RETRY_AFTER_A_FAULT
            if not link.has_warned:
                link.has_warned = True
                _log.warning(
                    "The workers of this server cannot share their counts, so each counts alone: "
                    '%s. Mend that, or set store= to "redis://...", "postgresql://..." or '
                    '"sqlite:///limits.db".',
                    error,
                )
        else:
            link.looks += 1
            if link.looks > _FREE_LOOKS:  # From now on, looking takes a hundredth of the time.
                link.look_at = started + 100 * (time.thread_time() - used)
        return link.database

    def _join_server(self) -> "Database | None":
        if sys.platform != "linux":
            if multiprocessing.parent_process() or {"gunicorn.workers", "uwsgi"} & set(sys.modules):
                raise OSError("the default store is shared only on Linux")
            return None
        from ._servers import find_own_server, has_client

        if (server := find_own_server()) is None:
            return None
        from ._handles import list_servers, open_database

        # A worker that joins a running server needs no client, so what it does at import is shared.
        if not has_client() and server.address not in [each.address for each in list_servers()]:
            return None
        database, clock = open_database(server, is_worker=True), time.monotonic()
        with suppress(BlockingIOError):  # Then another worker is using the files.
            database.attempt(table.get, self._name, [], 0)
        presence = (
            table.encode_key(self._name, _PRESENCE),
            table.encode_value(b"", math.inf, 3, clock),
        )
        database.residents.append(presence)
        database.arrivals.append(presence)
        # What the app did before its first request, such as a ban, goes along.
        for (key, state, time_to_live), weight in self._memory.export(self._now):
            value = table.encode_value(state, time_to_live, weight, clock)
            database.arrivals.append((table.encode_key(self._name, key), value))
        return database

    def _open_servers(self) -> "dict[str, Database]":
        if sys.platform != "linux":
            return {}
        from ._handles import list_servers, open_database

        found = {}
        for server in list_servers():
            database = open_database(server, is_worker=False)
            try:
                if run(database, table.get, self._name, [_PRESENCE]) != [None]:
                    found[server.address] = database
            except StoreError:
                found[server.address] = database  # Whoever asks it will be told what is wrong.
        return found
