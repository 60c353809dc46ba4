"""Cutting a log into its records: lines, and JSON objects however they are laid out."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TextIO

from .lines import LONGEST_LINE

# So much is read ahead, to find the end of a JSON object. Google Cloud allows 256 KB for one.
_AHEAD = 300_000
# A byte-order mark turns up mid-stream where files were joined, and NULs where one was truncated.
_PADDING = " \t\n\ufeff\0"
_BEFORE_OBJECT = re.compile(r'[\s\ufeff\[,]{0,200}+(?=\{\s*+")')
_AFTER_OBJECT = re.compile(r"[\s\],]++")
_DECODER = json.JSONDecoder()


def split_records(file: TextIO) -> Iterator[tuple[int, str | None]]:
    """Yield each record after the number of its first line. None stands for one that is too long.

    An object may be indented over many lines, or share its line with the rest of an array.
    """
    text, at, number, is_in_long_line = "", 0, 1, False
    while True:
        if len(text) - at < _AHEAD and (more := file.read(_AHEAD)):
            text, at = text[at:] + more, 0
        if at == len(text):
            return
        if not is_in_long_line and (found := _find_object(text, at)):
            start, stop, end = found
        else:
            start, end = at, text.find("\n", at) + 1 or len(text)
            stop = end - (text[end - 1] == "\n")
        if not is_in_long_line:
            record = text[start:stop].strip(_PADDING) if stop - start <= LONGEST_LINE else None
            yield number + text.count("\n", at, start), "" if record == "[]" else record
        is_in_long_line = not found and stop == end
        number, at = number + text.count("\n", at, end), end


def _find_object(text: str, at: int) -> tuple[int, int, int] | None:
    """Return where an object starts and stops, and where the array's punctuation after it ends."""
    if before := _BEFORE_OBJECT.match(text, at):
        with suppress(ValueError, RecursionError):
            stop = _DECODER.raw_decode(text, before.end())[1]
            after = _AFTER_OBJECT.match(text, stop)
            return before.end(), stop, after.end() if after else stop
    return None
