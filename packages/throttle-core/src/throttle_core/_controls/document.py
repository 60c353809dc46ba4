"""A namespace's controls as one state, and its history as another. This is stored format 1.

After the tag and the expiry comes a JSON list of objects, compressed by zlib, whose checksum
shows any damage. A control of a kind that this release does not know is kept, and does nothing.
A field that it does not know is ignored, so workers of two releases can read one document.
"""

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import blake2b
from typing import Any, TypeVar

from .._base.errors import ConfigError, StoreError
from .._base.rates import Rate, parse_rates
from .._counting.batch import Batch, Change
from .._counting.counter import HEAD, LARGEST_STATE, LASTING_TAG, Stored, emptied, is_mark
from .._http.addresses import parse_network
from .._stores.guard import DirectStore
from .._stores.protocol import Steps

MAX_CONTROLS = 1000
_LONGEST_TEXT = 4_000_000
_TEXTS = ("kind", "address", "key", "rule", "limit", "shown_key", "by", "note")
_WRITTEN = (*_TEXTS, "created")
_MOST_ACTIONS = 200
_HISTORY_LASTS = 366 * 86_400_000
_MOST_TRIES = 1000
_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Control:
    """One block, allow or override, as `limiter.controls` lists it.

    Attributes:
        kind: "block", "allow" or "override".
        expires: When it ends, in seconds on the limiter's clock.
        address: The address or network that it applies to, if any.
        key: A digest of the key that it applies to, if any.
        rule: For an override, the name of the rule.
        limit: For an override, the rates that apply instead of the rule's own.
        shown_key: For an override of a rule that has `show_key=True`, the key itself.
        by: Who made it, if they said.
        note: Why they made it.
        created: When it was made. None if throttle 0.3 stored it.
    """

    kind: str
    expires: float
    address: str = ""
    key: str = field(default="", repr=False)
    rule: str = ""
    limit: str = ""
    shown_key: str = ""
    by: str = ""
    note: str = ""
    created: float | None = None

    @cached_property
    def id(self) -> str:
        """What `remove` takes. A control that is added again has the same id, and replaces it."""
        named = json.dumps([self.kind, self.address, self.key, self.rule])
        return blake2b(named.encode(), digest_size=6).hexdigest()

    @property
    def target(self) -> str:
        """The rule and the client that it applies to, in words."""
        client = self.address or (self.key and f"key {self.shown_key or self.key}")
        return " for ".join(filter(None, [self.rule, client]))

    @cached_property
    def network(self) -> tuple[int, int] | None:
        """The first and the last address that it applies to, as numbers."""
        return parse_network("address", self.address, "an address") if self.address else None

    @cached_property
    def rates(self) -> tuple[Rate, ...]:
        """An override's `limit`, parsed."""
        return parse_rates(self.limit, None) if self.kind == "override" else ()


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
        LONGEST_BY: The most characters that `by` may have, here and in a `Control`.
        LONGEST_NOTE: The same for `note`.
    """

    LONGEST_BY = 100
    LONGEST_NOTE = 200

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


def read_controls(state: bytes | None) -> list[Control] | None:
    """None if it is damaged."""
    return _unpack(state, _build_control)


def write_controls(controls: Sequence[Control], now: int, replaced: bytes | None = None) -> Stored:
    """Even an empty document lasts as long as the one that it replaces would have.

    That is how another process tells a removal from a document that the store has lost.
    """
    earlier = (
        HEAD.unpack_from(replaced)[1] if replaced and read_controls(replaced) is not None else now
    )
    expiry = max([earlier, *map(end_of, controls)])
    if expiry <= now:
        return emptied(now)
    if len(controls) > MAX_CONTROLS:
        raise ConfigError(f"there are {MAX_CONTROLS:,} controls already: remove one, or use a CIDR")
    objects = [
        {"expires": end_of(each), **{n: value for n in _WRITTEN if (value := getattr(each, n))}}
        for each in controls
    ]
    if (state := _pack(objects, expiry)) is None:
        raise ConfigError(f"the controls would take over {LARGEST_STATE:,} bytes: remove some")
    return state, expiry - now


def read_history(state: bytes | None) -> list[Action]:
    """The latest action comes first. A damaged history is empty."""
    return _unpack(state, _build_action) or []


def add_to_history(action: Action, now: int, state: bytes | None) -> Stored:
    """The oldest actions make room for it."""
    objects = [vars(each) for each in [action, *read_history(state)][:_MOST_ACTIONS]]
    while (new := _pack(objects, now + _HISTORY_LASTS)) is None:
        objects.pop()
    return new, _HISTORY_LASTS


def end_of(control: Control) -> int:
    return round(control.expires * 1000)


def rewrite(
    store: DirectStore, key: str, change: Callable[[bytes | None], Stored], now: int
) -> Steps[bytes]:
    """By compare-and-swap, so that two operators lose nothing. Returns the new state."""
    state = yield from store.get(key, now)
    for _ in range(_MOST_TRIES):
        new, time_to_live = change(state)
        swap = Change("swap", "", time_to_live, swap=(state, new))
        outcome = yield from store.apply(Batch([key], [swap], now))
        if outcome.admitted:
            return new
        (state,) = outcome.before
    raise StoreError("other processes kept changing the controls, and this change was not stored")


def _pack(objects: Sequence[object], expiry: int) -> bytes | None:
    """None if they do not fit in a state."""
    text = json.dumps(objects).encode()
    state = HEAD.pack(LASTING_TAG, expiry) + zlib.compress(text)
    return None if len(state) > LARGEST_STATE or len(text) > _LONGEST_TEXT else state


def _unpack(state: bytes | None, build: Callable[[Any], _Item]) -> list[_Item] | None:
    """None if it is damaged."""
    if not state or is_mark(state):
        return []
    try:
        unpacker = zlib.decompressobj()
        text = unpacker.decompress(state[HEAD.size :], _LONGEST_TEXT)
        is_whole = state[0] == LASTING_TAG and unpacker.eof and not unpacker.unused_data
        return [*map(build, json.loads(text))] if is_whole else None
    except (
        zlib.error,
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ):
        return None


def _build_control(fields: dict[str, str]) -> Control:
    texts = {name: str(fields.get(name, "")) for name in _TEXTS}
    created = float(fields["created"]) if "created" in fields else None
    control = Control(expires=int(fields["expires"]) / 1000, created=created, **texts)
    _ = control.network, control.rates  # What cannot be read must fail now, and not in a request.
    return control


def _build_action(fields: dict[str, Any]) -> Action:
    return Action(**{name: fields[name] for name in Action.__dataclass_fields__})
