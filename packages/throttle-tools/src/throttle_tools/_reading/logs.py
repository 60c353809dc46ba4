"""Access logs as one stream of entries, with a count of what could not be read."""

import gzip
import io
import os
import sys
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from click import ClickException

from .fields import Entry, NotHttp, Unclear
from .json_lines import json_parsers
from .lines import LONGEST_LINE, LineReader
from .records import split_records
from .text_lines import NO_REQUEST, of_option

_HOW_ELSE = (
    "use Common or Combined Log Format or another default of a known server, as UTF-8 text or a "
    ".gz file; or describe it with --format (an nginx log_format) or --field (JSON)"
)
_NOT_HTTP = "it logs a TCP connection, not an HTTP request; replay the log of the backend server"


class Logs:
    def __init__(self, names: Sequence[str], layout: str | None, fields: Sequence[str]) -> None:
        # Sorted, so that the order given cannot even break a tie.
        self._names = sorted({os.path.abspath(name): name for name in names}.values())
        self._given = None if layout is None else of_option(layout)
        self._of_json = json_parsers(fields)
        self._readers: dict[str, LineReader] = {}
        self.bytes_read = 0
        self._has_requests = False
        self.skipped = 0
        self.first_skipped = ""
        self.unclear: Counter[str] = Counter()
        """Of those skipped, the requests, by what was wrong with them."""

    def formats(self) -> dict[str, list[str]]:
        """By file."""
        return {label: reader.formats() for label, reader in self._readers.items()}

    def size(self) -> int | None:
        """None for a pipe, whose length nobody knows."""
        paths = [Path(name) for name in self._names]
        return sum(path.stat().st_size for path in paths) if all(map(Path.is_file, paths)) else None

    def mistyped_fields(self) -> str:
        keys = ", ".join(map(repr, sorted(self._of_json[0].unseen_keys)))
        return keys and f"--field names {keys}, which no JSON line has"

    def __iter__(self) -> Iterator[Entry]:
        """Yield the entries of each file in turn, in the order in which they were logged."""
        for name in self._names:
            yield from self._entries(name)
        if _NOT_HTTP in self.unclear and not self._has_requests:
            raise ClickException(f"cannot replay {self.first_skipped}: {_NOT_HTTP}")

    def _entries(self, name: str) -> Iterator[Entry]:
        label = "standard input" if name == "-" else name
        reader = self._readers[label] = LineReader(self._given, self._of_json)
        read, unclear, first_skipped, first_unclear = 0, 0, "", ""
        try:
            for number, line in self._read_records(name):
                try:
                    entry = None if line is None else reader.read(line)
                except NotHttp:
                    self.unclear[_NOT_HTTP] += 1
                    self.skipped += 1
                    self.first_skipped = self.first_skipped or f"line {number} of {label}"
                    continue
                except Unclear as cause:
                    self.unclear[str(cause)] += 1
                    unclear += 1
                    entry, first_unclear = (
                        None,
                        first_unclear or f"line {number} of {label}: {cause}",
                    )
                if entry is NO_REQUEST:
                    continue
                if entry is not None:
                    read += 1
                    yield entry
                    continue
                self.skipped += 1
                if not first_skipped:
                    words = (line or f"over {LONGEST_LINE:,} characters long").split()
                    excerpt = " ".join(words)[:100]
                    first_skipped = f"line {number} of {label}: {excerpt}"
                    self.first_skipped = self.first_skipped or first_skipped
        except (OSError, EOFError, zlib.error) as error:
            reason = getattr(error, "strerror", None) or error
            raise ClickException(f"cannot read {label}: {reason}") from None
        self._has_requests |= read > 0
        if unclear > read:
            raise ClickException(f"cannot replay {first_unclear}")
        if first_skipped and not read:
            fix = "none fits --format" if self._given else self.mistyped_fields() or _HOW_ELSE
            raise ClickException(f"no line of {label} can be read: {fix}; {first_skipped}")

    def _read_records(self, name: str) -> Iterator[tuple[int, str | None]]:
        with sys.stdin.buffer if name == "-" else open(name, "rb") as file:
            unpacked = gzip.GzipFile(fileobj=file) if name.lower().endswith(".gz") else file
            with io.TextIOWrapper(unpacked, "utf-8", errors="ignore") as text:
                before = self.bytes_read
                for count, record in enumerate(split_records(text)):
                    if not count % 1024 and file.seekable():
                        self.bytes_read = before + file.tell()
                    yield record
