"""A plan: all that is known of a request before the store is asked."""

from ._batch import Batch, Change, read_only
from ._clients import Client
from ._reason import Reason
from ._request import Request, RequestInfo, any_case
from ._terms import Terms

NO_REQUEST = RequestInfo()
"""Stands for the request when app code names a bare key."""


class Plan:
    __slots__ = (
        "_request",
        "awaits_status",
        "changes",
        "client",
        "identity",
        "info",
        "keys",
        "listed",
        "never_fits",
        "now",
        "parts",
    )

    def __init__(self, info: RequestInfo, client: Client, now: int) -> None:
        self.info = info
        self.client = client
        self.now = now
        self._request: Request | None = None
        self.listed: Reason | None = None
        self.identity: str | None = None
        """Who the client is for rules with no key of their own, once one of them has asked."""
        self.parts: list[tuple[Terms, str]] = []
        """Each rule that applies, with the identity that it charges."""
        self.keys: list[str] = []
        self.changes: tuple[Change, ...] = ()
        self.never_fits = False
        self.awaits_status = False

    @property
    def request(self) -> Request:
        """Made on demand: most requests meet no callback."""
        if self._request is None:
            info = self.info
            self._request = Request(
                info.method,
                info.path,
                info.remote_addr,
                any_case(info.headers),
                info.query,
                info.raw,
                self.client.ip,
            )
        return self._request

    def add(self, terms: Terms, identity: str, client_in_key: str) -> None:
        self.parts.append((terms, identity))
        self.changes += terms.changes
        for before, after in terms.around_client:
            self.keys.append(f"{before}{client_in_key}{after}")
        if terms.never_fits:
            self.never_fits = True
        if terms.rule.count_if:
            self.awaits_status = True

    def batch(self) -> Batch | None:
        """What to ask of the store; None if no rule applies."""
        if self.never_fits:
            return self.question()
        return Batch(self.keys, self.changes, self.now) if self.keys else None

    def question(self) -> Batch | None:
        """The same, to spend nothing and start no ban."""
        return read_only(Batch(self.keys, self.changes, self.now), self.now) if self.keys else None
