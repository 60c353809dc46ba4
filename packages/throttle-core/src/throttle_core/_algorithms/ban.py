"""A ban. Its state is a mark that expires when the ban ends."""

from .._counting.batch import Change
from .states import Stored, emptied, expiry_of, is_mark, mark


class Ban:
    __slots__ = ("change", "now", "until")

    def __init__(self, change: Change, state: bytes | None, now: int) -> None:
        self.change, self.now = change, now
        self.until = expiry_of(state) if state and is_mark(state) else now

    def refuses(self) -> bool:
        return self.until > self.now

    def start(self, length: int) -> None:
        self.until = self.now + length

    def lift(self) -> None:
        self.until = self.now

    def stored(self) -> Stored:
        return (mark(self.until), self.until - self.now) if self.refuses() else emptied(self.now)
