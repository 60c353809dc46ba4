"""A URLconf's patterns as plain paths, and the other spellings that Django and DRF give them."""

import re
from collections.abc import Iterator, Sequence

from django.urls import ResolverMatch, URLPattern, URLResolver
from django.urls.resolvers import LocalePrefixPattern, RegexPattern
from django.utils import translation
from django.utils.regex_helper import normalize

Chain = tuple[URLResolver | URLPattern, ...]
"""A pattern, after the includes that lead to it."""

_FORMAT_SUFFIX = re.compile(r"(\.<format>|<drf_format_suffix:format>)/?$")


def chains_in(patterns: Sequence[URLResolver | URLPattern], above: Chain = ()) -> Iterator[Chain]:
    for each in patterns:
        if isinstance(each, URLResolver):
            yield from chains_in(each.url_patterns, (*above, each))
        else:
            yield (*above, each)


def chain_of(match: ResolverMatch) -> Chain:
    return tuple(match.tried[-1]) if match.tried else ()


def paths_of(chain: Chain) -> list[str]:
    with translation.override(None):  # Or they would depend on the first visitor's language.
        path = "/" + "".join(map(_as_path, chain))
    return [path, f"/<language>{path}"] if _has_language(chain) else [path]


def name_of(path: str) -> str:
    """DRF's /items/ and /items.json are one route."""
    return _FORMAT_SUFFIX.sub("", path).rstrip("/") or "/"


def aliases_of(path: str, match: ResolverMatch) -> tuple[str, ...]:
    """Without its language prefix and format suffix, so that a rule on the plain path matches."""
    plain = path
    if "format" in match.kwargs:
        plain = plain.removesuffix("/").removesuffix(f".{match.kwargs['format']}")
    if _has_language(chain_of(match)) and translation.get_language_from_path(path):
        plain = "/" + plain[1:].partition("/")[2]
    return () if plain == path else (plain,)


def _has_language(chain: Chain) -> bool:
    return bool(chain) and isinstance(chain[0].pattern, LocalePrefixPattern)


def _as_path(entry: URLResolver | URLPattern) -> str:
    text = "" if isinstance(entry.pattern, LocalePrefixPattern) else str(entry.pattern)
    if not isinstance(entry.pattern, RegexPattern):
        return text
    placeholder = r"<path:\1>" if re.search(r"(?<!\\)\.[*+]", text) else r"<\1>"
    # Django cannot spell out every regex, such as one with alternatives.
    return re.sub(r"%\((\w+)\)s", placeholder, normalize(text)[-1][0]) or text.strip("^$\\Z")
