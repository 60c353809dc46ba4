"""A plan: all that is known of a request before the store is asked."""

from ._batch import Change, read_only
from ._clients import Client
from ._reason import Reason
from ._request import Request
from ._terms import Terms


class Plan:
    """Once drawn up it never changes, and unless it holds a request it may serve many."""

    listed: Reason | None = None
    identity: str | None = None
    """Who the client is for rules with no key of their own, once one of them has asked."""
    parts: tuple[tuple[Terms, str], ...] = ()
    """Each rule that applies, with the identity that it charges."""
    keys: tuple[str, ...] = ()
    changes: tuple[Change, ...] = ()
    dry_runs: tuple[str, ...] = ()
    never_fits = False
    awaits_status = False

    def __init__(self, client: Client, request: Request | None) -> None:
        self.client = client
        self.request = request

    def add(self, terms: Terms, identity: str, client_in_key: str) -> None:
        self.parts += ((terms, identity),)
        for before, after in terms.around_client:
            self.keys += (f"{before}{client_in_key}{after}",)
        self.changes += terms.changes
        if terms.rule.dry_run:
            self.dry_runs += (terms.rule.name,)
        if terms.rule.count_if:
            self.awaits_status = True
        if terms.never_fits or self.never_fits:
            # It is refused whatever the counts, which are asked for only to fill the headers.
            self.never_fits = True
            self.changes = tuple(read_only(self.changes))
