"""CloudFront's logs that have no `#Fields` line: real-time records, and standard logs as JSON."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from .fields import Entry, Unclear
from .w3c import W3cParser

_LATER_FIELDS = (
    "time-to-first-byte sc-status sc-bytes cs-method cs-protocol cs-host cs-uri-stem cs-bytes "
    "x-edge-location x-edge-request-id x-host-header time-taken cs-protocol-version c-ip-version "
    "cs-user-agent cs-referer cs-cookie cs-uri-query x-edge-response-result-type x-forwarded-for"
)
_TIMESTAMP = re.compile(r"\d{10}\.\d{3}\t")
_ADDRESS = r"(?:\d++(?:\.\d++){3}|\w*+:[\w:.]++)"
# A configuration may leave out any field, which moves the later ones. These values prove that none
# has moved: the seconds to the first byte, the versions of HTTP and IP, the result type, and the
# version of TLS. Only s-ip, the address of CloudFront's own server, may be missing.
_HAS_EVERY_FIELD = re.compile(
    rf"[^\t]*+\t[^\t]*+\t(?P<server>(?:-|{_ADDRESS})\t)?(?:-|\d++(?:\.\d++)?)\t"
    r"(?:[^\t]*+\t){11}HTTP/[\d.]++\tIPv[46]\t(?:[^\t]*+\t){4}[A-Z][A-Za-z]++\t"
    r"[^\t]*+\t(?:-|TLSv[\d.]++)\t"
)


class _RealTimeParser(W3cParser):
    """It checks every record, since a configuration's fields may change in the middle of a log."""

    def __init__(self, has_server: bool) -> None:
        super().__init__("timestamp c-ip " + "s-ip " * has_server + _LATER_FIELDS, "CloudFront")
        self._has_server = has_server

    def parse(self, line: str, stamp: str) -> Entry | None:
        found = _HAS_EVERY_FIELD.match(line)
        fits = found and bool(found["server"]) == self._has_server
        return super().parse(line, stamp) if fits else None


def find_real_time_parser(line: str) -> W3cParser | None:
    """None if the line does not look like a real-time record."""
    if not _TIMESTAMP.match(line):
        return None
    if not (found := _HAS_EVERY_FIELD.match(line)):
        raise Unclear(
            "it starts with a timestamp, and nothing names its other fields: for a real-time log "
            "of CloudFront, list them like --format '#Fields: timestamp c-ip sc-status'; for "
            "another log, give --format an nginx log_format"
        )
    return _RealTimeParser(bool(found["server"]))


def find_json_parser(record: Mapping[str, Any]) -> W3cParser | None:
    """None if the keys are not CloudFront's names for its fields."""
    has_time = record.keys() >= {"date", "time"} or record.keys() & {"timestamp", "timestamp(ms)"}
    if "c-ip" not in record or not has_time:
        return None
    return _make_parser(" ".join("_".join(key.split()) or "-" for key in record))


@lru_cache(maxsize=16)
def _make_parser(fields: str) -> W3cParser:
    return W3cParser(fields, "CloudFront")
