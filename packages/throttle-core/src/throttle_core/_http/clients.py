"""Who the client is: the peer, or whoever the trusted proxies say they are speaking for.

A forwarding header is read from the right, which our own proxies wrote. The left is whatever the
client sent, so nothing there may change how the right is read.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from urllib.parse import unquote

from .._base.checks import is_int
from .._base.errors import bad_option, log
from .addresses import IPV6, MAX_LENGTH, NO_ADDRESS, ipv6_network, parse_address
from .identity import NAMED_PEER, PREFLIGHT, digest
from .proxies import CLOUDFLARE, MAX_ENTRIES, choose_proxies, parse_proxies
from .request import NO_PEER, Request, any_case

_MOST_REMEMBERED = 2048
_MAX_FORWARDED_LENGTH = 8192

# Matched against the reversed header, where a quote left open by the client comes last and
# cannot swallow what a proxy appended.
_REVERSED_ELEMENT = re.compile(r'((?:"(?:"\\|[^"])*+"|[^",])*+)(?:,|\Z)')
_PAIR = re.compile(r'([^=;"]*+)=\s*+("(?:\\.|[^"\\])*+"|[^;"]*+)\s*+(?:;[\s;]*+|\Z)')
# How gRPC names a peer, as in "ipv4:203.0.113.9:51234" and "ipv6:%5B2001:db8::1%5D:51234".
_GRPC_PREFIXES = ("ipv4:", "ipv6:")


@dataclass(slots=True, eq=False)
class Client:
    """One address, or one peer that has none."""

    ip: str | None
    number: int
    identity: str
    """What names its counters: IPv6 by its prefix."""
    address: str
    """The identity as people would write it."""
    trusted: bool
    """Whether it may name the client, when it is the peer or a hop."""
    may_be_forged: bool = False
    """A header named it, and the peer was trusted only by default, so may be a port mapping."""
    until_sampled: int = 2
    """How many more requests it sends before the `LoneProxyWatch` looks at one."""
    spoken_for: set[str] | None = None


NOBODY = Client(None, NO_ADDRESS, NAMED_PEER, NO_PEER, False)


class Clients:
    def __init__(self, trusted_proxies: object, forwarded_header: str | None, ipv6_prefix: object):
        if not is_int(ipv6_prefix) or not 1 <= ipv6_prefix <= 128:
            raise bad_option("ipv6_prefix", ipv6_prefix, "use a whole number from 1 to 128")
        self._ipv6_prefix = ipv6_prefix
        self.proxies = trusted, header, _ = choose_proxies(trusted_proxies, forwarded_header)
        self._header = header.lower()
        self._entries = entries_reader(self._header)
        self._watch = LoneProxyWatch(self._header)
        self._proxy_count, proxies = (trusted, ()) if isinstance(trusted, int) else (0, trusted)
        self._trusted = parse_proxies(proxies)
        is_default = trusted_proxies is None and forwarded_header is None
        self._asks_cloudflare = "cloudflare" in proxies and forwarded_header is None
        self._socket_peer = replace(NOBODY, trusted="unix" in proxies or self._proxy_count > 0)
        self._warned = False
        self._read_peer = lru_cache(_MOST_REMEMBERED)(self._read)
        self._read_entry = lru_cache(_MOST_REMEMBERED)(
            partial(self._read, may_be_forged=is_default)
        )

    def find(self, request: Request) -> Client:
        peer = self._read_peer(request.remote_addr)
        client = self._find_behind(peer, request) if peer.trusted else peer
        client.until_sampled -= 1
        if client.until_sampled <= 0:
            client.spoken_for = client.spoken_for or set()
            client.until_sampled = self._watch.look(
                client.ip, client.spoken_for, request, client.number in CLOUDFLARE
            )
        return client

    def _find_behind(self, proxy: Client, request: Request) -> Client:
        """The client that a trusted peer speaks for."""
        forwarded = any_case(request.headers).find(self._header)
        entries = self._entries(forwarded) if forwarded else []
        if self._proxy_count:
            if len(entries) < self._proxy_count:
                return proxy
            del entries[self._proxy_count :]
        client = proxy
        for entry in entries:
            hop = self._read_entry(entry[: MAX_LENGTH + 1])
            if hop.number == NO_ADDRESS:
                break  # Junk must not mint a counter: it is counted against the hop that sent it.
            client = hop
            if not hop.trusted:
                break
        if self._asks_cloudflare and client.number in CLOUDFLARE:
            # A proxy behind Cloudflare has named only the edge, as a platform's own header does.
            entry = any_case(request.headers).find("cf-connecting-ip") or ""
            named = self._read_entry(entry[: MAX_LENGTH + 1])
            return client if named.number == NO_ADDRESS else named
        return client

    def warn_of_no_address(self, identities: Iterable[str]) -> None:
        """Once, if a request with no address is counted under any of these as if it had one."""
        if not self._warned and NAMED_PEER in (each.removeprefix(PREFLIGHT) for each in identities):
            self._warned = True
            log.warning(
                "A request came with no client address, and all such requests share one counter. "
                'Behind a unix socket, have the proxy set %s and keep "unix" in trusted_proxies.',
                self._header.title(),
            )

    def find_named(self, text: str) -> Client:
        """An address that app code names, or an IPv6 network as logs show it."""
        text = text.strip().removesuffix(f"/{self._ipv6_prefix}")
        read = self._read_peer if len(text) <= MAX_LENGTH else self._read
        return read(None if text == NO_PEER else text)

    def _read(self, text: str | None, may_be_forged: bool = False) -> Client:
        if not text:
            return self._socket_peer
        counted = self._proxy_count > 0  # Then the nearest hops are trusted, whoever they are.
        spelt = unquote(text[5:]) if text.startswith(_GRPC_PREFIXES) else text
        if (address := parse_address(spelt)) is None:
            name = text if len(text) <= MAX_LENGTH else f"{text[:80]}#{digest(text)}"
            return Client(name, NO_ADDRESS, NAMED_PEER + name, name, counted)
        ip, number = address
        identity = ip if number < IPV6 else ipv6_network(number, self._ipv6_prefix)
        client = Client(
            ip, number, identity, identity, counted or number in self._trusted, may_be_forged
        )
        if number in CLOUDFLARE:
            client.until_sampled = 1  # Each of its many addresses may come only once.
        return client


_USUAL_HEADERS = ("x-forwarded-for", "x-real-ip", "forwarded", "cf-connecting-ip")
_ENOUGH = 4
_SAMPLE_EVERY = 64


class LoneProxyWatch:
    """Notices a proxy that is being counted as one client, so that all its users share a limit.

    It warns once in all, since any client can send these headers.
    """

    def __init__(self, header: str) -> None:
        self._has_warned = False
        self._header = header
        self._through_cloudflare: set[str] = set()
        self._readers = {name: entries_reader(name) for name in (header, *_USUAL_HEADERS)}

    def look(
        self, client: str | None, spoken_for: set[str], request: Request, is_cloudflare: bool
    ) -> int:
        """Look at one of a client's requests, and return after how many to look at the next.

        `spoken_for` holds the addresses that this client's earlier requests have named.
        """
        if self._has_warned:
            return _SAMPLE_EVERY
        if is_cloudflare:
            spoken_for = self._through_cloudflare
        headers = any_case(request.headers)
        for name, read in self._readers.items():
            entries = read(headers[name]) if name in headers else ()
            address = parse_address(entries[-1]) if entries else None
            if address and address[0] != client:
                is_new = address[0] not in spoken_for
                spoken_for.add(address[0])
                if len(spoken_for) >= _ENOUGH and is_cloudflare:
                    self._warn_of_cloudflare()
                elif len(spoken_for) >= _ENOUGH:
                    self._warn(client, name)
                return 1 if is_new else _SAMPLE_EVERY
        return _SAMPLE_EVERY

    def _warn_of_cloudflare(self) -> None:
        self._has_warned = True
        log.warning(
            "Requests come from Cloudflare, and are counted by its addresses instead of your "
            'clients\'. If your site is behind Cloudflare, set trusted_proxies="cloudflare".'
        )

    def _warn(self, client: str | None, name: str) -> None:
        self._has_warned = True
        log.warning(
            "Requests from %r name many clients in %s, and all are counted as that one address. "
            "If it is your proxy, list it in trusted_proxies%s.",
            client or "unix",
            name.title(),
            "" if name == self._header else f', and set forwarded_header="{name.title()}"',
        )


def entries_reader(header: str) -> Callable[[str], list[str]]:
    """Each ignores empty items, as RFC 9110 (5.6.1) asks of any list."""
    special = {"forwarded": _forwarded_entries, "cloudfront-viewer-address": _without_ports}
    return special.get(header, _list_entries)


def _list_entries(value: str) -> list[str]:
    """For X-Forwarded-For and its like. Some proxies quote entries, or part them by spaces."""
    words = value[-_MAX_FORWARDED_LENGTH:].replace(",", " ").replace('"', " ").split()
    return words[: -MAX_ENTRIES - 1 : -1]


def _without_ports(value: str) -> list[str]:
    """CloudFront ends every address in a port, and puts no brackets around IPv6."""
    return [entry.rpartition(":")[0] or entry for entry in _list_entries(value)]


def _forwarded_entries(value: str) -> list[str]:
    """For RFC 7239's Forwarded: each element's `for`, or "" where there is none."""
    backwards = value[: -_MAX_FORWARDED_LENGTH - 1 : -1]
    entries: list[str] = []
    position = 0
    while len(entries) < MAX_ENTRIES and position < len(backwards):
        element = _REVERSED_ELEMENT.match(backwards, position)
        if element is None:
            return [*entries, ""]
        if text := element[1][::-1].strip(" \t;"):
            named = [value for name, value in _pairs(text) if name == "for"]
            entries.append(named[0] if len(named) == 1 else "")
        position = element.end()
    return entries


def _pairs(element: str) -> Iterator[tuple[str, str]]:
    position = 0
    while pair := _PAIR.match(element, position):
        yield pair[1].strip().lower(), pair[2].strip('"')
        position = pair.end()
