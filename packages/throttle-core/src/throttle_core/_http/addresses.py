"""IP addresses in any spelling, and sets of networks.

An address is one number. IPv6 lies above 2**128, so that no IPv6 network takes in an IPv4 address.
"""

import ipaddress
import re
from bisect import bisect_right
from collections.abc import Iterable
from socket import AF_INET6, inet_ntop, inet_pton

from .._base.errors import bad_option

PRIVATE_NETWORKS = (
    "127.0.0.0/8",
    "::1/128",
    "10.0.0.0/8",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "fc00::/7",
    "169.254.0.0/16",
    "fe80::/10",
    "unix",
)
"""The peers that are trusted to name the client, unless `trusted_proxies` says otherwise."""

IPV6 = 1 << 128
NO_ADDRESS = -1
MAX_LENGTH = 100

_OCTETS = {str(number): number for number in range(256)}
# RFC 7239 lets a proxy hide the port behind an underscore.
_WITH_PORT = re.compile(r"(?:\[([^\]]+)\]|([0-9.]+))(?::(?:[0-9]{1,5}|_[\w.-]+))?")
_IPV4_WRAPPERS = (0xFFFF, 0x64FF9B << 64)  # The top 96 bits of ::ffff:0:0/96 and 64:ff9b::/96.


def parse_address(text: str) -> tuple[str, int] | None:
    """The canonical spelling and the number, with any port, brackets and zone dropped."""
    text = text.strip()
    if len(text) > MAX_LENGTH:
        return None
    if ":" in text or "[" in text:
        if parts := _WITH_PORT.fullmatch(text):
            text = parts[1] or parts[2]
        if ":" in text:
            return _parse_ipv6(text)
    # IPv4 is read here because `ipaddress` would take as long as all the rest of a decision.
    try:
        a, b, c, d = text.split(".")
        return text, _OCTETS[a] << 24 | _OCTETS[b] << 16 | _OCTETS[c] << 8 | _OCTETS[d]
    except (ValueError, KeyError):
        return None


def _parse_ipv6(text: str) -> tuple[str, int] | None:
    try:
        number = int.from_bytes(inet_pton(AF_INET6, text.partition("%")[0]))
    except (OSError, ValueError):
        return None
    if number >> 32 in _IPV4_WRAPPERS:
        return str(ipaddress.IPv4Address(number & 0xFFFFFFFF)), number & 0xFFFFFFFF
    return _spelt(number), IPV6 + number


def ipv6_network(number: int, prefix: int) -> str:
    host_bits = 128 - prefix
    return f"{_spelt((number - IPV6) >> host_bits << host_bits)}/{prefix}"


def _spelt(number: int) -> str:
    """As `ipaddress` does, which is slow: stored keys are made from this."""
    text = inet_ntop(AF_INET6, number.to_bytes(16))
    # The C library ends some in dots, and may write "::" for a single group.
    may_differ = "." in text or ("::" in text and text.count(":") > 6)
    return str(ipaddress.IPv6Address(number)) if may_differ else text


def network_text(first: int, last: int) -> str:
    """What `parse_network` read, in its canonical spelling."""
    address = ipaddress.IPv4Address(first) if first < IPV6 else ipaddress.IPv6Address(first - IPV6)
    prefix = address.max_prefixlen - (last - first).bit_length()
    return str(address) if first == last else f"{address}/{prefix}"


def split_list(text: str) -> list[str]:
    """Addresses as they come from an environment variable or a file."""
    return text.replace(",", " ").split()


def parse_network(option: str, text: str, forms: str) -> tuple[int, int]:
    """The first and last number of an address or a CIDR."""
    if "/" not in text and (address := parse_address(text)):
        return address[1], address[1]
    try:
        interface = ipaddress.ip_interface(text)
    except ValueError:
        raise bad_option(option, text, f"use {forms}") from None
    network = interface.network
    first, last = int(network.network_address), int(network.broadcast_address)
    if int(interface.ip) != first:
        raise bad_option(
            option, text, f'write "{network}" for the network or "{interface.ip}" for one address'
        )
    if network.version == 4:
        return first, last
    if network.prefixlen >= 96 and first >> 32 in _IPV4_WRAPPERS:
        return first & 0xFFFFFFFF, last & 0xFFFFFFFF
    return IPV6 + first, IPV6 + last


class Networks:
    """Ranges of addresses, searched by bisection so that a long blocklist costs little."""

    def __init__(self, ranges: Iterable[tuple[int, int]]) -> None:
        # Starts and ends alternate, so a number inside a range lands on an odd position.
        self._edges: list[int] = []
        for first, last in sorted(ranges):
            if self._edges and first <= self._edges[-1]:
                self._edges[-1] = max(self._edges[-1], last + 1)
            else:
                self._edges += first, last + 1

    def __bool__(self) -> bool:
        return bool(self._edges)

    def __contains__(self, number: int) -> bool:
        return bisect_right(self._edges, number) % 2 == 1
