"""What operators have done, the latest first. It is stored in the same form as the controls."""

from dataclasses import dataclass
from typing import Any

from .._counting.counter import Stored
from .._stores.guard import DirectStore
from .._stores.protocol import Steps
from .document import pack, rewrite, unpack

_MOST_ACTIONS = 200
_KEPT_FOR = 366 * 86_400_000


@dataclass(frozen=True)
class Action:
    """One thing that an operator did, as `limiter.controls.history()` lists it.

    Attributes:
        kind: "block", "allow", "override", "remove", "reset" or "unban".
        time: When it was done, in seconds on the limiter's clock.
        target: What it was done to, in words. A secret key appears as a digest.
        by: Who did it.
        note: Why they did it.
        rule: The name of the rule, if any.
        address: The address or network, if any.
        key: A digest of the key, if any, as in `Control`.
        shown_key: The key itself, if its rule has `show_key=True`.
        limit: The rates of an override.
        expires: When the control ends, or would have. None if the action concerns no control.
    """

    kind: str
    time: float
    target: str
    by: str = ""
    note: str = ""
    rule: str = ""
    address: str = ""
    key: str = ""
    shown_key: str = ""
    limit: str = ""
    expires: float | None = None

    @property
    def client(self) -> str:
        """The address or the key, if any, as `Quota.client` and `throttle top` show it."""
        return self.address or self.shown_key or (self.key and f"#{self.key[:8]}")


class History:
    def __init__(self, store: DirectStore, key: str) -> None:
        self._store, self._key = store, key

    def read(self, now: int) -> Steps[list[Action]]:
        return unpack((yield from self._store.get(self._key, now)), _action) or []

    def add(self, action: Action, now: int) -> Steps[bytes]:
        def write(state: bytes | None) -> Stored:
            objects = [*map(vars, [action, *(unpack(state, _action) or ())][:_MOST_ACTIONS])]
            while (new := pack(objects, now + _KEPT_FOR)) is None:
                objects.pop()
            return new, _KEPT_FOR

        return rewrite(self._store, self._key, write, now)


def _action(fields: dict[str, Any]) -> Action:
    return Action(**{name: fields[name] for name in Action.__dataclass_fields__})
