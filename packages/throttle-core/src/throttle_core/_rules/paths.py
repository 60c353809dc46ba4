"""Path patterns. Whatever the path, matching one takes time linear in its length."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple
from urllib.parse import urlparse
from uuid import UUID

from .._base.errors import ConfigError, bad_option

NO_METHOD = {"ALL", "ANY", "TRUE", "FALSE", "NONE"}
"""Words that would pass for a method's name, and then never match."""

_WITH_METHOD = re.compile(r"([A-Za-z-]+)\s+(/.*)", re.DOTALL)
_PLACEHOLDER = re.compile(r"(\{\w+(?::\s*\w+)?\}|<(?:\w+(?:\([^()<>/]*\))?:)?\w+>)")
_SEVERAL_IN_ONE = re.compile(r"[\x00-\x1f]|[,; ]/")
_ANY = "[^/]+"
_TYPED = {
    "int": r"\d++",
    "float": r"\d++(?:\.\d++)?",
    "slug": r"[-\w]+",
    "uuid": r"[-0-9a-fA-F]{32,36}",
}
# What `int`, `float` and `UUID` take, since Falcon, Litestar, Sanic and FastAPI route by those.
_LOOSELY_TYPED = {
    "int": r"\s*+[-+]?\d++(?:_\d++)*+(?:\.0*+)?\s*+",
    "float": r"\s*+[-+]?(?i:[\d_]*+\.?[\d_]*+(?:e[-+]?\d++)?|inf|infinity|nan)\s*+",
    "uuid": r"(?:urn:)?(?:uuid:)?[-{}0-9a-fA-F]{32,80}",
}
_CONVERTERS: dict[str, Callable[[str], object]] = {
    "int": lambda text: int(text.partition(".")[0]),
    "float": float,
    "uuid": UUID,
}
_STRAY = {
    r"\*": 'a * can only end a pattern, as in "/api/*"; write {name} for one segment',
    r"[{}<>]": "write a placeholder as {id}, {id:int} or <int:id>",
    r"\$$": "text is matched whole and is not a regex: drop the $, or pass re.compile(...)",
    r"\?": "the query string is no part of the path; test it with when=",
    r"%[0-9a-fA-F]{2}": "paths are matched after decoding, so write the character itself",
}


class Placeholder(NamedTuple):
    name: str
    kind: str
    group: int


@dataclass(frozen=True, slots=True)
class PathPattern:
    given: str | re.Pattern[str]
    text: str
    method: str | None
    segments: tuple[str | None, ...]
    """How every matching path begins, for the router's index. None stands for any one segment."""
    exact: re.Pattern[str]
    tidied: re.Pattern[str]
    placeholders: tuple[Placeholder, ...]

    def params_in(self, path: str) -> dict[str, object] | None:
        """The placeholders' values, as their types read them; None if the path does not match."""
        tidied = tidy(path)
        found = (
            self.exact.fullmatch(path)
            or self.tidied.fullmatch(tidied)
            or self.tidied.fullmatch(tidied + "/")
        )
        return (
            None
            if found is None
            else {each.name: _converted(found[each.group], each.kind) for each in self.placeholders}
        )


def tidy(path: str) -> str:
    """The path as a generous framework would route it. The root becomes the empty string."""
    return "/".join(["", *filter(None, path.removesuffix("\n").split("/"))])


def readings(path: str, others: tuple[str, ...]) -> list[str]:
    """The path, and then whatever else some framework would take it for."""
    found = [path, *others]
    if not path.startswith("/"):  # Hypercorn hands on "http://host/login" as it came.
        with suppress(ValueError):
            found.append(urlparse(path).path)
    found += [each.partition("#")[0] for each in found if "#" in each]
    return list(dict.fromkeys(found))


def parse_path(option: str, given: object) -> PathPattern:
    if isinstance(given, re.Pattern) and isinstance(given.pattern, str):
        groups = tuple(Placeholder(name, "", group) for name, group in given.groupindex.items())
        return PathPattern(given, given.pattern, None, (), given, given, groups)
    if not isinstance(given, str):
        raise bad_option(option, given, 'use text like "/login", or a compiled str regex')
    text, method = given.strip(), None
    if tied := _WITH_METHOD.fullmatch(text):
        method, text = tied[1].upper(), tied[2]
        if method in NO_METHOD:
            raise bad_option(option, given, f'for every method, write just "{text[:60]}"')
    if not text.startswith("/"):
        raise bad_option(option, given, f'start it with a slash: "/{text[:60]}"')
    if _SEVERAL_IN_ONE.search(text):
        raise bad_option(option, given, "give one path, or several in a list")
    whole = f"{method} {text}" if method else text
    try:
        return PathPattern(
            whole,
            whole,
            method,
            _leading_segments(tidy(text)),
            _compile(text, exact=True),
            _compile(tidy(text), exact=False),
            tuple(_placeholder(*each) for each in enumerate(_PLACEHOLDER.findall(text), 1)),
        )
    except ConfigError as error:
        raise bad_option(option, given, str(error)) from None


def _leading_segments(pattern: str) -> tuple[str | None, ...]:
    segments: list[str | None] = []
    for segment in pattern.split("/")[1:]:
        kinds = [_kind(placeholder) for placeholder in _PLACEHOLDER.findall(segment)]
        if segment == "*" or "path" in kinds:
            break
        segments.append(None if kinds else segment)
    return tuple(segments)


def _compile(pattern: str, *, exact: bool) -> re.Pattern[str]:
    # Each run is what stands between two placeholders that may span slashes.
    runs = [""]
    spans = []
    for segment in pattern.removesuffix("/*").split("/")[1:]:
        if segment.startswith(":") and segment[1:].isidentifier():
            raise ConfigError(f"write the placeholder as {{{segment[1:]}}}")
        pieces = _PLACEHOLDER.split(segment)
        literals = [_literal(text) for text in pieces[::2]]
        placeholders = pieces[1::2]
        runs[-1] += "/" + literals[0]
        if any(_kind(placeholder) == "path" for placeholder in placeholders):
            if len(placeholders) > 1:
                raise ConfigError("give a path placeholder a segment of its own")
            # Starlette's may be empty; Flask's and Django's may not.
            spans.append(".*" if placeholders[0].startswith("{") else ".+")
            runs.append(literals[1])
        elif len(placeholders) == 1:
            runs[-1] += f"({_one_segment(placeholders[0], exact)}){literals[1]}"
        elif placeholders:
            # Taking the first place that each literal fits, for good, rules out backtracking. It
            # can be the wrong place for a type, so only the match that may loosen heeds types.
            kinds = [_one_segment(each, exact) if exact else _ANY for each in placeholders]
            for kind, literal in zip(kinds[:-1], literals[1:-1], strict=True):
                runs[-1] += f"(?>({_ANY + '?' if kind == _ANY else kind}){literal})"
            runs[-1] += f"({kinds[-1]}){literals[-1]}"
    regex = runs[0]
    for span, run in zip(spans[:-1], runs[1:-1], strict=True):
        regex += f"(?>({span}?){run})"
    if spans:
        regex += f"({spans[-1]}){runs[-1]}"
    if pattern.endswith("/*"):
        regex += "(?:/.*)?"
    return re.compile(regex, re.DOTALL)


def _literal(text: str) -> str:
    for stray, fix in _STRAY.items():
        if re.search(stray, text):
            raise ConfigError(fix)
    return re.escape(text)


def _kind(placeholder: str) -> str:
    before, _, after = placeholder[1:-1].rpartition(":")
    return after.strip() if before and placeholder.startswith("{") else before


def _placeholder(group: int, text: str) -> Placeholder:
    inside = text[1:-1]
    name = inside.partition(":")[0] if text.startswith("{") else inside.rpartition(":")[2]
    return Placeholder(name, _kind(text).partition("(")[0], group)


def _converted(text: str | None, kind: str) -> object:
    try:
        return _CONVERTERS[kind](text) if text and kind in _CONVERTERS else text
    except ValueError:  # A path that matched only generously, or a number of thousands of digits.
        return text


def _one_segment(placeholder: str, exact: bool) -> str:
    kind = _kind(placeholder)
    if kind.startswith("any("):
        words = (word.strip(" '\"") for word in kind[4:-1].split(","))
        return f"(?:{'|'.join(map(re.escape, words))})"
    return (_TYPED if exact else _TYPED | _LOOSELY_TYPED).get(kind.partition("(")[0], _ANY)
