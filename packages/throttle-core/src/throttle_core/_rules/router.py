"""Which rules a request's method and path match, and whether a list holds the request."""

import ipaddress
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from .._base import checks
from .._base.errors import bad_option
from .._http.addresses import Networks, parse_network, split_list
from .._http.clients import Client
from .._http.request import Request
from .._http.response import Reason
from .paths import PathPattern, parse_path, readings, tidy

_Item = TypeVar("_Item")


@dataclass(frozen=True, slots=True)
class Target:
    """Some methods on one path pattern. None stands for all."""

    methods: frozenset[str] | None
    path: PathPattern | None


def target(methods: Iterable[str], path: PathPattern | None) -> Target:
    named = {path.method} if path and path.method else set(methods)
    if "GET" in named:
        named.add("HEAD")
    return Target(frozenset(named) or None, path)


@dataclass(slots=True)
class _Node:
    targets: list[tuple[int, Target]] = field(default_factory=list)
    children: dict[str | None, "_Node"] = field(default_factory=dict)


class Router(Generic[_Item]):
    """Matches generously, as frameworks route, and says whether the path matched as sent too.

    Only a match as sent may loosen a limit: the app may well route "/health/../admin" elsewhere.
    """

    def __init__(self, items: Iterable[tuple[_Item, Iterable[Target]]]) -> None:
        self._items: list[_Item] = []
        self._root = _Node()
        for position, (item, targets) in enumerate(items):
            self._items.append(item)
            for each in targets:
                node = self._root
                for segment in each.path.segments if each.path else ():
                    node = node.children.setdefault(segment, _Node())
                node.targets.append((position, each))

    def match(
        self, method: str, path: str, others: tuple[str, ...]
    ) -> tuple[tuple[_Item, bool], ...]:
        """The items that any reading of a path matches, and whether all match them as sent."""
        found = [self._match(method.upper(), each) for each in readings(path, others)]
        return tuple(
            (self._items[position], all(each.get(position) for each in found))
            for position in sorted(set().union(*found))
        )

    def _match(self, method: str, path: str) -> dict[int, bool]:
        tidied = tidy(path)
        segments = tidied.split("/")[1:]
        plain = ".." not in segments
        found: dict[int, bool] = {}
        candidates = self._candidates(segments)
        if path.endswith("\n"):  # It may be all that a placeholder holds.
            candidates += self._candidates([*segments, "\n"])
        for position, each in candidates:
            if each.methods is not None and method not in each.methods:
                continue
            if each.path is None or each.path.exact.fullmatch(path):
                found[position] = plain
            elif each.path.tidied.fullmatch(tidied) or each.path.tidied.fullmatch(tidied + "/"):
                found.setdefault(position, False)
        return found

    def _candidates(self, segments: list[str]) -> list[tuple[int, Target]]:
        candidates = list(self._root.targets)
        nodes = [self._root]
        for segment in segments:
            deeper = []
            for node in nodes:
                for child in (node.children.get(segment), node.children.get(None)):
                    if child is not None:
                        candidates += child.targets
                        deeper.append(child)
            if not deeper:
                break
            nodes = deeper
        return candidates


IpObject = (
    ipaddress.IPv4Address | ipaddress.IPv6Address | ipaddress.IPv4Network | ipaddress.IPv6Network
)
ListEntry = str | re.Pattern[str] | Callable[[Request], object] | IpObject

_FORMS = 'an address, a CIDR like "10.0.0.0/8", a path that starts with "/", or a function'
_PATH = re.compile(r"\s*(?:[A-Za-z-]+\s+)?/")


class RequestList:
    """Addresses, paths and functions, any one of which puts a request on the list."""

    def __init__(self, option: str, entries: object, reason: Reason) -> None:
        self._option = option
        self.reason = reason
        self.loosens = reason is Reason.SAFELISTED
        self.tests: list[Callable[[Request], object]] = []
        self.paths: list[Target] = []
        addresses = []
        for entry in checks.several(entries):
            if callable(entry):
                self.tests.append(checks.callback(option, entry, "request"))
            elif isinstance(entry, re.Pattern) or (isinstance(entry, str) and _PATH.match(entry)):
                self.paths.append(target((), parse_path(option, entry)))
            elif isinstance(entry, str | IpObject):
                addresses += split_list(str(entry).lower())
            else:
                raise bad_option(option, entry, f"use {_FORMS}")
        self._holds_sockets = "unix" in addresses
        self.networks = Networks(
            parse_network(option, text, _FORMS) for text in addresses if text != "unix"
        )
        self.in_use = bool(addresses or self.paths or self.tests)

    def holds_address(self, client: Client) -> bool:
        return client.number in self.networks or (self._holds_sockets and client.ip is None)

    def holds_request(self, request: Request) -> bool:
        """By its functions. Its paths are the router's to match."""
        return any(checks.truth(test(request), self._option) for test in self.tests)
