"""One file's lines: which format each is in, and what Docker or a terminal has put around it."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

from .cloudfront import find_json_parser, find_real_time_parser
from .fields import Entry
from .formats import TEXT_FORMATS
from .json_lines import JsonParser
from .prefixes import CRI_PREFIX, find_json, strip_prefixes
from .text_lines import NO_REQUEST, TextParser
from .w3c import DIRECTIVE, W3cParser

LONGEST_LINE = 65_536
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


@cache
def _built_in() -> list[TextParser]:
    return [TextParser(each) for each in TEXT_FORMATS]


class LineReader:
    def __init__(self, given: TextParser | W3cParser | None, of_json: Sequence[JsonParser]) -> None:
        self._given = given
        self._of_json = of_json
        self._likely: list[TextParser | W3cParser] = []
        self._software = ""
        self._unfinished: dict[bool, str] = {}
        self._is_from_docker = False
        self._used: dict[str, TextParser | W3cParser | JsonParser] = {}

    def formats(self) -> list[str]:
        """Those that lines were read in, each with what had to be assumed or left undone."""
        wrapping = " in Docker's json-file" * self._is_from_docker
        return [
            name + wrapping + f" ({parser.remark})" * bool(parser.remark)
            for name, parser in self._used.items()
        ]

    def read(self, line: str) -> Entry | None:
        """None if it cannot be read. `NO_REQUEST` for a line that is known to be none."""
        try:
            # The T of an ISO time rules out most lines at little cost.
            if line[10:11] == "T" and (prefix := CRI_PREFIX.match(line)):
                return self._from_cri(line, prefix)
            return self._read(line, "")
        except (ValueError, TypeError, OverflowError, RecursionError):
            return None

    def _read(self, line: str, stamp: str) -> Entry | None:
        if "\x1b" in line:
            line = _COLOUR.sub("", line)
        if "\xa0" in line:  # As it comes when it is copied from a web page.
            line = line.replace("\xa0", " ")
        if entry := self._parse(line, stamp):
            return entry
        for rest in strip_prefixes(line):
            if entry := self._parse(rest, stamp):
                return entry
        return None

    def _parse(self, line: str, stamp: str) -> Entry | None:
        if line[:1] == "{" and (not self._given or line.startswith('{"log":')):
            return self._from_json(json.loads(line), line, stamp)
        if line[:1] == "#" and (directive := DIRECTIVE.match(line)):
            self._apply_directive(directive[1].lower(), line[directive.end() :])
            return NO_REQUEST
        return self._from_text(line, stamp) if line else NO_REQUEST

    def _apply_directive(self, name: str, value: str) -> None:
        if name == "software":
            self._software = value
        elif name == "fields" and not self._given:
            self._likely = [W3cParser(value, self._software)]

    def _from_text(self, line: str, stamp: str) -> Entry | None:
        for parser in self._likely:
            if entry := parser.parse(line, stamp):
                self._used[parser.name] = parser
                return entry
        if not self._given and (record := find_json(line)):
            return self._from_json(record, line, stamp)
        for parser in self._candidates(line):
            if parser not in self._likely and (entry := parser.parse(line, stamp)):
                self._likely.append(parser)
                self._used[parser.name] = parser
                return entry
        return None

    def _candidates(self, line: str) -> Iterator[TextParser | W3cParser]:
        if self._given:
            yield self._given
            return
        yield from _built_in()
        if real_time := find_real_time_parser(line):
            yield real_time

    def _from_json(self, record: dict[str, Any], line: str, stamp: str) -> Entry | None:
        if not stamp and isinstance(record.get("log"), str) and record.keys() >= {"stream", "time"}:
            return self._from_docker(record)
        if self._given:
            return self._from_text(line, stamp)
        for parser in self._of_json:
            if entry := parser.parse(record):
                self._used[parser.name] = parser
                return entry
        cloudfront = find_json_parser(record)
        if cloudfront and (entry := cloudfront.parse_values(list(map(str, record.values())))):
            self._used[cloudfront.name] = cloudfront
            return entry
        return None

    def _from_docker(self, record: dict[str, Any]) -> Entry | None:
        """It splits a long line over several records, and only the last ends in a line break."""
        self._is_from_docker = True
        stream = record["stream"] == "stdout"
        line = self._unfinished.pop(stream, "") + record["log"]
        if not line.endswith("\n") and len(record["log"].encode(errors="replace")) >= 16_000:
            self._unfinished[stream] = line[: LONGEST_LINE + 1]
            return NO_REQUEST
        return self._read(line.strip(), str(record["time"])) if len(line) <= LONGEST_LINE else None

    def _from_cri(self, line: str, prefix: re.Match[str]) -> Entry | None:
        """Joins the parts of a long line, behind the prefix of the first."""
        stream = prefix["stream"] == "stdout"
        if start := self._unfinished.pop(stream, ""):
            line = start + line[prefix.end() :]
        if prefix["part"] == "P":
            self._unfinished[stream] = line[: LONGEST_LINE + 1]
            return NO_REQUEST
        return self._read(line, "") if len(line) <= LONGEST_LINE else None
