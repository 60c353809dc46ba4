"""Runs transactions on one connection, which it opens when needed, as it does the table."""

import re
from collections.abc import Collection

import psycopg
from psycopg import errors

from throttle_core import StoreError

from ._calls import Draft
from ._connection import Connection
from ._settings import Settings
from ._table import ROWS_BETWEEN_SWEEPS, ROWS_PER_CLEAR, STATE_COLUMN, Table, ask_status

_ANOTHER_WORKER_WAS_QUICKER = (
    errors.DuplicateTable,
    errors.DuplicateObject,
    errors.UniqueViolation,
)
_ENDED_EARLY = "the connection ended in the middle of a transaction"
_OUT_OF_RESOURCES = "53"  # The class of SQLSTATEs for a lack of disk, memory or connections.
# libpq gives no SQLSTATE for a refused connection, and PgBouncer gives one for all of its errors.
_NO_CONNECTION_LEFT = re.compile(
    "too many (clients|connections)|connection slots are reserved"
    "|no more connections allowed|query_wait_timeout"
)


class RolledBack(StoreError):
    """The server ended a transaction before its commit, as it does when this process stalls."""


class Database:
    """The store's way to its table, for one thread. After any exception, call `disconnect`."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._table = Table(settings.table, settings.timeout)
        self._connection: Connection | None = None
        self._last_address: object = None
        self._new_rows = 0
        self._is_first_chore = True
        self.has_chores = False
        self._waits_for_pooler = False
        """Whether the last login got no reply to a trivial query."""

    @property
    def is_connected(self) -> bool:
        """Whether a connection was opened since the last `disconnect`."""
        return self._connection is not None

    def read(self, keys: Collection[str]) -> Draft:
        """Read states in one round trip, with no lock and no transaction to end."""
        return _make_draft(self._start(self._table.read(keys)))

    def begin(self, keys: Collection[str], with_id: bool) -> Draft:
        """Lock and read keys. The draft has the transaction's id only if it is asked for."""
        return _make_draft(self._start(self._table.lock_and_read(keys, with_id)))

    def commit(self, draft: Draft) -> None:
        """Make a draft's changes. After any error but `RolledBack`, they may have been made."""
        try:
            if self._connection and self._connection.is_lost:
                raise RolledBack(_ENDED_EARLY)
            self._run(self._table.write_and_commit(draft.writes, draft.deletes))
        except errors.IdleInTransactionSessionTimeout:
            raise RolledBack(_ENDED_EARLY) from None
        self._new_rows += len(draft.writes.keys() - draft.keys_found)
        self.has_chores = self._is_first_chore or self._new_rows >= ROWS_BETWEEN_SWEEPS

    def do_chores(self) -> None:
        """Remove some expired rows. A process's first call also takes back default grants."""
        new_rows, is_first = max(self._new_rows, ROWS_BETWEEN_SWEEPS), self._is_first_chore
        self._new_rows, self._is_first_chore, self.has_chores = 0, False, False
        self._run(self._table.tidy(new_rows, revokes=is_first))

    def clear_some(self, prefix: str) -> bool:
        """Delete some of the keys with a prefix, and return whether more may be left."""
        [[deleted]] = self._start(self._table.clear_some(prefix))
        self._run("COMMIT")
        return int(deleted) == ROWS_PER_CLEAR

    def find_status(self, transaction_id: int) -> str:
        """Return "committed", "aborted" or "in progress"."""
        [[status]] = self._start(ask_status(transaction_id))
        return status

    def disconnect(self) -> None:
        """Close the connection, which ends its transaction and frees its locks."""
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def explain(self, error: Exception) -> StoreError:
        """Say in one line what went wrong, and where. Any thread may call this."""
        where, timeout = f"PostgreSQL at {self._settings.server}", self._settings.timeout
        if isinstance(error, TimeoutError | errors.LockNotAvailable):
            is_full = self._waits_for_pooler
            hint = ": its pooler seems to have no free connection" if is_full else ""
            message = f"{where} did not answer within {timeout:g} s{hint}"
            return StoreError(message, waited=timeout, full=is_full)
        cause, code = _summarize(error), getattr(error, "sqlstate", None) or ""
        is_full = code.startswith(_OUT_OF_RESOURCES) or bool(_NO_CONNECTION_LEFT.search(cause))
        return StoreError(f"{where}: {cause}", full=is_full)

    def _start(self, sql: str) -> list[list[str]]:
        """Make the first round trip of a transaction. It commits nothing, so it may be repeated."""
        try:
            return self._run_on_our_table(sql)
        except psycopg.Error:
            if not (self._connection and self._connection.is_lost):
                raise
        self.disconnect()  # The server closed the connection, as it does when it restarts.
        return self._run_on_our_table(sql)

    def _run_on_our_table(self, sql: str) -> list[list[str]]:
        try:
            return self._run(sql)
        except errors.UndefinedColumn:
            raise self._describe_other_table() from None
        except errors.UndefinedTable:
            self._create_table()
        return self._run(sql)

    def _create_table(self) -> None:
        self._run("ROLLBACK")
        try:
            self._run(self._table.create())
        except _ANOTHER_WORKER_WAS_QUICKER:
            self._run("ROLLBACK")
        except (errors.InsufficientPrivilege, errors.InvalidSchemaName) as error:
            raise StoreError(
                f"the table {self._settings.table} is missing, and cannot be created "
                f"({_summarize(error)}): create it with the SQL in the manual's docs/stores.md"
            ) from None

    def _describe_other_table(self) -> StoreError:
        self._run("ROLLBACK")
        name = self._settings.table
        for [column] in self._run(self._table.list_columns()):
            if re.fullmatch(r"state_v\d+", column) and column != STATE_COLUMN:
                return StoreError(
                    f"the table {name} has format {column.removeprefix('state_v')} and this "
                    "release reads format 1, so it was left as it is: upgrade throttle-postgres, "
                    "or choose another table with ?throttle_table="
                )
        return StoreError(
            f"{name} is not a throttle table, and was left as it is: choose another name with "
            "?throttle_table="
        )

    def _run(self, sql: str) -> list[list[str]]:
        if self._connection is None:
            self._waits_for_pooler = False
            self._connection = Connection(self._settings, self._last_address)
            self._last_address = self._connection.address
            # A pooler with no server connection to spare lets a client in, and then says nothing.
            self._waits_for_pooler = True
            self._connection.run("SELECT 1")
            self._waits_for_pooler = False
        return self._connection.run(sql)


def _summarize(error: Exception) -> str:
    if isinstance(error, psycopg.Error):
        # The primary message leaves out the SQL that the server quotes.
        return error.diag.message_primary or " ".join(str(error).split())
    return str(error) if isinstance(error, StoreError) else repr(error)


def _make_draft(rows: list[list[str]]) -> Draft:
    states = {key: bytes.fromhex(state) for key, state in rows if key}
    transaction_id = next((int(value) for key, value in rows if not key), None)
    return Draft(states, set(states), transaction_id)
