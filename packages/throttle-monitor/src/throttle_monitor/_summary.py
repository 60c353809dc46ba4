"""A bounded summary of the heaviest, the most refused and the banned clients.

This is the Misra-Gries summary, kept for requests and for refusals at once. A row counts exactly
from the moment that it enters, so it is never overstated. When there are too many rows the lightest
are dropped, and a floor records the most that a dropped row can have counted. A row that enters
later starts its weight at that floor, so its weight is never below its true count.

Each count adds at most 1 to the total weight above the floor, and raising the floor by 1 takes at
least 101 from that total. So the floor stays below 1% of all counts, and a row with 1% is kept.
"""

from dataclasses import dataclass, field
from operator import attrgetter

KEPT = 100
"""A trim keeps this many of the heaviest rows, and as many of the most refused."""
KEPT_BANS = 50
MOST_ROWS = 1000
"""Trimming only at this size makes it rare, and so cheap for each request."""

RowKey = tuple[str, str]
"""A rule's name and a client. The name is empty for requests that were blocked."""


@dataclass(slots=True, eq=False)
class Tally:
    """What is known of one row.

    Attributes:
        weight: The most requests that the row can have made, counted or not.
        refusal_weight: The same for refusals.
        address: The last address that was seen, or "".
        banned_until: The end of the ban as last seen, or 0.
        seen: The time of the last request.
    """

    weight: int = 0
    refusal_weight: int = 0
    requests: int = 0
    refused: int = 0
    address: str = ""
    banned_until: float = 0.0
    seen: float = 0.0

    def add(self, other: "Tally") -> None:
        """Add the other's counts, and keep whichever address and ban were seen last."""
        self.weight += other.weight
        self.refusal_weight += other.refusal_weight
        self.requests += other.requests
        self.refused += other.refused
        # Of two workers that saw the client at the same time, one that saw a ban is believed.
        if (other.seen, other.banned_until) >= (self.seen, self.banned_until):
            self.address = other.address or self.address
            self.banned_until, self.seen = other.banned_until, other.seen
        else:
            self.address = self.address or other.address


@dataclass(slots=True)
class Summary:
    """The rows of a minute or an hour, from one process or from several."""

    rows: dict[RowKey, Tally] = field(default_factory=dict)
    floor: int = 0
    refusal_floor: int = 0

    def ensure_row(self, key: RowKey) -> Tally:
        if (tally := self.rows.get(key)) is None:
            if len(self.rows) >= MOST_ROWS:
                self.trim()
            tally = self.rows[key] = Tally(self.floor, self.refusal_floor)
        return tally

    def merge(self, other: "Summary") -> None:
        """Add the other's counts and then trim. The other is left as it was."""
        for key in self.rows.keys() - other.rows.keys():
            self.rows[key].add(Tally(other.floor, other.refusal_floor, seen=float("-inf")))
        for key, tally in other.rows.items():
            self.rows.setdefault(key, Tally(self.floor, self.refusal_floor)).add(tally)
        self.floor += other.floor
        self.refusal_floor += other.refusal_floor
        self.trim()

    def trim(self) -> None:
        """Keep the heaviest rows, the most refused, and the bans that were seen last."""
        if len(tallies := self.rows.values()) <= KEPT:
            return
        heaviest = sorted(tallies, key=attrgetter("weight"), reverse=True)
        most_refused = sorted(tallies, key=attrgetter("refusal_weight"), reverse=True)
        self.floor = max(self.floor, heaviest[KEPT].weight)
        self.refusal_floor = max(self.refusal_floor, most_refused[KEPT].refusal_weight)
        banned = sorted(filter(attrgetter("banned_until"), tallies), key=attrgetter("seen"))
        kept = {*heaviest[:KEPT], *most_refused[:KEPT], *banned[-KEPT_BANS:]}
        self.rows = {key: tally for key, tally in self.rows.items() if tally in kept}
