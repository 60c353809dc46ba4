"""Putting entries in order of time. They wait on disk, so that any order needs little memory."""

import marshal
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing

from click import ClickException

from .fields import Entry

MOST_BYTES = 10 * 10**9
_PAGE_BYTES = 16_384


def sort_by_time(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Read all the entries, and then yield them. Those with the same time keep their order."""
    rows = ((entry[0], number, marshal.dumps(entry)) for number, entry in enumerate(entries))
    # A database with no name is a private temporary file, which cannot outlive the process.
    with closing(sqlite3.connect("")) as database:
        try:
            database.executescript(f"""
                PRAGMA page_size = {_PAGE_BYTES};
                PRAGMA max_page_count = {MOST_BYTES // _PAGE_BYTES};
                CREATE TABLE log (time, number, entry, PRIMARY KEY (time, number)) WITHOUT ROWID;
            """)
            database.executemany("INSERT INTO log VALUES (?, ?, ?)", rows)
            for (entry,) in database.execute("SELECT entry FROM log ORDER BY time, number"):
                yield marshal.loads(entry)
        except sqlite3.OperationalError as error:
            raise ClickException(
                f"cannot sort the log in a temporary file of up to {MOST_BYTES / 1e9:g} GB "
                f"({error}): replay a part of the log, or set TMPDIR to a folder with more room"
            ) from None
