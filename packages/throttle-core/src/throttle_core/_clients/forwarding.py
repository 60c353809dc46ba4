"""The entries of a forwarding header, from the right.

The right end was written by our own proxies. The left is whatever the client sent, so nothing
there may change how the right is read.
"""

import re
from collections.abc import Callable, Iterator

MAX_ENTRIES = 32
_MAX_FORWARDED_LENGTH = 8192

# Matched against the reversed header, where a quote left open by the client comes last and
# cannot swallow what a proxy appended.
_REVERSED_ELEMENT = re.compile(r'((?:"(?:"\\|[^"])*+"|[^",])*+)(?:,|\Z)')
_PAIR = re.compile(r'([^=;"]*+)=\s*+("(?:\\.|[^"\\])*+"|[^;"]*+)\s*+(?:;[\s;]*+|\Z)')


def entries_reader(header: str) -> Callable[[str], list[str]]:
    """Each ignores empty items, as RFC 9110 (5.6.1) asks of any list."""
    special = {"forwarded": _forwarded_entries, "cloudfront-viewer-address": _without_ports}
    return special.get(header, _list_entries)


def _list_entries(value: str) -> list[str]:
    """For X-Forwarded-For and its like. Some proxies quote entries, or part them by spaces."""
    words = value[-_MAX_FORWARDED_LENGTH:].replace(",", " ").replace('"', " ").split()
    return words[: -MAX_ENTRIES - 1 : -1]


def _without_ports(value: str) -> list[str]:
    """CloudFront ends every address in a port, and puts no brackets around IPv6."""
    return [entry.rpartition(":")[0] or entry for entry in _list_entries(value)]


def _forwarded_entries(value: str) -> list[str]:
    """For RFC 7239's Forwarded: each element's `for`, or "" where there is none."""
    backwards = value[: -_MAX_FORWARDED_LENGTH - 1 : -1]
    entries: list[str] = []
    position = 0
    while len(entries) < MAX_ENTRIES and position < len(backwards):
        element = _REVERSED_ELEMENT.match(backwards, position)
        if element is None:
            return [*entries, ""]
        if text := element[1][::-1].strip(" \t;"):
            named = [value for name, value in _pairs(text) if name == "for"]
            entries.append(named[0] if len(named) == 1 else "")
        position = element.end()
    return entries


def _pairs(element: str) -> Iterator[tuple[str, str]]:
    position = 0
    while pair := _PAIR.match(element, position):
        yield pair[1].strip().lower(), pair[2].strip('"')
        position = pair.end()
