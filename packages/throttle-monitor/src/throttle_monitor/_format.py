"""How "top" lies in the store. This is stored format 1, and a later format takes other names.

Time is cut into periods since 1970. A process claims a page for each period in which it decides
anything, and an index says how many pages the period has. Once there are a few, further processes
share them. So the size, and the time to read it all, do not grow with the number of workers.
Indexes and pages are shared values:

    top/1/{minute % 20}               the index: the period (int64), and its pages (uint16)
    top/1/{minute % 20}/{page}        a summary of the minute's clients
    top/1/clients/{hour % 28}/{page}  a summary of the hour's clients, under an index as above
    top/1/totals/{hour % 28}/{page}   the hour's figures, under an index as above

A summary is the period (int64) and its two floors (uint64), and then its rows. A row is its weight,
refusal weight, requests and refusals (uint64), the end of its ban and the time it was last seen
(float64), the lengths of its rule, client and address (uint8), and those three in UTF-8.

Figures are the hour (int64), and then for each rule the length of its name (uint8, or 255 for all
rules together), 240 figures (uint32), and its name in UTF-8.

Pages are compressed by zlib, and numbers are big-endian. A value that is damaged, or belongs to
another period, is read as empty.
"""

import struct
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from hashlib import blake2b
from typing import Generic, TypeVar

from ._figures import LENGTH, MOST_RULES, Figures
from ._summary import RowKey, Summary, Tally

# With these lengths in bytes, the 250 rows of a trimmed summary fit one shared value.
LONGEST_RULE, LONGEST_CLIENT, LONGEST_ADDRESS = 160, 120, 60

_MOST_PAGES_READ = 500
"""Workers of throttle 0.3 claim this many for a minute."""
_LARGEST_PAGE = 99_990
_ALL_RULES = 255
_INDEX = struct.Struct(">qH")
_HEAD = struct.Struct(">qQQ")
_ROW = struct.Struct(">QQQQddBBB")
_HOUR = struct.Struct(">q")
_RULE = struct.Struct(f">B{LENGTH}I")
_DAMAGE = zlib.error, struct.error, UnicodeDecodeError

Counts = TypeVar("Counts", Summary, Figures)


@dataclass(frozen=True)
class Series(Generic[Counts]):
    """One kind of page, for period after period. Times are in seconds."""

    name: str
    seconds: int
    kept_for: int
    names_repeat_after: int
    most_pages: int
    encode: Callable[[int, Counts], bytes]
    decode: Callable[[int, bytes | None], Counts]

    def name_index(self, period: int) -> str:
        return f"{self.name}/{period % self.names_repeat_after}"

    def name_page(self, period: int, number: int) -> str:
        return f"{self.name_index(period)}/{number}"

    def find_expiry(self, period: int) -> int:
        return (period + 1) * self.seconds + self.kept_for


def shorten(text: str, longest: int) -> str:
    """Cut a text to so many bytes. A digest at its end keeps two long texts apart."""
    if len(text) <= longest and text.isascii():
        return text
    encoded = text.encode(errors="backslashreplace")
    if len(encoded) <= longest:
        return encoded.decode()
    ending = "..." + blake2b(encoded, digest_size=4).hexdigest()
    return encoded[: longest - len(ending)].decode(errors="ignore") + ending


def shorten_key(rule: str, client: str) -> RowKey:
    return shorten(rule, LONGEST_RULE), shorten(client, LONGEST_CLIENT)


def encode_index(period: int, pages: int) -> bytes:
    return _INDEX.pack(period, pages)


def decode_index(period: int, value: bytes | None) -> int:
    """Return the number of pages that the period has."""
    if value is None or len(value) != _INDEX.size:
        return 0
    its_period, pages = _INDEX.unpack(value)
    return min(int(pages), _MOST_PAGES_READ) if its_period == period else 0


def encode_summary(period: int, summary: Summary) -> bytes:
    parts = [_HEAD.pack(period, summary.floor, summary.refusal_floor)]
    for (rule, client), row in summary.rows.items():
        texts = rule.encode(), client.encode(), shorten(row.address, LONGEST_ADDRESS).encode()
        counts = row.weight, row.refusal_weight, row.requests, row.refused
        parts += [_ROW.pack(*counts, row.banned_until, row.seen, *map(len, texts)), *texts]
    return zlib.compress(b"".join(parts))


def decode_summary(period: int, value: bytes | None) -> Summary:
    try:
        unpacker = zlib.decompressobj()
        data = unpacker.decompress(value or b"", _LARGEST_PAGE)
        its_period, floor, refusal_floor = _HEAD.unpack_from(data)
        if its_period != period or not unpacker.eof:
            return Summary()
        summary, at = Summary({}, floor, refusal_floor), _HEAD.size
        while at < len(data):
            figures = _ROW.unpack_from(data, at)
            at, texts = at + _ROW.size, []
            for length in figures[-3:]:
                texts.append(data[at : at + length].decode())
                at += length
            rule, client, address = texts
            weight, refusal_weight, requests, refused, banned_until, seen = figures[:-3]
            tally = Tally(weight, refusal_weight, requests, refused, address, banned_until, seen)
            summary.rows[rule, client] = tally
    except _DAMAGE:
        return Summary()
    return summary


def encode_figures(hour: int, figures: Figures) -> bytes:
    """If very many rules are all very busy, the quietest are dropped until the page fits."""
    while True:
        parts = [_HOUR.pack(hour)]
        for rule, its_figures in figures.rules.items():
            name = (rule or "").encode()
            parts += [_RULE.pack(_ALL_RULES if rule is None else len(name), *its_figures), name]
        if len(page := zlib.compress(b"".join(parts), 1)) <= _LARGEST_PAGE:
            return page
        figures.trim(len(figures.rules) * 9 // 10)


def decode_figures(hour: int, value: bytes | None) -> Figures:
    try:
        unpacker = zlib.decompressobj()
        data = unpacker.decompress(value or b"", (MOST_RULES + 1) * (_RULE.size + LONGEST_RULE))
        if _HOUR.unpack_from(data) != (hour,) or not unpacker.eof:
            return Figures()
        figures, at = Figures(), _HOUR.size
        while at < len(data):
            length, *its_figures = _RULE.unpack_from(data, at)
            at += _RULE.size
            if length == _ALL_RULES:
                figures.rules[None] = its_figures
            else:
                figures.rules[data[at : at + length].decode()] = its_figures
                at += length
    except _DAMAGE:
        return Figures()
    return figures


MINUTES = Series("top/1", 60, 15 * 60, 20, 8, encode_summary, decode_summary)
HOURS = Series("top/1/clients", 3600, 86_400, 28, 4, encode_summary, decode_summary)
TOTALS = Series("top/1/totals", 3600, 86_400, 28, 4, encode_figures, decode_figures)
