"""The safelist and the blocklist."""

import ipaddress
import re
from collections.abc import Callable

from . import _checks as checks
from ._addresses import Networks, parse_network, split_list
from ._errors import bad_option
from ._paths import parse_path
from ._plan import Plan
from ._request import Request
from ._router import Router, target

IpObject = (
    ipaddress.IPv4Address | ipaddress.IPv6Address | ipaddress.IPv4Network | ipaddress.IPv6Network
)
ListEntry = str | re.Pattern[str] | Callable[[Request], object] | IpObject

_FORMS = 'an address, a CIDR like "10.0.0.0/8", a path that starts with "/", or a function'
_PATH = re.compile(r"\s*(?:[A-Za-z-]+\s+)?/")


class RequestList:
    """Addresses, paths and functions, any one of which puts a request on the list."""

    def __init__(self, option: str, entries: object, *, loosens: bool) -> None:
        self._option = option
        self._loosens = loosens
        self._tests: list[Callable[[Request], object]] = []
        ranges = []
        paths = []
        for entry in checks.several(entries):
            if callable(entry):
                self._tests.append(checks.callback(option, entry, "request"))
            elif isinstance(entry, re.Pattern) or (isinstance(entry, str) and _PATH.match(entry)):
                paths.append(target((), parse_path(option, entry)))
            elif isinstance(entry, str | IpObject):
                ranges += [parse_network(option, text, _FORMS) for text in split_list(str(entry))]
            else:
                raise bad_option(option, entry, f"use {_FORMS}")
        self._networks = Networks(ranges) if ranges else None
        self._paths = Router([(None, paths)]) if paths else None
        self.in_use = bool(ranges or paths or self._tests)

    def holds(self, plan: Plan) -> bool:
        if self._networks is not None and plan.client.number in self._networks:
            return True
        if self._paths is not None:
            for _, as_sent in self._paths.match(plan.info.method, plan.info.path):
                if as_sent or not self._loosens:
                    return True
        for test in self._tests:  # noqa: SIM110 (a generator would cost every request its set-up)
            if checks.truth(test(plan.request), self._option):
                return True
        return False
