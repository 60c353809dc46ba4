"""A ban, and the strikes that make a client's later bans longer.

A ban's state is a mark that expires when the ban ends. The strikes have a key of their own, so that
a release which knows nothing of them still honours the ban.
"""

from struct import Struct

from .batch import Change
from .counter import Stored, emptied, expiry_of, is_mark, mark

_STRIKES_TAG = 0xFC
_STRIKES = Struct(">Bqqqq")


class Strikes:
    """How many bans a client has earned. They are forgotten the longest duration after the last.

    The state is the tag, the expiry, the count, the end of the last ban, and the expiry before that
    ban, which is restored if the ban is lifted.
    """

    __slots__ = (
        "_count",
        "_earlier_expiry",
        "_expiry",
        "_last_end",
        "change",
        "has_changed",
        "now",
    )

    def __init__(self, change: Change, state: bytes | None, now: int) -> None:
        self.change, self.now, self.has_changed = change, now, False
        stored = 0, now, 0, 0, 0
        if state and len(state) == _STRIKES.size and state[0] == _STRIKES_TAG:
            stored = _STRIKES.unpack(state) if expiry_of(state) > now else stored
        _, self._expiry, self._count, self._last_end, self._earlier_expiry = stored

    def add(self) -> int:
        """Count a ban that starts now, and return its end."""
        lengths = self.change.ban_lengths
        self._last_end = self.now + lengths[min(self._count, len(lengths) - 1)]
        self._earlier_expiry, self._expiry = self._expiry, self._last_end + max(lengths)
        self._count += 1
        self.has_changed = True
        return self._last_end

    def remove(self, end: int) -> None:
        """Forget the ban with this end, which has been lifted."""
        if self._count and end == self._last_end:
            self._count, self._expiry, self._last_end = self._count - 1, self._earlier_expiry, 0
            self.has_changed = True

    def stored(self) -> Stored:
        if self._expiry <= self.now or not self._count:
            return emptied(self.now)
        fields = self._expiry, self._count, self._last_end, self._earlier_expiry
        return _STRIKES.pack(_STRIKES_TAG, *fields), self._expiry - self.now


class Ban:
    __slots__ = ("change", "now", "strikes", "until")

    def __init__(self, change: Change, state: bytes | None, now: int) -> None:
        self.change, self.now = change, now
        self.until = expiry_of(state) if state and is_mark(state) else now
        self.strikes: Strikes | None = None
        """Set if the rule's bans escalate."""

    def refuses(self) -> bool:
        return self.until > self.now

    def update(self, is_offended: bool) -> bool:
        """Lift the ban, or start it if the rule's units do not fit. Say whether it changed."""
        change, strikes = self.change, self.strikes
        if change.kind == "unban" and self.refuses():
            if strikes:
                strikes.remove(self.until)
            self.until = self.now
        elif change.kind == "ban" and is_offended and change.period and not self.refuses():
            self.until = strikes.add() if strikes else self.now + change.period
        else:
            return False
        return True

    def stored(self) -> Stored:
        return (mark(self.until), self.until - self.now) if self.refuses() else emptied(self.now)
