"""The parser of lines of JSON, which a table of keys directs."""

from collections.abc import Mapping, Sequence
from typing import Any

from click import ClickException

from .fields import Entry, entry, listed, request_line
from .formats import JSON_DURATIONS, JSON_FORMATS
from .times import UNCLEAR_DURATION, any_time, arrival_time


class JsonParser:
    def __init__(
        self, name: str, keys: Mapping[str, list[str]], options: Sequence[str] = ()
    ) -> None:
        """`options` are those of --field."""
        self.name = name
        self.remark = ""
        self.unseen_keys: set[str] = set()
        """Those named by --field that no line has had so far."""
        named: dict[str, list[str]] = {}
        for option in options:
            field, _, key = (part.strip() for part in option.partition("="))
            field = field.lower()
            self.unseen_keys.add(key)
            if key and (field in keys or field in JSON_DURATIONS or field.startswith("header.")):
                named[field] = [key]
            else:
                names = ", ".join({**keys, **JSON_DURATIONS})
                raise ClickException(
                    f"--field {option}: write NAME=KEY, where NAME is {names} or header.Some-Name"
                )
        self._keys = {**keys, **named}
        self._header_fields = [field for field in self._keys if field.startswith("header.")]
        # Another program's "duration" may be in any unit, and its time may be that of arrival.
        self._reads_caddy = keys is JSON_FORMATS["Caddy"] and not named.keys() & {"time", "client"}
        if not self._reads_caddy or named.keys() & JSON_DURATIONS:
            self._keys["duration"] = named.get("duration", [])
        self._duration = next((name for name in JSON_DURATIONS if self._keys.get(name)), "")

    def parse(self, record: dict[str, Any]) -> Entry | None:
        found = {name: _look_up_first(record, keys) for name, keys in self._keys.items()}
        self.unseen_keys -= {key for key in self.unseen_keys if _look_up(record, key) is not None}
        # Caddy's other loggers repeat a request: when it fails, and at the level of debug.
        logger = str(record.get("logger"))
        is_repeat = logger.startswith("http.") and not logger.startswith("http.log.access")
        if (is_repeat and self._reads_caddy) or not isinstance(peer := found["client"], str):
            return None
        method, target = request_line(str(found["request"] or "GET /"))
        given = found["headers"] if isinstance(found["headers"], dict) else {}
        given |= {field.removeprefix("header."): found[field] for field in self._header_fields}
        lines = (
            (name.lower(), ",".join(v) if isinstance(v, list) else v) for name, v in given.items()
        )
        return entry(
            self._arrival_time(found),
            listed(peer),
            str(found["method"] or method),
            str(found["path"] or target),
            int(status) if (status := str(found["status"])).isdecimal() and int(status) else 200,
            # Caddy writes REDACTED for a cookie or a credential, which would make all users one.
            {name: str(value) for name, value in lines if value not in (None, "", "-", "REDACTED")},
        )

    def _arrival_time(self, found: Mapping[str, Any]) -> float:
        if logged := found.get("arrival"):
            return any_time(logged)
        if (duration := found.get(self._duration)) is None:
            return any_time(found["time"])
        arrived = arrival_time(str(found["time"]), str(duration), JSON_DURATIONS[self._duration])
        if arrived is None:
            self.remark = UNCLEAR_DURATION
            return any_time(found["time"])
        return arrived


def json_parsers(options: Sequence[str]) -> list[JsonParser]:
    if options:
        return [JsonParser("JSON Lines", JSON_FORMATS["Caddy"], options)]
    return [JsonParser(name, keys) for name, keys in JSON_FORMATS.items()]


def _look_up_first(record: Any, keys: Sequence[str]) -> Any:
    for key in keys:
        if (value := _look_up(record, key)) is not None:
            return value
    return None


def _look_up(record: Any, key: str) -> Any:
    """A key may hold dots of its own, or use them to reach into objects."""
    while isinstance(record, dict):
        if key in record:
            return record[key]
        outer, _, key = key.partition(".")
        record = record.get(outer)
    return None
