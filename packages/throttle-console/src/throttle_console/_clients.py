"""Whom a page is about, from what an operator typed or followed."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache, cached_property
from ipaddress import IPv4Network, IPv6Network, ip_network

from throttle_core import Control, Limiter, Request, Rule
from throttle_core.views import Site
from throttle_monitor import Row

Key = str | tuple[str, ...]
Network = IPv4Network | IPv6Network

_DIGEST = re.compile(r"#[\w-]{8}", re.ASCII)
_ANY_RULE = Rule("1/second", name="digest")


@dataclass(frozen=True)
class Client:
    """An address, a network, a key, or the digest of a key.

    Attributes:
        kind: "address", "network", "key" or "digest".
        text: The client as monitors show it, but for a key, which may be a secret.
        key: What a rule with a `key=` would count it under.
        aliases: The digests of other keys that are its own, such as a login's for an account.
    """

    kind: str
    text: str = field(repr=False)
    key: Key = field(repr=False)
    aliases: tuple[str, ...] = ()

    @cached_property
    def network(self) -> Network | None:
        return None if self.kind == "key" else parse_network(self.text)

    @cached_property
    def digest(self) -> str:
        """What monitors show in place of its key."""
        return self.text if self.kind == "digest" else find_digest(self.key)

    def as_peer(self) -> Request:
        """A request that a rule with no `key=` counts under this client."""
        peer = str(self.network.network_address) if self.network else self.text
        return Request(remote_addr=None if peer == "unix" else peer, raw={})

    def is_named(self, shown: str) -> bool:
        """Whether monitors show it, or another of its keys, as this text."""
        return shown in (self.text, self.digest, *self.aliases)

    def select_controls(self, controls: Iterable[Control]) -> list[Control]:
        return [
            each
            for each in controls
            if name_client(each) in (self.digest, *self.aliases)
            or overlap(self.network, each.address)
        ]

    def select_rows(self, rows: Iterable[Row]) -> list[Row]:
        """Its own rows, and for an address, those of the keys that were last used from it."""
        if self.kind == "network":
            return [row for row in rows if overlap(self.network, row.address or row.client)]
        return [row for row in rows if self.is_named(row.client) or row.address == self.text]

    def select_neighbours(self, rows: Sequence[Row]) -> list[Row]:
        """Others that were refused at a key's last address. Its requests may count as those too."""
        own = self.select_rows(rows) if self.network is None else []
        addresses = {row.address for row in own if row.address}
        return [row for row in rows if row.refused and row.address in addresses and row not in own]


def parse_client(site: Site, text: str, may_be_network: bool = False) -> Client:
    """Text with commas is taken for a tuple, which is how monitors show one.

    A client can choose a key that spells a network. So only an operator's text `may_be_network`.
    """
    network = parse_network(text)
    # The limiter knows more spellings, such as a log's with a port, and counts IPv6 by its prefix.
    counted = site.address_of(Request(remote_addr=str(network[0]) if network else text))
    if own := parse_network(counted):
        if network and network.num_addresses > own.num_addresses:
            kind, text = ("network", str(network)) if may_be_network else ("key", text)
            return Client(kind, text, text)
        return Client("address", counted, counted)
    if _DIGEST.fullmatch(text):
        return Client("digest", text, text)
    parts = tuple(part.strip() for part in text.split(","))
    if len(parts) > 1 and all(parts):
        return Client("key", ", ".join(parts), parts)
    return Client("key", text, text)


def find_digest(key: Key) -> str:
    return _open_empty_limiter().peek(_ANY_RULE, key).quotas[0].client


@cache
def _open_empty_limiter() -> Limiter:
    return Limiter(store="memory://")


def name_client(control: Control) -> str:
    """Return a control's client as monitors show it, or "" if the control is for everybody."""
    return f"#{control.key[:8]}" if control.key else control.address


def parse_network(text: str) -> Network | None:
    with suppress(ValueError):
        return ip_network(text.strip().removeprefix("[").removesuffix("]"), strict=False)
    return None


def overlap(network: Network | None, text: str) -> bool:
    other = network and parse_network(text)
    return bool(network and other and network.version == other.version and network.overlaps(other))
