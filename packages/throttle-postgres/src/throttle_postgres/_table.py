"""The table and its SQL. This is stored format version 1: every later release must open it.

The version is in the name of the column `state_v1`, and every transaction that writes names that
column. So the server itself refuses to touch a table that is somebody else's or has another format,
even one that was swapped in while a worker ran.

The advisory locks belong to the format too, since releases that share a table must agree on them.
Each is the pair of the table's OID and a number: `_lock_number(key)` for a key, -1 for the whole
table, and -2 for its grants. Row locks would not do, since a key that has no row cannot be locked.

Values are written into the SQL as literals. A message with parameters can hold only one statement,
and the server's limit on idle transactions does not cover a client that stalls between two.
"""

import math
from collections.abc import Collection, Iterable, Mapping
from zlib import crc32

STATE_COLUMN = "state_v1"
ROWS_PER_CLEAR = 1000
ROWS_BETWEEN_SWEEPS = 64
_BYTES_SWEPT_PER_NEW_ROW = 1024  # The room that about eight rows take.
_LONGEST_LIFE = 10**15  # Some 30,000 years, in milliseconds. A timestamp ends at 294,276.


class Table:
    """Builds the SQL for one table. Each method's result is one round trip."""

    def __init__(self, name: str, timeout: float) -> None:
        self._name = ".".join(f'"{part}"' for part in name.split("."))
        self._oid = f"'{self._name}'::regclass::int"
        milliseconds = math.ceil(timeout * 1000)
        # The server does not notice that a client who waits for a lock has hung up.
        self._limit_waits = f"SET LOCAL lock_timeout = {milliseconds};"
        # READ COMMITTED lets the read see what was committed while the locks were waited for.
        # A client that stalls with locks is cut off after half of the timeout, which leaves the
        # other half for those who wait behind it.
        self._begin = (
            "BEGIN ISOLATION LEVEL READ COMMITTED;"
            "SET LOCAL synchronous_commit = off;"
            f"{self._limit_waits}"
            f"SET LOCAL idle_in_transaction_session_timeout = {math.ceil(milliseconds / 2)};"
        )

    def create(self) -> str:
        """Create the table and its index, or neither. Only its owner may use it."""
        return (
            f"{self._begin}"
            f"CREATE TABLE {self._name} ("
            'key text COLLATE "C" PRIMARY KEY, '
            f"{STATE_COLUMN} bytea NOT NULL, "
            "expires timestamptz NOT NULL);"
            f"CREATE INDEX ON {self._name} (expires);"
            f"{self._revoke_default_grants(spares_writers=False)}"
            "COMMIT"
        )

    def list_columns(self) -> str:
        """List the columns of whatever has the table's name."""
        return f"SELECT attname FROM pg_attribute WHERE attrelid = '{self._name}'::regclass"

    def read(self, keys: Iterable[str]) -> str:
        """Select each live key and its state, in hexadecimal."""
        return self._limit_waits + self._select(keys)

    def lock_and_read(self, keys: Collection[str], with_id: bool) -> str:
        """Begin a transaction, lock the keys, and `read` them.

        The read is a statement of its own, because a statement sees only what was committed before
        it began. With `with_id`, a row with an empty key holds the transaction's id.
        """
        # Everybody locks in ascending order, so there is no deadlock.
        numbers = ",".join(map(str, sorted(set(map(_lock_number, keys)))))
        id_row = " UNION ALL SELECT '', txid_current()::text" if with_id else ""
        return (
            f"{self._begin}"
            f"SELECT pg_advisory_xact_lock_shared({self._oid}, -1);"
            f"SELECT pg_advisory_xact_lock({self._oid}, unnest('{{{numbers}}}'::int[]));"
            f"{self._select(keys)}{id_row}"
        )

    def write_and_commit(
        self, writes: Mapping[str, tuple[bytes, int]], deletes: Collection[str]
    ) -> str:
        """Delete keys, write each (state, time to live), and end the transaction."""
        sql = ""
        if deletes:
            sql += f"DELETE FROM {self._name} WHERE key = ANY({_quote_all(deletes)});"
        if writes:
            rows = ",".join(
                f"({_quote(key)}, decode('{state.hex()}', 'hex'), {_expiry(ttl)})"
                for key, (state, ttl) in writes.items()
            )
            sql += (
                f"INSERT INTO {self._name} (key, {STATE_COLUMN}, expires) VALUES {rows}"
                " ON CONFLICT (key) DO UPDATE"
                f" SET {STATE_COLUMN} = excluded.{STATE_COLUMN}, expires = excluded.expires;"
            )
        return sql + "COMMIT"

    def tidy(self, new_rows: int, revokes: bool) -> str:
        """Delete the expired rows on a few random pages, in proportion to the rows just added.

        A walk along the index would have no bound: while any session holds a long transaction, it
        has to step over every row that was deleted since. The sweep never waits for a row, so it
        cannot cause a deadlock.
        """
        size = f"greatest(pg_relation_size('{self._name}'), 1)"
        percent = f"least(100, 100.0 * {_BYTES_SWEPT_PER_NEW_ROW * new_rows} / {size})"
        return (
            f"{self._begin}"
            f"{self._revoke_default_grants(spares_writers=True) if revokes else ''}"
            f"DELETE FROM {self._name} WHERE ctid = ANY(ARRAY("
            f"SELECT ctid FROM {self._name} TABLESAMPLE SYSTEM ({percent})"
            f" WHERE expires <= now() AND {STATE_COLUMN} IS NOT NULL FOR UPDATE SKIP LOCKED));"
            "COMMIT"
        )

    def clear_some(self, prefix: str) -> str:
        """Begin a transaction, and count the rows that it deletes, at most `ROWS_PER_CLEAR`.

        The lock on the whole table keeps a call that has read a state from writing it back later.
        """
        end = prefix + "\x7f"  # Keys are printable ASCII, so none holds a character as high.
        return (
            f"{self._begin}"
            f"SELECT pg_advisory_xact_lock({self._oid}, -1);"
            f"WITH deleted AS (DELETE FROM {self._name} WHERE key = ANY(ARRAY("
            f"SELECT key FROM {self._name} WHERE key >= {_quote(prefix)} AND key < {_quote(end)}"
            f" LIMIT {ROWS_PER_CLEAR})) RETURNING {STATE_COLUMN}) SELECT count(*) FROM deleted"
        )

    def _revoke_default_grants(self, spares_writers: bool) -> str:
        """If we own the table, revoke it from the roles that the owner's default privileges name.

        In a table that is already in use, a role that can write is spared if another of the site's
        servers may depend on it: it can log in, or an ordinary login inherits from it. The roles
        that PostgREST serves over HTTP cannot log in, and its own login inherits nothing. On
        Supabase an administrator inherits from them, so those who can create roles do not count.
        """
        is_writer = """has_table_privilege(r.oid, t.oid, 'INSERT') AND EXISTS (
            SELECT FROM pg_roles login
            WHERE login.rolcanlogin AND pg_has_role(login.oid, r.oid, 'USAGE') AND (
                login.oid = r.oid
                OR NOT (login.rolcreaterole OR pg_has_role(login.oid, relowner, 'USAGE'))))"""
        return f"""DO $$ DECLARE name text; BEGIN FOR name IN
            SELECT DISTINCT coalesce(quote_ident(rolname), 'PUBLIC') FROM pg_class t
            JOIN pg_default_acl ON defaclrole = relowner AND defaclobjtype = 'r'
                AND defaclnamespace IN (0, relnamespace)
            JOIN aclexplode(defaclacl) by_default ON grantee <> relowner
            JOIN aclexplode(relacl) USING (grantee)
            LEFT JOIN pg_roles r ON r.oid = grantee
            WHERE t.oid = '{self._name}'::regclass AND pg_has_role(relowner, 'USAGE')
                AND NOT ({is_writer if spares_writers else "false"})
        LOOP
            PERFORM pg_advisory_xact_lock({self._oid}, -2);
            EXECUTE 'REVOKE ALL ON {self._name} FROM ' || name || ' CASCADE';
        END LOOP; END $$;"""

    def _select(self, keys: Iterable[str]) -> str:
        return (
            f"SELECT key, encode({STATE_COLUMN}, 'hex') FROM {self._name}"
            f" WHERE key = ANY({_quote_all(keys)}) AND expires > now()"
        )


def ask_status(transaction_id: int) -> str:
    """Select "committed", "aborted" or "in progress".

    After a crash or a failover the server may never have heard of the id, and then it is aborted.
    """
    return (
        f"SELECT CASE WHEN {transaction_id} < txid_current()"
        f" THEN txid_status({transaction_id}) ELSE 'aborted' END"
    )


def _lock_number(key: str) -> int:
    return crc32(key.encode()) >> 1


def _expiry(ttl: int) -> str:
    """Go by the server's clock, so that a caller whose clock is wrong expires nobody's counts.

    The time is rounded up to a whole second. Most writes to a busy key then leave the indexed
    column as it is, which lets PostgreSQL update the row without touching its indexes.
    """
    life = min(ttl, _LONGEST_LIFE) + 1000
    return f"date_trunc('second', statement_timestamp() + interval '1 ms' * {life})"


def _quote(text: str) -> str:
    """An E'' literal means the same whatever the server's `standard_conforming_strings`."""
    return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _quote_all(texts: Iterable[str]) -> str:
    return f"ARRAY[{','.join(map(_quote, texts))}]::text[]"
