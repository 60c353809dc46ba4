"""One line of an access log as an entry: Common or Combined Log Format, or JSON."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from click import ClickException

Entry = tuple[float, str | None, str, str, int, str | dict[str, str]]
"""Time, peer, method, target, status, and the headers or else the line's unread end."""

FORMATS = "Common or Combined Log Format, or JSON Lines (Caddy's, or others with --field)"

# A quote in the request is escaped, unless an old server wrote it.
_COMMON = re.compile(
    r"(.*?)\[(\d\d/\w\w\w/\d{4}:\d\d:\d\d:\d\d [+-]\d{4})\]\s++"
    r'"((?:[^"\\]++|\\.|"(?!\s+\d{3}\s))*+)"\s++(\d{3}|-)\s++\S++(.*)',
    re.ASCII,
)
_GREPS_PREFIX = re.compile(r"\A[\w./-]{0,200}[._]log[\w.-]{0,50}:(?=\S)")
_QUOTED = re.compile(r'"((?:[^"\\]++|\\.)*+)"')
_QUOTED_HEADERS = ("referer", "user-agent", "x-forwarded-for")
_ESCAPE = re.compile(r'\\(?:x([0-9A-Fa-f]{2})|(["\\]))')
_ORIGIN = re.compile(r"https?://[^/?]*", re.IGNORECASE)
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_NO_PEER = ("", "-", "unix:", "@")
_LATEST = 1e11

_CADDY_FIELDS = {
    "time": ["ts"],
    "client": ["request.client_ip", "request.remote_ip", "request.remote_addr"],
    "method": ["request.method"],
    "path": ["request.uri"],
    "request": [],
    "status": ["status"],
    "headers": ["request.headers"],
}


class Parser:
    def __init__(self, mappings: tuple[str, ...] = ()) -> None:
        self._fields = dict(_CADDY_FIELDS)
        self._header_fields: dict[str, str] = {}
        self.unseen_keys: set[str] = set()
        """Those named by --field that no line has had so far."""
        for mapping in mappings:
            name, _, key = (part.strip() for part in mapping.partition("="))
            name = name.lower()
            self.unseen_keys.add(key)
            if key and name.startswith("header."):
                self._header_fields[name.removeprefix("header.")] = key
            elif key and name in _CADDY_FIELDS:
                self._fields[name] = [key]
            else:
                names = ", ".join(_CADDY_FIELDS)
                raise ClickException(
                    f"--field {mapping}: write NAME=KEY, where NAME is {names} or header.Some-Name"
                )

    def parse(self, line: str) -> Entry | None:
        try:
            return self._from_json(json.loads(line)) if line[0] == "{" else _from_common(line)
        except (ValueError, TypeError, OverflowError, RecursionError):
            return None

    def _from_json(self, record: dict[str, Any]) -> Entry | None:
        found = {
            name: next((v for key in keys if (v := _look_up(record, key)) is not None), None)
            for name, keys in self._fields.items()
        }
        self.unseen_keys -= {key for key in self.unseen_keys if _look_up(record, key) is not None}
        # Caddy writes a request that failed twice: as an error, and as an access.
        is_error = str(record.get("logger")).startswith("http.log.error")
        if is_error or not isinstance(peer := found["client"], str):
            return None
        method, target = _request_line(str(found["request"] or "GET /"))
        given = found["headers"] if isinstance(found["headers"], dict) else {}
        given |= {name: _look_up(record, key) for name, key in self._header_fields.items()}
        lines = (
            (name.lower(), ",".join(v) if isinstance(v, list) else v) for name, v in given.items()
        )
        return (
            _any_time(found["time"]),
            None if peer in _NO_PEER else peer,
            str(found["method"] or method),
            str(found["path"] or target),
            int(found["status"] or 200),
            # Caddy writes REDACTED for a cookie or a credential, which would make all users one.
            {name: str(value) for name, value in lines if value not in (None, "", "-", "REDACTED")},
        )


def path_and_query(target: str) -> tuple[str, str]:
    """As a server would hand them to the app."""
    if "\\" in target:
        target = _ESCAPE.sub(lambda escape: escape[2] or f"%{escape[1]}", target)
    if target[:1] != "/" and (origin := _ORIGIN.match(target)):
        target = target[origin.end() :]
    path, _, query = target.partition("?")
    return (unquote(path) if "%" in path else path) or "/", query


def headers_in(line_end: str) -> Mapping[str, str]:
    values = (_ESCAPE.sub(_unescaped, value) for value in _QUOTED.findall(line_end))
    pairs = zip(_QUOTED_HEADERS, values, strict=False)
    return {name: value for name, value in pairs if value != "-"}


def _from_common(line: str) -> Entry | None:
    if not (match := _COMMON.match(line)):
        return None
    start, time, request, status, end = match.groups()
    *forwarded, peer = _hosts(start)
    method, target = _request_line(request)
    return (
        _common_time(time),
        None if peer in _NO_PEER else peer,
        method,
        target,
        200 if status == "-" else int(status),
        {**headers_in(end), "x-forwarded-for": ",".join(forwarded)} if forwarded else end,
    )


def _hosts(start: str) -> tuple[str, ...]:
    """From "host ident user". A site's name, or docker's or syslog's prefix, may stand before."""
    if ":" in start:
        start = _GREPS_PREFIX.sub("", start)
    words = start.replace(", ", ",").split()
    if words == ["-", "-"]:
        return ("",)  # gunicorn, on a unix socket
    if len(words) == 3 or (len(words) > 3 and words[-2] == "-"):
        return tuple(words[-3].split(","))
    if len(words) > 3 and words[1] == "-":
        return (words[0],)  # The user's name has spaces.
    raise ValueError(start)


def _request_line(request: str) -> tuple[str, str]:
    """Junk is a request too: it counts against its client, and matches no rule's path."""
    method, _, rest = request.partition(" ")
    target = rest.rpartition(" HTTP/")[0] or rest
    return method, target.strip() or "-"


@lru_cache(maxsize=1024)
def _common_time(text: str) -> float:
    # Not strptime, which reads month names in the user's locale.
    month = _MONTHS.index(text[3:6].lower()) + 1
    return _any_time(f"{text[7:11]}-{month:02}-{text[:2]}T{text[12:20]}{text[21:]}")


def _any_time(value: Any) -> float:
    try:
        seconds = float(value)
    except ValueError:
        if value.strip("[ ")[2:3] == "/":
            return _common_time(value.strip("[] "))
        moment = datetime.fromisoformat(value.strip().replace("/", "-"))
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    else:
        # Since 1973 a time in ms, µs or ns has been too large to be one in seconds.
        seconds /= next((unit for unit in (1, 1e3, 1e6) if seconds < _LATEST * unit), 1e9)
    if not 0 <= seconds < _LATEST:
        raise ValueError(value)
    return seconds


def _look_up(record: Any, key: str) -> Any:
    """A key may hold dots of its own, or use them to reach into objects."""
    while isinstance(record, dict):
        if key in record:
            return record[key]
        outer, _, key = key.partition(".")
        record = record.get(outer)
    return None


def _unescaped(escape: re.Match[str]) -> str:
    return escape[2] or chr(int(escape[1], 16))
