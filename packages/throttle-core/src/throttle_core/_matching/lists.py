"""The safelist and the blocklist."""

import ipaddress
import re
from collections.abc import Callable

from .._clients.addresses import Networks, parse_network, split_list
from .._clients.clients import Client
from .._config import checks
from .._errors import bad_option
from .._http.request import Request
from .._results.reason import Reason
from .paths import parse_path
from .router import Target, target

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

    def holds_request(self, request: Request | None) -> bool:
        """By its functions. Its paths are the router's to match."""
        return request is not None and any(
            checks.truth(test(request), self._option) for test in self.tests
        )
