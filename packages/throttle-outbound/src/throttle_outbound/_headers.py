"""How long a vendor's response asks its client to pause."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

_LONGEST_PAUSE = 3600.0
_NUMBER = re.compile(r"[0-9]+(\.[0-9]+)?")
_QUOTED = re.compile(r'"(\\.|[^"\\])*"?')
_BETWEEN_VALUES = re.compile(r"(?<=[0-9Z])\s*,")  # Not the comma after a date's weekday.
_SMALLEST_UNIX_TIME = 10**9


def read_pause(status: int, headers: Mapping[str, str], now: float) -> float:
    """In seconds, or 0 for no pause. The headers' names must match in any case."""
    # A time in a header is on the vendor's clock, which may differ from ours.
    now = _read_date(headers.get("Date", "")) or now
    wait = None
    if status in (403, 429, 503):
        wait = _read_wait(headers.get("Retry-After", ""), now)
        if milliseconds := _read_number(headers.get("Retry-After-Ms", "")):
            wait = milliseconds / 1000
    if wait is None and not _read_number(headers.get("Age", "")):  # A cache's figures are stale.
        resets = [reset for left, reset in _list_quotas(headers) if _read_number(left) == 0]
        wait = max((_read_wait(reset, now) or 0 for reset in resets), default=0)
    return min(max(wait or 0, 0), _LONGEST_PAUSE)


def _list_quotas(headers: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """What remains of each quota that the response describes, and its reset."""
    for prefix in "RateLimit", "X-RateLimit", "X-Rate-Limit":
        remaining = headers.get(f"{prefix}-Remaining", "").split(",")
        resets = _BETWEEN_VALUES.split(headers.get(f"{prefix}-Reset", ""))
        yield from zip(remaining, resets, strict=False)
    # The IETF's draft 7 writes `remaining=0, reset=17`, and later drafts `"name";r=0;t=17, ...`.
    field = _QUOTED.sub("", headers.get("RateLimit", "")).lower()
    yield _find_value("remaining", field), _find_value("reset", field)
    for item in field.split(","):
        yield _find_value("r", item), _find_value("t", item)


def _find_value(name: str, text: str) -> str:
    found = re.search(rf"\b{name}=([^,;]*)", text)
    return found[1] if found else ""


def _read_wait(text: str, now: float) -> float | None:
    """From seconds to wait, a Unix time in seconds or milliseconds, or a date."""
    if (number := _read_number(text)) is None:
        return None if (until := _read_date(text)) is None else until - now
    if number >= _SMALLEST_UNIX_TIME * 1000:
        number /= 1000
    return number - now if number >= _SMALLEST_UNIX_TIME else number


def _read_number(text: str) -> float | None:
    return float(text) if _NUMBER.fullmatch(text.strip()) else None


def _read_date(text: str) -> float | None:
    for parse in parsedate_to_datetime, datetime.fromisoformat:
        with suppress(ValueError, OverflowError):
            date = parse(text.strip())
            return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
    return None
