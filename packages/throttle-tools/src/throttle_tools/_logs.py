"""Access logs as one stream of entries in order of time. Only a bounded stretch is ever held."""

import gzip
import heapq
import io
import os
import sys
import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from operator import itemgetter
from pathlib import Path
from typing import BinaryIO

from click import ClickException

from ._formats import FORMATS, Entry, Parser

LONGEST_LINE = 65_536
DISORDER_SECONDS = 600
_MOST_HELD = 100_000
_TIME = itemgetter(0)
# A byte-order mark turns up mid-stream where files were joined, and NULs where one was truncated.
_PADDING = " \t\n\ufeff\0"


class Logs(ExitStack):
    def __init__(self, names: Sequence[str], parser: Parser) -> None:
        super().__init__()
        # Sorted, so that the order given cannot even break a tie.
        self._names = sorted({os.path.abspath(name): name for name in names}.values())
        self._parser = parser
        self._files: list[BinaryIO] = []
        self.skipped = 0
        self.first_skipped = ""
        self.late = 0

    def size(self) -> int | None:
        """None for a pipe, whose length nobody knows."""
        paths = [Path(name) for name in self._names]
        return sum(path.stat().st_size for path in paths) if all(map(Path.is_file, paths)) else None

    def bytes_read(self) -> int:
        return sum(file.tell() for file in self._files if file.seekable())

    def mistyped_fields(self) -> str:
        keys = ", ".join(map(repr, sorted(self._parser.unseen_keys)))
        return keys and f"--field names {keys}, which no JSON line has"

    def __iter__(self) -> Iterator[tuple[float, Entry]]:
        """Each entry, after the time at which to replay it."""
        now = 0.0
        for second, entries in self._by_second():
            self.late += len(entries) if second < int(now) else 0
            for entry in sorted(entries, key=_TIME):
                if entry[0] > now:
                    now = entry[0]
                yield now, entry

    def _by_second(self) -> Iterator[tuple[int, list[Entry]]]:
        """Holds each second's entries back until no more are likely to come."""
        held: dict[int, list[Entry]] = {}
        seconds: list[int] = []
        count = 0
        for entry in heapq.merge(*map(self._entries, self._names), key=_TIME):
            second = int(entry[0])
            if second not in held:
                held[second] = []
                heapq.heappush(seconds, second)
            held[second].append(entry)
            count += 1
            while count > _MOST_HELD or (seconds and seconds[0] < second - DISORDER_SECONDS):
                oldest = heapq.heappop(seconds)
                count -= len(held[oldest])
                yield oldest, held.pop(oldest)
        yield from sorted(held.items())

    def _entries(self, name: str) -> Iterator[Entry]:
        label = "standard input" if name == "-" else name
        any_read, first_skipped = False, ""
        try:
            for number, line in enumerate(self._lines(name), 1):
                if line == "":
                    continue
                if line is not None and (entry := self._parser.parse(line)):
                    any_read = True
                    yield entry
                    continue
                self.skipped += 1
                if not first_skipped:
                    shown = line[:100] if line else f"over {LONGEST_LINE:,} characters long"
                    first_skipped = f"line {number} of {label}: {shown}"
                    self.first_skipped = self.first_skipped or first_skipped
        except (OSError, EOFError, zlib.error) as error:
            cause = getattr(error, "strerror", None) or error
            raise ClickException(f"cannot read {label}: {cause}") from None
        if first_skipped and not any_read:
            cause = self.mistyped_fields() or f"use {FORMATS}, as UTF-8 text or a .gz file"
            raise ClickException(f"no line of {label} can be read: {cause}; {first_skipped}")

    def _lines(self, name: str) -> Iterator[str | None]:
        """None stands for a line that is too long."""
        file = sys.stdin.buffer if name == "-" else self.enter_context(open(name, "rb"))  # noqa: SIM115
        self._files.append(file)
        unpacked = gzip.GzipFile(fileobj=file) if name.lower().endswith(".gz") else file
        text = self.enter_context(io.TextIOWrapper(unpacked, "utf-8", errors="ignore"))
        while line := text.readline(LONGEST_LINE + 1):
            if len(line) <= LONGEST_LINE or line[-1] == "\n":
                yield line.strip(_PADDING)
                continue
            while line and line[-1] != "\n":
                line = text.readline(LONGEST_LINE)
            yield None
