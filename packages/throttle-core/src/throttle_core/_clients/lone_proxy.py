"""Notices a proxy that is being counted as one client, so that all its users share a limit."""

from .._http.request import RequestInfo, any_case
from .._log import log
from .addresses import parse_address
from .forwarding import entries_reader

_USUAL_HEADERS = ("x-forwarded-for", "x-real-ip", "forwarded", "cf-connecting-ip")
_ENOUGH = 4
_SAMPLE_EVERY = 64


class LoneProxyWatch:
    """It warns once in all, since any client can send these headers."""

    def __init__(self, header: str) -> None:
        self._has_warned = False
        self._header = header
        self._through_cloudflare: set[str] = set()
        self._readers = {name: entries_reader(name) for name in (header, *_USUAL_HEADERS)}

    def look(
        self, client: str | None, spoken_for: set[str], request: RequestInfo, is_cloudflare: bool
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
